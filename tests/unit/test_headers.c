#include "proto/util/mem.h"
#include "store/hub/headers.h"
#include "tests/unit/support.h"

static const struct headers *parsed(const char *text)
{
    static struct headers headers;
    headers_reset(&headers);
    while (*text) {
        struct str line = { text, strcspn(text, "\n") };
        headers_add(&headers, line);
        text += line.size + (text[line.size] == '\n');
    }
    return &headers;
}

TEST(ranges_and_lengths)
{
    const struct headers *headers = parsed("content-range: bytes 5000000000-5000000009/400000000000\r\n"
                                           "CONTENT-LENGTH:\t10 \r\n\r\n");
    assert_int_equal(headers->range_first, 5000000000);
    assert_int_equal(headers->range_total, 400000000000);
    assert_int_equal(headers->length, 10);
    assert_int_equal(parsed("Content-Range: bytes 0-9/*")->range_total, -1);
    assert_int_equal(parsed("Content-Range: bytes */10")->range_first, -1);
    assert_int_equal(parsed("Content-Length: -3")->length, -1);
    assert_int_equal(parsed("Content-Length: 3x")->length, -1);
    assert_int_equal(parsed("Content-Length: 99999999999999999999")->length, -1);
}

TEST(a_status_line_starts_afresh)
{
    assert_false(parsed("Content-Type: text/html\nHTTP/1.1 200 OK")->is_html);
    assert_true(parsed("HTTP/1.1 200 OK\nContent-Type: text/html; charset=utf-8")->is_html);
}

TEST(pauses)
{
    assert_int_equal(parsed("RateLimit: \"api\";r=0;t=55")->quota_reset, 55);
    assert_int_equal(parsed("ratelimit: \"api\" ; r = 0 ; t = 7")->quota_reset, 7);
    assert_int_equal(parsed("RateLimit: \"api\";r=10;t=55")->quota_reset, -1);
    assert_int_equal(parsed("Retry-After: 0")->retry_after, 0);
    assert_int_equal(parsed("Retry-After: Fri, 31 Dec 1999 23:59:59 GMT")->retry_after, -1);
}

TEST(the_next_page)
{
    assert_string_equal(parsed("Link: <https://h/a?c=1,2>; rel=\"next\"")->next, "https://h/a?c=1,2");
    assert_string_equal(parsed("Link: </a>; rel=\"prev\", </b>; rel=next, </c>; rel=\"last\"")->next, "/b");
    assert_string_equal(parsed("Link: </a>; rel=\"next\"\nLink: </b>; rel=\"xet-auth\"")->next, "/a");
    assert_string_equal(parsed("Link: </a; rel=\"next\"")->next, "");
    AUTO_FREE char *endless = xformat("Link: </%05000d>; rel=\"next\"", 0);
    assert_true(parsed(endless)->next_is_cut);
}

TEST(messages_cannot_reach_the_terminal)
{
    assert_string_equal(parsed("X-Error-Message: no \x1b[2J entry\xff\r\n")->error_message, "no ?[2J entry?");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranges_and_lengths),
        cmocka_unit_test(a_status_line_starts_afresh),
        cmocka_unit_test(pauses),
        cmocka_unit_test(the_next_page),
        cmocka_unit_test(messages_cannot_reach_the_terminal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
