#include "tests/unit/support.h"

#include "flags.h"

TEST(sizes_are_read_as_people_write_them)
{
    static const struct {
        const char *text;
        uint64_t bytes; /* 0 for a refusal */
    } cases[] = {
        { "1000", 1000 },
        { "512M", 512 << 20 },
        { "1.5GiB", 3u << 29 },
        { "2 GB", 2000000000 },
        { "20g", 20ull << 30 },
        { "7B", 7 },
        { "", 0 },
        { "0", 0 },
        { "-1G", 0 },
        { "G", 0 },
        { "1,5G", 0 },
        { "5iB", 0 },
        { "1e30", 0 },
        { "inf", 0 },
        { "4 gigs", 0 },
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        uint64_t bytes = 0;
        struct err err;
        assert_int_equal(flags_parse_size(cases[i].text, &bytes, &err), cases[i].bytes ? 0 : -1);
        assert_int_equal(bytes, cases[i].bytes);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(sizes_are_read_as_people_write_them) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
