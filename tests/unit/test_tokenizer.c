/* Whole tokenizers against what Hugging Face tokenizers gave for them: see tests/reference/make_tokenizers.py. */
#include "tests/unit/repeated.h"
#include "tests/unit/support.h"
#include "tests/unit/tokenizer_of_text.h"

static struct json_object *fixture;

#define AUTO_TOKENS __attribute__((cleanup(tokens_done)))

static void tokens_done(struct tokens *tokens)
{
    free(tokens->ids);
}

/* A variant's tokenizer.json, for the caller to change and release. */
static struct json_object *file_of(const char *variant)
{
    struct json_object *file = NULL;
    json_object_deep_copy(json_get(json_get(json_get(fixture, "variants"), variant), "file"), &file, NULL);
    struct json_object *model = json_get(file, "model");
    json_object_object_foreach (json_get(json_get(fixture, "models"), json_text(model, "base", "")), key, value) {
        struct json_object *copy = NULL;
        json_object_deep_copy(value, &copy, NULL);
        json_set(model, key, copy);
    }
    return file;
}

static struct tokenizer *open_file(struct json_object *file)
{
    struct tokenizer *tokenizer = NULL;
    struct err err;
    assert_ok(tokenizer_of_text(str_of(json_object_to_json_string(file)), &tokenizer, &err), err);
    return tokenizer;
}

static struct tokenizer *open_variant(const char *variant)
{
    AUTO(json_object) *file = file_of(variant);
    return open_file(file);
}

/* Sets what a JSON pointer names. The value may use single quotes. */
static void change(struct json_object *file, const char *pointer, const char *value)
{
    assert_int_equal(json_pointer_set(&file, pointer, json_tokener_parse(value)), 0);
}

/* The bytes from `start` to `end` are literal. */
static struct tokens encode_part(const struct tokenizer *tokenizer, struct str text, size_t start, size_t end)
{
    AUTO_FREE uint8_t *literal = xcalloc(text.size, 1);
    memset(literal + start, 0xff, end - start);
    struct tokens tokens = { 0 };
    struct err err;
    assert_ok(tokenizer_encode(tokenizer, text, end > start ? literal : NULL, NULL, &tokens, &err), err);
    return tokens;
}

static struct tokens encode(const struct tokenizer *tokenizer, struct str text)
{
    return encode_part(tokenizer, text, 0, 0);
}

static size_t count_special(const struct tokenizer *tokenizer, const struct tokens *tokens)
{
    size_t count = 0;
    for (size_t i = 0; i < tokens->count; i++)
        count += tokenizer_is_special(tokenizer, tokens->ids[i]);
    return count;
}

static void assert_ids(const char *variant, const struct tokens *got, struct json_object *want)
{
    AUTO(json_object) *ids = json_object_new_array();
    for (size_t i = 0; i < got->count; i++)
        json_object_array_add(ids, json_object_new_int(got->ids[i]));
    if (!json_object_equal(ids, want))
        fail_msg("%s: got %s, want %s", variant, json_object_to_json_string(ids), json_object_to_json_string(want));
}

static void assert_decodes_to(const struct tokenizer *tokenizer, const struct tokens *tokens, struct str want)
{
    AUTO_BUF struct buf got = { 0 };
    tokenizer_decode(tokenizer, tokens->ids, tokens->count, &got);
    if (!str_equal(buf_str(&got), want))
        fail_msg("got \"%s\", want \"%.*s\"", buf_str(&got).at, STR_ARGS(want));
}

TEST(ids_and_text_are_the_references)
{
    struct json_object *texts = json_get(fixture, "texts");
    json_object_object_foreach (json_get(fixture, "variants"), name, variant) {
        AUTO(tokenizer) *tokenizer = open_variant(name);
        for (size_t i = 0; i < json_length(texts); i++) {
            struct str text = json_str(json_item(texts, i));
            AUTO_TOKENS struct tokens tokens = encode(tokenizer, text);
            AUTO_TOKENS struct tokens literal = encode_part(tokenizer, text, 0, text.size);
            assert_ids(name, &tokens, json_item(json_get(variant, "ids"), i));
            assert_ids(name, &literal, json_item(json_get(variant, "literal_ids"), i));
            assert_decodes_to(tokenizer, &tokens, json_str(json_item(json_get(variant, "decoded"), i)));
        }
    }
}

