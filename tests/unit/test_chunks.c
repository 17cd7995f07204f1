#include "tests/unit/support.h"

#include "remote/chunks.h"

TEST(a_stream_reads_the_same_however_it_is_cut_and_spelt)
{
    static const char *const spelt[] = { "é", "\\n", "\\\"", "data: ", " ", ":" };
    static const char *const meant[] = { "é", "\n", "\"", "data: ", " ", ":" };
    for (uint64_t trial = 0, seed = 1; trial < 2000; trial++) {
        AUTO_BUF struct buf stream = { 0 }, wanted = { 0 };
        const char *end = random_below(&seed, 2) ? "\n" : "\r\n";
        for (int i = 0; i < 6; i++) {
            size_t piece = random_below(&seed, COUNT(spelt));
            if (random_below(&seed, 3) == 0)
                buf_format(&stream, ": ping%s%s", end, random_below(&seed, 2) ? end : "");
            buf_format(&stream, "data:%s{\"choices\":%sdata: [{\"text\": \"%s\"}]}%s%s",
                       random_below(&seed, 2) ? " " : "", end, spelt[piece], end, end);
            buf_add(&wanted, str_of(meant[piece]));
        }
        struct chunks chunks = { 0 };
        struct err err;
        for (size_t at = 0, size; at < stream.size; at += size) {
            size = 1 + random_below(&seed, MIN(stream.size - at, 40));
            assert_int_equal(chunks_add(&chunks, (struct str){ stream.at + at, size }, &err), 0);
        }
        assert_string_equal(chunks.content.at, wanted.at);
        chunks_done(&chunks);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(a_stream_reads_the_same_however_it_is_cut_and_spelt) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
