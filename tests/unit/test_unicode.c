/* Each stage of the tokenizer on every code point: see tests/reference/make_unicode.py. */
#include "proto/util/mem.h"
#include "tests/unit/support.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pretokenizer.h"
#include "text/unicode.h"

static struct json_object *fixture;

static uint32_t checksum(struct str text)
{
    uint32_t sum = (uint32_t)text.size;
    for (size_t i = 0; i < text.size; i++)
        sum = sum * 1000003 + (unsigned char)text.at[i];
    return sum;
}

static int collect(void *words, struct str word, struct err *err)
{
    (void)err;
    buf_add(words, word);
    buf_add(words, (struct str){ "", 1 });
    return 0;
}

static uint32_t checksum_of_words(const struct json_object *part, struct str text)
{
    AUTO(pretokenizer) *pretokenizer = NULL;
    AUTO_BUF struct buf words = { 0 };
    struct budget budget = budget_for(text.size);
    struct pattern_matcher *matcher = pattern_matcher_new(&budget);
    struct err err;
    assert_ok(pretokenizer_load((struct json_object *)part, &pretokenizer, &err), err);
    assert_ok(pretokenizer_run(pretokenizer, text, 0, matcher, collect, &words, &err), err);
    pattern_matcher_free(matcher);
    return checksum(buf_str(&words));
}

static uint32_t checksum_of_normalized(const struct json_object *part, struct str text)
{
    AUTO(normalizer) *normalizer = NULL;
    AUTO_FREE uint8_t *origins = xcalloc(text.size, 1);
    struct normalized span = { text, origins };
    struct normalized_buf buffers[2] = { 0 };
    struct budget budget = budget_for(text.size);
    struct pattern_matcher *matcher = pattern_matcher_new(&budget);
    struct err err;
    assert_ok(normalizer_load((struct json_object *)part, &normalizer, &err), err);
    assert_ok(normalizer_run(normalizer, &span, buffers, matcher, &err), err);
    uint32_t sum = checksum(span.text);
    pattern_matcher_free(matcher);
    normalized_done(&buffers[0]);
    normalized_done(&buffers[1]);
    return sum;
}

static struct buf every_code_point(const char *setting, int64_t planes)
{
    const char *place = strchr(setting, '@');
    struct str before = { setting, (size_t)(place - setting) }, after = str_of(place + 1);
    struct buf text = { 0 };
    for (int32_t point = 0; point < planes << 16; point = point == 0xd7ff ? 0xe000 : point + 1) {
        buf_add(&text, before);
        unicode_add(&text, point);
        buf_add(&text, after);
    }
    return text;
}

TEST(every_code_point_is_treated_as_in_the_reference)
{
    const struct json_object *cases = json_get(fixture, "every");
    assert_true(json_length(cases) > 0);
    int wrong = 0;
    for (size_t i = 0; i < json_length(cases); i++) {
        struct json_object *item = json_item(cases, i), *normalizer = json_get(item, "normalizer");
        AUTO_BUF struct buf text = every_code_point(json_text(item, "setting", "@"), json_integer(item, "planes", 0));
        uint32_t got = normalizer ? checksum_of_normalized(normalizer, buf_str(&text))
                                  : checksum_of_words(json_get(item, "pre_tokenizer"), buf_str(&text));
        if (got != json_integer(item, "checksum", -1)) {
            print_error("%s\n", json_object_to_json_string(item));
            wrong++;
        }
    }
    assert_int_equal(wrong, 0);
}

/* A stage of some type with a pattern, to be released. It takes over the pattern. */
static struct json_object *stage_with(const char *type, char *regex)
{
    struct json_object *stage = json_tokener_parse("{'pattern': {}, 'content': ''}");
    json_set_text(stage, "type", type);
    json_set_text(json_get(stage, "pattern"), "Regex", regex);
    free(regex);
    return stage;
}

TEST(each_name_of_a_property_means_what_it_does_in_the_reference)
{
    struct str samples = json_str(json_get(fixture, "samples"));
    json_object_object_foreach (json_get(fixture, "properties"), name, wanted) {
        AUTO(json_object) *part = stage_with("Replace", xformat("\\P{%s}", name));
        if (checksum_of_normalized(part, samples) != checksum(json_str(wanted)))
            fail_msg("\\p{%s}", name);
    }
}

TEST(case_is_ignored_as_in_the_reference)
{
    struct str cased = json_str(json_get(fixture, "cased"));
    const struct json_object *halves = json_get(fixture, "halves");
    assert_true(json_length(halves) > 0);
    for (size_t bit = 0; bit < json_length(halves); bit++) {
        AUTO_BUF struct buf half = { 0 };
        AUTO_BUF struct buf text = { 0 };
        for (size_t at = 0, place = 0; at < cased.size; place++) {
            int32_t point = unicode_next(cased, &at);
            if (place >> bit & 1)
                unicode_add(&half, point);
            buf_add(&text, str_of(place ? "  " : ""));
            unicode_add(&text, point);
        }
        AUTO(json_object) *part = stage_with("Split", xformat("(?i:[%s])", half.at));
        assert_int_equal(checksum_of_words(part, buf_str(&text)), json_object_get_int64(json_item(halves, bit)));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_code_point_is_treated_as_in_the_reference),
        cmocka_unit_test(each_name_of_a_property_means_what_it_does_in_the_reference),
        cmocka_unit_test(case_is_ignored_as_in_the_reference),
    };
    fixture = fixture_json("unicode.json");
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    json_object_put(fixture);
    return failures;
}