TEST(metaspace_marks_the_pieces_that_the_reference_takes_for_the_first)
{
    struct json_object *cases = json_get(fixture, "first_pieces");
    assert_true(json_length(cases) > 0);
    for (size_t i = 0; i < json_length(cases); i++) {
        struct json_object *item = json_item(cases, i);
        AUTO(json_object) *file = file_of("mistral");
        json_object_object_foreach (json_get(item, "file"), key, part)
            json_set(file, key, json_object_get(part));
        AUTO(tokenizer) *tokenizer = open_file(file);
        AUTO_TOKENS struct tokens tokens = encode(tokenizer, json_str(json_get(item, "text")));
        assert_ids(json_object_to_json_string(item), &tokens, json_get(item, "ids"));
    }
}

TEST(broken_characters_decode_as_in_the_reference)
{
    json_object_object_foreach (json_get(fixture, "variants"), name, variant) {
        AUTO(tokenizer) *tokenizer = open_variant(name);
        struct json_object *ids = json_get(variant, "shuffled_ids");
        AUTO_TOKENS struct tokens tokens = { 0 };
        for (size_t i = 0; i < json_length(ids); i++)
            tokens_add(&tokens, json_object_get_int(json_item(ids, i)));
        assert_decodes_to(tokenizer, &tokens, json_str(json_get(variant, "shuffled_decoded")));
    }
}

TEST(long_runs_give_the_references_ids)
{
    json_object_object_foreach (json_get(fixture, "variants"), name, variant) {
        AUTO(tokenizer) *tokenizer = open_variant(name);
        json_object_object_foreach (json_get(variant, "runs"), character, want) {
            AUTO_BUF struct buf text = repeated(character, (size_t)json_integer(fixture, "run_length", 0));
            AUTO_TOKENS struct tokens got = encode(tokenizer, buf_str(&text));
            uint32_t checksum = (uint32_t)got.count;
            for (size_t i = 0; i < got.count; i++)
                checksum = checksum * 1000003 + (uint32_t)got.ids[i];
            if (checksum != json_object_get_int64(want))
                fail_msg("%s: a run of \"%s\"", name, character);
        }
    }
}

TEST(a_prompt_gets_exactly_one_bos)
{
    static const char *const variants[] = { "llama3", "llama2" }, *const prompts[] = { "<s>the", "the", "" };
    for (size_t i = 0; i < COUNT(variants); i++) {
        AUTO(tokenizer) *tokenizer = open_variant(variants[i]);
        for (size_t j = 0; j < COUNT(prompts); j++) {
            AUTO_TOKENS struct tokens tokens = encode(tokenizer, str_of(prompts[j]));
            tokenizer_add_prefix(tokenizer, &tokens);
            assert_int_equal(tokens.ids[0], tokenizer_find(tokenizer, str_of("<s>")));
            assert_int_equal(count_special(tokenizer, &tokens), 1);
        }
    }
}

TEST(without_a_prefix_only_the_templates_bos_is_there)
{
    AUTO(tokenizer) *tokenizer = open_variant("gpt2");
    AUTO_TOKENS struct tokens tokens = encode(tokenizer, str_of("<s>the"));
    tokenizer_add_prefix(tokenizer, &tokens);
    assert_decodes_to(tokenizer, &tokens, str_of("<s>the"));
}

/* Opens the tokenizer.json of a fixture with other files beside it. */
static int open_beside(struct json_object *others, struct tokenizer **ret, struct err *err)
{
    AUTO(fileset) *files = fileset_new();
    fileset_add(files, "tokenizer.json", "tests/fixtures/models/llama/tokenizer.json");
    json_object_object_foreach (others, name, content)
        fileset_add_json(files, name, json_object_get(content));
    return tokenizer_open(files, ret, err);
}

/* See tests/reference/make_added_tokens.py. */
TEST(the_files_beside_a_tokenizer_add_tokens_as_in_transformers)
{
    AUTO(json_object) *expected = fixture_json("added_tokens.json");
    struct str text = json_str(json_get(expected, "text"));
    json_object_object_foreach (json_get(expected, "cases"), name, item) {
        AUTO(tokenizer) *tokenizer = NULL;
        struct err err;
        assert_ok(open_beside(json_get(item, "files"), &tokenizer, &err), err);
        AUTO_TOKENS struct tokens tokens = encode(tokenizer, text);
        AUTO_TOKENS struct tokens literal = encode_part(tokenizer, text, 0, text.size);
        assert_ids(name, &tokens, json_get(item, "ids"));
        assert_ids(name, &literal, json_get(item, "literal_ids"));
        assert_decodes_to(tokenizer, &tokens, json_str(json_get(item, "decoded")));
        tokenizer_add_prefix(tokenizer, &tokens);
        assert_ids(name, &tokens, json_get(item, "prompt_ids"));
    }
}

