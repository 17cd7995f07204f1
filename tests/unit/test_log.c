/* The journal's entries, caught by standing in for the library's call. */
#include "tests/unit/support.h"

#include "base/log.h"
#include "proto/util/mem.h"
#include "proto/util/str.h"

#include <stdio.h>
#include <sys/stat.h>

static struct buf entries;

int sd_journal_send(const char *format, ...);

/* Each of our fields has at most one conversion, at its end. */
int sd_journal_send(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    for (; format; format = va_arg(args, const char *)) {
        int plain = (int)strcspn(format, "%");
        if (format[plain] && format[plain + 1] == 'd')
            buf_format(&entries, "%.*s%d;", plain, format, va_arg(args, int));
        else
            buf_format(&entries, "%.*s%s;", plain, format, format[plain] ? va_arg(args, const char *) : "");
    }
    va_end(args);
    return 0;
}

static void open_as_if_stderr_were(uintmax_t inodes_off)
{
    struct stat own;
    assert_int_equal(fstat(STDERR_FILENO, &own), 0);
    AUTO_FREE char *stream = xformat("%ju:%ju", (uintmax_t)own.st_dev, (uintmax_t)own.st_ino + inodes_off);
    setenv("JOURNAL_STREAM", stream, 1);
    log_open();
}

TEST(entries_have_fields_only_when_stderr_is_the_journal)
{
    open_as_if_stderr_were(1); /* as in a terminal that a service started */
    log_info("plain");
    assert_int_equal(entries.size, 0);

    open_as_if_stderr_were(0);
    log_warning("a\nPRIORITY=%d", 0);
    log_model("m%s", "loaded", "it is %s", "there");
    assert_string_equal(entries.at,
                        "MESSAGE=a?PRIORITY=0;PRIORITY=4;SYSLOG_IDENTIFIER=moed;"
                        "MESSAGE=it is there;PRIORITY=6;SYSLOG_IDENTIFIER=moed;MOE_MODEL=m%s;MOE_EVENT=loaded;");
    buf_done(&entries);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(entries_have_fields_only_when_stderr_is_the_journal) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
