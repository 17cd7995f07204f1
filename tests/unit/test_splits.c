/* Each family's split pattern on megabytes of mixed text: see tests/reference/make_splits.py. */
#include "tests/unit/support.h"
#include "text/tokenizer/pretokenizer.h"
#include "text/unicode.h"

static int collect(void *words, struct str word, struct err *err)
{
    (void)err;
    buf_add(words, word);
    buf_add(words, str_of(" ")); /* which no word holds, once its bytes are spelt */
    return 0;
}

static uint32_t checksum_of_words(const struct pretokenizer *pretokenizer, struct str text)
{
    AUTO_BUF struct buf words = { 0 };
    struct budget budget = budget_for(text.size);
    struct pattern_matcher *matcher = pattern_matcher_new(&budget);
    struct err err;
    assert_ok(pretokenizer_run(pretokenizer, text, 0, matcher, collect, &words, &err), err);
    pattern_matcher_free(matcher);
    uint32_t checksum = (uint32_t)words.size;
    for (size_t i = 0; i < words.size; i++)
        checksum = checksum * 1000003 + (unsigned char)words.at[i];
    return checksum;
}

static void turn_page(struct buf *page, struct json_object *pages)
{
    json_object_array_add(pages, json_from_str(buf_str(page)));
    page->size = 0;
}

static void add_mixed_pages(const struct json_object *fixture, struct json_object *pages)
{
    const struct json_object *sizes = json_get(fixture, "sizes"), *fragments = json_get(fixture, "fragments");
    AUTO_BUF struct buf page = { 0 };
    for (int64_t number = 0; number < json_integer(sizes, "pages", 0); number++) {
        uint64_t seed = number;
        for (int64_t draws = json_integer(sizes, "draws_per_page", 0); draws > 0; draws--)
            buf_add(&page, json_str(json_item(fragments, random_below(&seed, json_length(fragments)))));
        turn_page(&page, pages);
    }
}

static void add_pages_of_every_character(const struct json_object *fixture, struct json_object *pages)
{
    const struct json_object *ranges = json_get(fixture, "ranges"), *setting = json_get(fixture, "setting");
    int64_t per_page = json_integer(json_get(fixture, "sizes"), "points_per_page", 1), count = 0;
    AUTO_BUF struct buf page = { 0 };
    for (size_t i = 0; i < json_length(ranges); i += 2) {
        int32_t first = json_object_get_int(json_item(ranges, i)), last = json_object_get_int(json_item(ranges, i + 1));
        for (int32_t point = first; point <= last; point++) {
            for (size_t j = 0; j < json_length(setting); j++) {
                buf_add(&page, json_str(json_item(setting, j)));
                unicode_add(&page, point);
            }
            if (++count % per_page == 0)
                turn_page(&page, pages);
        }
    }
    turn_page(&page, pages);
}

TEST(each_family_cuts_where_the_reference_does)
{
    AUTO(json_object) *fixture = fixture_json("splits.json");
    AUTO(json_object) *pages = json_object_new_array();
    add_mixed_pages(fixture, pages);
    add_pages_of_every_character(fixture, pages);
    assert_int_equal(json_object_object_length(json_get(fixture, "families")), 5);
    json_object_object_foreach (json_get(fixture, "families"), name, family) {
        AUTO(pretokenizer) *pretokenizer = NULL;
        struct err err;
        assert_ok(pretokenizer_load(json_get(family, "part"), &pretokenizer, &err), err);
        const struct json_object *wanted = json_get(family, "checksums");
        assert_int_equal(json_length(wanted), json_length(pages));
        for (size_t i = 0; i < json_length(pages); i++)
            if (checksum_of_words(pretokenizer, json_str(json_item(pages, i))) !=
                json_object_get_int64(json_item(wanted, i)))
                fail_msg("%s: page %zu is cut in other places", name, i);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(each_family_cuts_where_the_reference_does) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