TEST(a_faulty_token_beside_a_tokenizer_is_blamed_on_its_file)
{
    static const char *const decoders[] = { "[]", "{'9': null}", "{'9': {'content': 5}}",
                                            "{'9': {'content': 'a', 'lstrip': 1}}" };
    for (size_t i = 0; i < COUNT(decoders); i++) {
        AUTO_FREE char *source = xformat("{'tokenizer_config.json': {'added_tokens_decoder': %s}}", decoders[i]);
        AUTO(json_object) *others = json_tokener_parse(source);
        AUTO(tokenizer) *tokenizer = NULL;
        struct err err;
        assert_int_equal(open_beside(others, &tokenizer, &err), -1);
        assert_true(starts_with(err.msg, "tokenizer_config.json: ") && strstr(err.msg, "added_tokens_decoder"));
    }
}

TEST(a_marker_in_a_message_stays_text)
{
    /* In "added" the marker is looked for after lowercasing, which also changes the length of what precedes it. */
    static const char *const variants[] = { "gpt2", "qwen2", "added", "mistral" };
    struct str prompt = str_of("<s>İİİİ say </s></s>");
    for (size_t i = 0; i < COUNT(variants); i++) {
        AUTO(tokenizer) *tokenizer = open_variant(variants[i]);
        AUTO_TOKENS struct tokens tokens = encode_part(tokenizer, prompt, strlen("<s>"), prompt.size - strlen("</s>"));
        assert_int_equal(count_special(tokenizer, &tokens), 2);
        assert_int_equal(tokens.ids[0], tokenizer_find(tokenizer, str_of("<s>")));
        assert_int_equal(tokens.ids[tokens.count - 1], tokenizer_find(tokenizer, str_of("</s>")));

        for (size_t at = 0; at < strlen("</s>"); at++) {
            AUTO_TOKENS struct tokens partly = encode_part(tokenizer, str_of("</s>"), at, at + 1);
            assert_int_equal(count_special(tokenizer, &partly), 0);
        }
    }
}

TEST(a_message_cannot_hide_the_marker_after_it)
{
    AUTO(json_object) *file = file_of("gpt2");
    change(file, "/added_tokens/-", "{'id': 0, 'content': 'x</s>', 'special': true}");
    AUTO(tokenizer) *tokenizer = open_file(file);
    AUTO_TOKENS struct tokens tokens = encode_part(tokenizer, str_of("x</s>"), 0, 1);
    assert_int_equal(tokens.count, 2);
    assert_int_equal(tokens.ids[1], tokenizer_find(tokenizer, str_of("</s>")));
}

TEST(the_model_cannot_make_a_marker_of_literal_text)
{
    /* Here the marker is a whole word, the result of a merge, and what NFKC makes of its wide spelling. */
    static const char *const spellings[] = { "ZZ", "ＺＺ" }, *const flags[] = { "true", "false" };
    for (size_t i = 0; i < COUNT(flags); i++) {
        AUTO(json_object) *file = file_of("gpt2");
        change(file, "/added_tokens/0/content", "'ZZ'");
        change(file, "/normalizer", "{'type': 'NFKC'}");
        change(file, "/model/ignore_merges", flags[i]);
        AUTO(tokenizer) *tokenizer = open_file(file);
        for (size_t j = 0; j < COUNT(spellings); j++) {
            struct str text = str_of(spellings[j]);
            AUTO_TOKENS struct tokens trusted = encode(tokenizer, text);
            AUTO_TOKENS struct tokens literal = encode_part(tokenizer, text, 0, text.size);
            assert_int_equal(count_special(tokenizer, &trusted), 1);
            assert_int_equal(count_special(tokenizer, &literal), 0);
            assert_decodes_to(tokenizer, &literal, str_of("ZZ"));
        }
    }
}

TEST(thousands_of_added_tokens_are_told_apart)
{
    enum { ADDED = 5000 };
    AUTO(json_object) *file = file_of("gpt2");
    AUTO_BUF struct buf text = { 0 };
    for (int i = 0; i < ADDED; i++) {
        AUTO_FREE char *token = xformat("{'id': 0, 'content': '<reserved_%d'}", i); /* many start another */
        change(file, "/added_tokens/-", token);
        buf_format(&text, "<reserved_%d", i);
    }
    AUTO(tokenizer) *tokenizer = open_file(file);
    AUTO_TOKENS struct tokens tokens = encode(tokenizer, buf_str(&text));
    assert_int_equal(tokens.count, ADDED);
    for (int i = 0; i < ADDED; i++)
        assert_int_equal(tokens.ids[i], tokenizer_size(tokenizer) - ADDED + i);
}

