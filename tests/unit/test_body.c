#include "tests/unit/support.h"

#include "api/http/body.h"

/* Of the characters that could mislead a count. */
static struct json_object *random_text(uint64_t *seed)
{
    static const char *const pieces[] = { "\"", "\\", "[", "]", "{", "}", ",", "'", "/", "é", "\n" };
    AUTO_BUF struct buf text = { 0 };
    for (size_t i = random_below(seed, 12); i > 0; i--)
        buf_add(&text, str_of(pieces[random_below(seed, COUNT(pieces))]));
    return json_from_str(buf_str(&text));
}

static struct json_object *random_nest(uint64_t *seed, int depth)
{
    struct json_object *value = random_text(seed);
    for (int level = depth; level > 0; level--) {
        AUTO(json_object) *text = random_text(seed);
        struct json_object *inner = value;
        if (level == 1 || random_below(seed, 2)) {
            json_set(value = json_object_new_object(), json_str(text).at, inner);
        } else {
            json_object_array_add(value = json_object_new_array(), TAKE(text));
            json_object_array_add(value, inner);
        }
    }
    return value;
}

TEST(a_body_is_read_back_unless_it_is_too_deep_whatever_its_strings_hold)
{
    for (uint64_t trial = 0, seed = 1; trial < 2000; trial++) {
        int depth = BODY_MAX_DEPTH - 2 + (int)random_below(&seed, 5);
        AUTO(json_object) *sent = random_nest(&seed, depth);
        AUTO(json_object) *read = NULL;
        AUTO_BUF struct buf text = { 0 };
        body_write(&text, sent);
        size_t cost;
        struct err err;
        assert_int_equal(body_read(buf_str(&text), &read, &cost, &err), depth > BODY_MAX_DEPTH ? -1 : 0);
        assert_true(read ? json_object_equal(sent, read) : strstr(err.msg, "60 deep") != NULL);
    }
}

TEST(bytes_that_are_not_utf8_are_replaced)
{
    AUTO_BUF struct buf text = { 0 };
    body_write_text(&text, str_of("\xff-é\xe2\x82"));
    assert_string_equal(text.at, "\"\uFFFD-é\uFFFD\uFFFD\"");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_body_is_read_back_unless_it_is_too_deep_whatever_its_strings_hold),
        cmocka_unit_test(bytes_that_are_not_utf8_are_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
