#include "tests/unit/support.h"

static void assert_span(const struct err *err, struct err_span span, const char *wanted)
{
    AUTO_FREE char *text = err_span_text(err, span);
    assert_string_equal(text ?: "(none)", wanted);
}

static void spans_follow_their_text(void **state)
{
    (void)state;
    struct err err;
    err_write_damaged(&err, "download it", "it is cut short");
    err_prefix_span(&err, &err.file, "a.gguf");
    err_prefix(&err, "loading");
    err_replace(&err, &err.file, "the file");
    assert_span(&err, err.remedy, "download it");
    err_replace(&err, &err.remedy, "take another");
    assert_string_equal(err.msg, "loading: the file: it is cut short; take another");
    assert_span(&err, err.file, "the file");
    assert_span(&err, err.param, "(none)");

    err_write_param(&err, ERR_INVALID_REQUEST, "tools[0].a b", "must be a map");
    assert_span(&err, err.param, "tools[0].a b");
    assert_span(&err, err.remedy, "(none)");
}

static void a_span_is_lost_with_the_end_of_a_long_message(void **state)
{
    (void)state;
    struct err err;
    err_write_damaged(&err, "download it", "%1000s", "");
    assert_span(&err, err.remedy, "download it");
    for (int i = 0; i < 3; i++)
        err_prefix(&err, "%600s", "");
    assert_int_equal(strlen(err.msg), sizeof err.msg - 1);
    assert_span(&err, err.remedy, "(none)");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spans_follow_their_text),
        cmocka_unit_test(a_span_is_lost_with_the_end_of_a_long_message),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