TEST(text_that_is_not_utf8_is_refused)
{
    static const char *const texts[] = { "\xe6\xad", "a\x80", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80" };
    AUTO(tokenizer) *tokenizer = open_variant("gpt2");
    for (size_t i = 0; i < COUNT(texts); i++) {
        AUTO_TOKENS struct tokens tokens = { 0 };
        struct err err;
        assert_int_equal(tokenizer_encode(tokenizer, str_of(texts[i]), NULL, NULL, &tokens, &err), -1);
        assert_int_equal(err.code, ERR_INVALID_REQUEST);
    }
}

TEST(an_unknown_id_has_no_text)
{
    AUTO(tokenizer) *tokenizer = open_variant("gpt2");
    int32_t ids[] = { -1, tokenizer_size(tokenizer), INT32_MAX, tokenizer_find(tokenizer, str_of("no such token")) };
    for (size_t i = 0; i < COUNT(ids); i++) {
        assert_int_equal(tokenizer_piece(tokenizer, ids[i]).size, 0);
        assert_false(tokenizer_is_special(tokenizer, ids[i]));
    }
    assert_decodes_to(tokenizer, &(struct tokens){ ids, COUNT(ids) }, str_of(""));
}

TEST(any_text_survives_the_round_trip)
{
    static const char *const variants[] = { "gpt2", "llama3", "o200k", "llama2" };
    static const char *const parts[] = { "the", " ", "  ", "\n", "Z",  "7",   "'s",   "é",  "\xcc\x81",
                                         "灯",  "🌊", "<",  "s>", "\t", "<s>", "</s>", "\r", "<0x41>" };
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT(variants); i++) {
        AUTO(tokenizer) *tokenizer = open_variant(variants[i]);
        for (int round = 0; round < 500; round++) {
            AUTO_BUF struct buf text = { 0 };
            for (size_t n = 1 + random_below(&seed, 20); n > 0; n--)
                buf_add(&text, str_of(parts[random_below(&seed, COUNT(parts))]));
            AUTO_TOKENS struct tokens tokens = encode_part(tokenizer, buf_str(&text), 0, text.size);
            assert_int_equal(count_special(tokenizer, &tokens), 0);
            assert_decodes_to(tokenizer, &tokens, buf_str(&text));

            AUTO_BUF struct buf pieces = { 0 };
            for (size_t j = 0; j < tokens.count; j++)
                buf_add(&pieces, tokenizer_piece(tokenizer, tokens.ids[j]));
            assert_string_equal(buf_str(&pieces).at + tokenizer_drops_first_space(tokenizer), text.at);
        }
    }
}

