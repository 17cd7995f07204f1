/* Normalizers, pre-tokenizers and patterns by themselves: ids alone would hide a cut that no merge crosses. */
#include "proto/util/mem.h"
#include "tests/unit/repeated.h"
#include "tests/unit/support.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pretokenizer.h"

static int collect(void *words, struct str word, struct err *err)
{
    (void)err;
    return json_object_array_add(words, json_from_str(word));
}

static int cut(struct json_object *part, struct str text, struct json_object *words, struct err *err)
{
    AUTO(pretokenizer) *pretokenizer = NULL;
    if (pretokenizer_load(part, &pretokenizer, err) < 0)
        return -1;
    struct budget budget = budget_for(text.size);
    struct pattern_matcher *matcher = pattern_matcher_new(&budget);
    int result = pretokenizer_run(pretokenizer, text, 1, matcher, collect, words, err);
    pattern_matcher_free(matcher);
    return result;
}

/* Returns how many words a pattern cuts the text into. */
static int count_words(const char *regex, struct str text, struct err *err)
{
    AUTO(json_object) *part = json_tokener_parse("{'type': 'Split', 'pattern': {}}");
    json_set_text(json_get(part, "pattern"), "Regex", regex);
    AUTO(json_object) *words = json_object_new_array();
    return cut(part, text, words, err) < 0 ? -1 : (int)json_length(words);
}

static int normalize(struct json_object *part, struct str text, struct buf *out, struct err *err)
{
    AUTO(normalizer) *normalizer = NULL;
    if (normalizer_load(part, &normalizer, err) < 0)
        return -1;
    AUTO_FREE uint8_t *origins = xcalloc(text.size, 1);
    struct normalized span = { text, origins };
    struct normalized_buf buffers[2] = { 0 };
    struct budget budget = budget_for(text.size);
    struct pattern_matcher *matcher = pattern_matcher_new(&budget);
    int result = normalizer_run(normalizer, &span, buffers, matcher, err);
    buf_add(out, span.text);
    pattern_matcher_free(matcher);
    normalized_done(&buffers[0]);
    normalized_done(&buffers[1]);
    return result;
}

TEST(words_are_the_references)
{
    AUTO(json_object) *fixture = fixture_json("tokenizers.json");
    struct json_object *cases = json_get(fixture, "pretokenizers");
    assert_true(json_length(cases) > 0);
    for (size_t i = 0; i < json_length(cases); i++) {
        struct json_object *item = json_item(cases, i);
        AUTO(json_object) *words = json_object_new_array();
        struct err err;
        assert_ok(cut(json_get(item, "part"), json_str(json_get(item, "text")), words, &err), err);
        if (!json_object_equal(words, json_get(item, "words")))
            fail_msg("got %s for %s", json_object_to_json_string(words), json_object_to_json_string(item));
    }
}

TEST(normalized_text_is_the_references)
{
    AUTO(json_object) *fixture = fixture_json("tokenizers.json");
    struct json_object *cases = json_get(fixture, "normalizers");
    assert_true(json_length(cases) > 0);
    for (size_t i = 0; i < json_length(cases); i++) {
        struct json_object *item = json_item(cases, i);
        AUTO_BUF struct buf got = { 0 };
        struct err err;
        assert_ok(normalize(json_get(item, "part"), json_str(json_get(item, "text")), &got, &err), err);
        assert_string_equal(got.at, json_text(item, "normalized", ""));
    }
}

TEST(a_long_run_of_marks_is_put_in_order)
{
    AUTO(json_object) *part = json_tokener_parse("{'type': 'NFC'}");
    AUTO_BUF struct buf text = repeated("\u0301\u0323", 1 << 17);
    AUTO_BUF struct buf want = repeated("\u0323", 1 << 17);
    AUTO_BUF struct buf above = repeated("\u0301", 1 << 17);
    buf_add(&want, buf_str(&above));
    AUTO_BUF struct buf got = { 0 };
    struct err err;
    assert_ok(normalize(part, buf_str(&text), &got, &err), err);
    assert_true(str_equal(buf_str(&got), buf_str(&want)));
}

TEST(replacements_cannot_fill_the_memory)
{
    AUTO_BUF struct buf steps = repeated("{'type': 'Replace', 'pattern': {'String': 'a'}, 'content': 'aaaa'},", 30);
    AUTO_FREE char *source = xformat("{'type': 'Sequence', 'normalizers': [%s]}", steps.at);
    AUTO(json_object) *part = json_tokener_parse(source);
    AUTO_BUF struct buf got = { 0 };
    struct err err;
    assert_int_equal(normalize(part, str_of("a"), &got, &err), -1);
    assert_non_null(strstr(err.msg, "too long"));
}

TEST(a_pattern_that_is_not_understood_is_refused)
{
    static const char *const malformed[] = { "(a", "a)", "[a", "[b-a]", "*a", "a\\", "\\x{41", "\\u12" };
    static const char *const unsupported[] = { "(a)\\1",       "\\h",     "\\bx",   "[[:alpha:]]", "(?m:.)",
                                               "\\p{Nothing}", "\\xe9",   "\\pL",   "a{9999}",     "(*ACCEPT)",
                                               "\\x{d800}",    "(?i:Ss)", "(?i:ß)", "(?i)[a-ÿ]" };
    struct err err;
    for (size_t i = 0; i < COUNT(malformed); i++)
        if (count_words(malformed[i], str_of("a"), &err) >= 0 || err.code != ERR_BAD_CHECKPOINT)
            fail_msg("%s", malformed[i]);
    for (size_t i = 0; i < COUNT(unsupported); i++)
        if (count_words(unsupported[i], str_of("a"), &err) >= 0 || err.code != ERR_UNSUPPORTED)
            fail_msg("%s", unsupported[i]);

    AUTO_BUF struct buf groups = repeated("(", 8000);
    AUTO_BUF struct buf classes = repeated("[", 8000);
    assert_int_equal(count_words(groups.at, str_of("a"), &err), -1);
    assert_int_equal(count_words(classes.at, str_of("a"), &err), -1);
}

TEST(a_pattern_cannot_run_for_ever)
{
    AUTO_BUF struct buf choices = repeated("(a|a|b)", 60);
    buf_add(&choices, str_of("\\d"));
    const char *patterns[] = { "(a+)+\\d", "(?=a*\\d)", "a(?=a*+\\d)|a", choices.at };
    AUTO_BUF struct buf text = repeated("a", 20000);
    for (size_t i = 0; i < COUNT(patterns); i++) {
        struct err err;
        if (count_words(patterns[i], buf_str(&text), &err) >= 0 || !strstr(err.msg, "take too long"))
            fail_msg("%s", patterns[i]);
    }
}

TEST(a_repeated_group_gets_the_stack_that_it_needs)
{
    AUTO_BUF struct buf text = repeated("Z", 1 << 17);
    struct err err;
    assert_int_equal(count_words("[\\p{L}&&[^\\p{Han}]]*\\p{Lu}", buf_str(&text), &err), 1);
    assert_int_equal(count_words("(Z|ZY)+\\p{Lu}", buf_str(&text), &err), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(words_are_the_references),
        cmocka_unit_test(normalized_text_is_the_references),
        cmocka_unit_test(a_long_run_of_marks_is_put_in_order),
        cmocka_unit_test(replacements_cannot_fill_the_memory),
        cmocka_unit_test(a_pattern_that_is_not_understood_is_refused),
        cmocka_unit_test(a_pattern_cannot_run_for_ever),
        cmocka_unit_test(a_repeated_group_gets_the_stack_that_it_needs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
