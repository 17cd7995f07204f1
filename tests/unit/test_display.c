/* The parts of the client that turn text and numbers into what a terminal shows. */
#include "support.h"

#include "client/term/display.h"
#include "client/term/input.h"
#include "client/term/progress_bar.h"
#include "client/term/table.h"
#include "client/term/units.h"
#include "client/term/wrap.h"

#include <math.h>

#define assert_gives(call, wanted)         \
    do {                                   \
        AUTO_FREE char *got_ = (call);     \
        assert_string_equal(got_, wanted); \
    } while (0)

/* Controls, the bytes that C1 and overlong forms are made of, and ordinary text. */
static size_t random_text(uint64_t *seed, char *text, size_t max)
{
    static const char bytes[] = "\0\a\b\t\n\r\033\177\x80\x85\x9b\x9d\xa0\xc0\xc2\xe0\xe2\xed\xf0\xff[]0;ma ";
    size_t size = random_below(seed, max);
    for (size_t i = 0; i < size; i++)
        text[i] = random_below(seed, 4) ? bytes[random_below(seed, sizeof bytes - 1)] : (char)random_next(seed);
    return size;
}

TEST(no_bytes_make_a_control)
{
    uint64_t seed = 1;
    for (int round = 0; round < 50000; round++) {
        char text[24];
        AUTO_FREE char *safe = display_safe(text, random_text(&seed, text, sizeof text));
        assert_int_equal(str_valid_utf8(str_of(safe)), strlen(safe));
        for (const uint8_t *at = (const uint8_t *)safe; *at; at++) {
            assert_true(*at >= ' ' || *at == '\n' || *at == '\t');
            assert_false(*at == 0x7f || (at[0] == 0xc2 && at[1] < 0xa0));
        }
        assert_gives(display_safe(safe, strlen(safe)), safe);
    }
}

TEST(text_is_kept_and_controls_are_shown)
{
    static const char text[] = "Grüß\t世界 👋\r\n\033[2J\0\177\xc2\x9b\xff";
    assert_gives(display_safe(text, sizeof text - 1), "Grüß\t世界 👋\n␛[2J␀␡��");
    assert_gives(display_line("a\nb\tc"), "a␊b␉c");
}

TEST(a_cut_respects_wide_characters)
{
    assert_int_equal(display_width("e\xcc\x81世👋"), 5);
    assert_gives(display_fit("世界世界", 8), "世界世界");
    assert_gives(display_fit("世界世界", 7), "世界世…");
    assert_gives(display_fit("世界世界", 6), "世界…");
    assert_gives(display_fit("世界世界", 0), "");
}

static char *wrapped(const char *text, int width)
{
    return wrap_text(&(struct wrap){ 0 }, text, width);
}

TEST(lines_break_between_words)
{
    assert_gives(wrapped("one two three four", 9), "one two \nthree \nfour");
    assert_gives(wrapped("one two  \nthree", 7), "one two\nthree");
    assert_gives(wrapped("a /a/long/path/here b", 9), "a \n/a/long/path/here\nb");
    assert_gives(wrapped("世界世界世界。世", 8), "世界世界\n世界。世");
    assert_gives(wrapped("世界世界。", 8), "世界世\n界。");
}

TEST(code_keeps_its_shape)
{
    assert_gives(wrapped("  one two three\n\tx", 10), "  one two \n  three\n\tx");
    assert_gives(wrapped("```c\n  one two three\n```\none two three", 10),
                 "```c\n  one two three\n```\none two \nthree");
}

TEST(a_word_that_outgrows_its_line_moves)
{
    struct wrap wrap = { 0 };
    assert_gives(wrap_text(&wrap, "one gr", 8), "one gr");
    assert_gives(wrap_text(&wrap, "ü", 8), "ü");
    assert_gives(wrap_text(&wrap, "ßen", 8), "\033[3D\033[K\ngrüßen");
    assert_gives(wrap_text(&wrap, " wider no", 20), " wider no");
    assert_gives(wrap_text(&wrap, "w narrow", 10), "w\nnarrow");
}

TEST(tables_align_by_width)
{
    AUTO(json_object) *table = table_new();
    table_add(table, "NAME", "SIZE");
    table_add(table, "世界世", "1");
    table_add(table, "é\n", "2");
    assert_gives(table_text(table, ""), "NAME    SIZE\n世界世  1\né␊      2\n");
}

TEST(numbers_round_into_the_next_unit)
{
    assert_string_equal(units_bytes(999).text, "999 B");
    assert_string_equal(units_bytes(999600).text, "1.00 MB");
    assert_string_equal(units_bytes(9996e6).text, "10.0 GB");
    assert_string_equal(units_count(1334625280).text, "1.33 B");
    assert_string_equal(units_clock(59.5).text, "1m00s");
    assert_string_equal(units_clock(INFINITY).text, "99h59m");
    assert_string_equal(units_roughly(1).text, "1 second");
    assert_string_equal(units_roughly(1799).text, "30 minutes");
}

TEST(the_rate_ignores_what_was_resumed_and_shows_a_stall)
{
    struct progress_bar bar = { 1000e6, .in_bytes = true };
    progress_bar_update(&bar, 480e6, 100);
    progress_bar_update(&bar, 500e6, 102);
    assert_gives(progress_bar_line(&bar, "file", 62), "file [====    ]  50%   500 MB / 1.00 GB  10.0 MB/s    50s left");
    for (int second = 103; second < 110; second++)
        progress_bar_update(&bar, 500e6, second);
    assert_true(progress_bar_rate(&bar) == 0);
    progress_bar_update(&bar, 0, 110); /* the download starts over */
    progress_bar_update(&bar, 5e6, 111);
    assert_true(progress_bar_rate(&bar) == 5e6);
}

TEST(a_bar_fits_any_width)
{
    uint64_t seed = 2;
    for (int width = 0; width < 200; width++) {
        struct progress_bar bar = { (double)random_below(&seed, (size_t)1 << width % 50), .in_bytes = width % 3 };
        progress_bar_update(&bar, 0, 0);
        progress_bar_update(&bar, (double)random_below(&seed, (size_t)bar.total + 2), 1);
        AUTO_FREE char *line = progress_bar_line(&bar, "世界/model-00001-of-00003.safetensors", width);
        assert_in_range(display_width(line), 0, width);
        assert_true(width < 5 || strchr(line, '%'));
    }
}

TEST(input_loses_only_what_editors_add)
{
    char text[] = "\xef\xbb\xbf a\r\nb\rc\n\r\n";
    input_clean(text);
    assert_string_equal(text, " a\nb\rc\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_bytes_make_a_control),
        cmocka_unit_test(text_is_kept_and_controls_are_shown),
        cmocka_unit_test(a_cut_respects_wide_characters),
        cmocka_unit_test(lines_break_between_words),
        cmocka_unit_test(code_keeps_its_shape),
        cmocka_unit_test(a_word_that_outgrows_its_line_moves),
        cmocka_unit_test(tables_align_by_width),
        cmocka_unit_test(numbers_round_into_the_next_unit),
        cmocka_unit_test(the_rate_ignores_what_was_resumed_and_shows_a_stall),
        cmocka_unit_test(a_bar_fits_any_width),
        cmocka_unit_test(input_loses_only_what_editors_add),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