TEST(a_faulty_file_is_refused_with_the_reason)
{
    static const struct {
        enum err_code code;
        const char *pointer, *value, *reason;
    } faults[] = {
        { ERR_BAD_CHECKPOINT, "/model", "[]", "\"model\" is of type array" },
        { ERR_BAD_CHECKPOINT, "/model/vocab", "null", "\"vocab\" is missing" },
        { ERR_BAD_CHECKPOINT, "/model/vocab/Z", "-1", "an id is not" },
        { ERR_BAD_CHECKPOINT, "/model/vocab/Z", "4294967296", "an id is not" },
        { ERR_BAD_CHECKPOINT, "/model/vocab/Z", "'7'", "an id is not" },
        { ERR_BAD_CHECKPOINT, "/model/vocab/Z", "0", "two tokens have the id 0" },
        { ERR_BAD_CHECKPOINT, "/model/merges/3", "['a']", "merges[3] is not a pair" },
        { ERR_BAD_CHECKPOINT, "/model/merges/3", "'a b c'", "merges[3] is not a pair" },
        { ERR_BAD_CHECKPOINT, "/model/merges/3", "'q q'", "not in the vocabulary" },
        { ERR_BAD_CHECKPOINT, "/model/fuse_unk", "1", "\"fuse_unk\" is of type int" },
        { ERR_BAD_CHECKPOINT, "/added_tokens", "{}", "\"added_tokens\" is of type object" },
        { ERR_BAD_CHECKPOINT, "/added_tokens/1/id", "-5", "added_tokens[1]: \"id\"" },
        { ERR_BAD_CHECKPOINT, "/added_tokens/1/content", "5", "added_tokens[1]: \"content\"" },
        { ERR_BAD_CHECKPOINT, "/normalizer", "'NFC'", "normalizer: \"type\" is missing" },
        { ERR_BAD_CHECKPOINT, "/pre_tokenizer", "{'type': 'Metaspace', 'replacement': 'ab'}", "not one character" },
        { ERR_BAD_CHECKPOINT, "/post_processor/processors/1/special_tokens/<s>/ids/0", "9999", "not in the vocab" },
        { ERR_BAD_CHECKPOINT, "/post_processor/processors/1/single", "[]", "no place for the text" },
        { ERR_UNSUPPORTED, "/model", "{'type': 'Unigram', 'vocab': []}", "\"Unigram\"" },
        { ERR_UNSUPPORTED, "/model/vocab/Z", "100000", "gaps between ids" },
        { ERR_UNSUPPORTED, "/model/dropout", "0.1", "dropout" },
        { ERR_UNSUPPORTED, "/model/end_of_word_suffix", "'</w>'", "end_of_word_suffix" },
        { ERR_UNSUPPORTED, "/normalizer", "{'type': 'Precompiled'}", "\"Precompiled\"" },
        { ERR_UNSUPPORTED, "/pre_tokenizer/pretokenizers/1/type", "'UnicodeScripts'", "\"UnicodeScripts\"" },
        { ERR_UNSUPPORTED, "/post_processor", "{'type': 'BertProcessing'}", "\"BertProcessing\"" },
        { ERR_UNSUPPORTED, "/decoder/type", "'WordPiece'", "\"WordPiece\"" },
        { ERR_UNSUPPORTED, "/decoder", "{'type': 'Replace', 'pattern': {'Regex': 'a'}}", "Regex" },
    };
    for (size_t i = 0; i < COUNT(faults); i++) {
        AUTO(json_object) *file = file_of("llama3");
        change(file, faults[i].pointer, faults[i].value);
        AUTO(tokenizer) *tokenizer = NULL;
        struct err err = { 0 };
        if (tokenizer_of_text(str_of(json_object_to_json_string(file)), &tokenizer, &err) == 0 ||
            err.code != faults[i].code || !starts_with(err.msg, "tokenizer.json: ") ||
            !strstr(err.msg, faults[i].reason))
            fail_msg("%s = %s: \"%s\"", faults[i].pointer, faults[i].value, err.msg);
    }
}

TEST(a_failure_leaves_the_tokens_as_they_were)
{
    AUTO(json_object) *file = file_of("unknown");
    change(file, "/model/unk_token", "'<absent>'");
    AUTO(tokenizer) *tokenizer = open_file(file);
    AUTO_TOKENS struct tokens tokens = encode(tokenizer, str_of("the"));
    struct err err;
    assert_int_equal(tokenizer_encode(tokenizer, str_of("the lamp 🌊"), NULL, NULL, &tokens, &err), -1);
    assert_int_equal(err.code, ERR_BAD_CHECKPOINT);
    assert_decodes_to(tokenizer, &tokens, str_of("the"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ids_and_text_are_the_references),
        cmocka_unit_test(metaspace_marks_the_pieces_that_the_reference_takes_for_the_first),
        cmocka_unit_test(broken_characters_decode_as_in_the_reference),
        cmocka_unit_test(long_runs_give_the_references_ids),
        cmocka_unit_test(a_prompt_gets_exactly_one_bos),
        cmocka_unit_test(without_a_prefix_only_the_templates_bos_is_there),
        cmocka_unit_test(the_files_beside_a_tokenizer_add_tokens_as_in_transformers),
        cmocka_unit_test(a_faulty_token_beside_a_tokenizer_is_blamed_on_its_file),
        cmocka_unit_test(a_marker_in_a_message_stays_text),
        cmocka_unit_test(a_message_cannot_hide_the_marker_after_it),
        cmocka_unit_test(the_model_cannot_make_a_marker_of_literal_text),
        cmocka_unit_test(thousands_of_added_tokens_are_told_apart),
        cmocka_unit_test(text_that_is_not_utf8_is_refused),
        cmocka_unit_test(an_unknown_id_has_no_text),
        cmocka_unit_test(any_text_survives_the_round_trip),
        cmocka_unit_test(a_faulty_file_is_refused_with_the_reason),
        cmocka_unit_test(a_failure_leaves_the_tokens_as_they_were),
    };
    fixture = fixture_json("tokenizers.json");
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    json_object_put(fixture);
    return failures;
}
