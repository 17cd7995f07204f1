#include "tests/unit/repeated.h"
#include "tests/unit/support.h"
#include "text/parse/stops.h"
#include "text/unicode.h"

#define BAD UNICODE_REPLACEMENT
#define LIST(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define NO_STOPS ((const char *const[]){ NULL })

static struct stop_filter *filter_with(const char *const *stops)
{
    struct str texts[4];
    size_t count = 0;
    for (; stops[count]; count++)
        texts[count] = str_of(stops[count]);
    return stop_filter_new(texts, count);
}

/* `want` has what each piece releases and then what finishing does, each before a '|', or a '$' once stopped. */
static void assert_deltas(const char *const *stops, const char *const *pieces, const char *want)
{
    struct stop_filter *filter = filter_with(stops);
    AUTO_BUF struct buf got = { 0 };
    size_t sent = 0;
    bool stopped = false;
    do {
        if (*pieces)
            stopped = stop_filter_add(filter, str_of(*pieces));
        else
            stop_filter_finish(filter);
        struct str text = stop_filter_text(filter);
        buf_format(&got, "%.*s%c", (int)(text.size - sent), text.at + sent, stopped ? '$' : '|');
        sent = text.size;
    } while (*pieces++);
    stop_filter_free(filter);
    assert_string_equal(got.at, want);
}

TEST(a_character_is_released_whole)
{
    assert_deltas(NO_STOPS, LIST("\xf0\x9f", "\x8c\x8a"), "|🌊||");
    assert_deltas(NO_STOPS, LIST("a\xf0", "\x9f\x8c\x8a!"), "a|🌊!||");
    assert_deltas(NO_STOPS, LIST("\xf0", "\x9f", "\x8c", "\x8a"), "|||🌊||");
}

TEST(an_unfinished_character_becomes_one_replacement)
{
    assert_deltas(NO_STOPS, LIST("a\xf0", "\x9f", "\x8c"), "a|||" BAD "|");
    assert_deltas(NO_STOPS, LIST("\xf0\x9f", "!"), "|" BAD "!||");
}

TEST(bad_bytes_are_replaced_as_python_does)
{
    assert_deltas(NO_STOPS, LIST("\x80\xbf"), BAD BAD "||");
    assert_deltas(NO_STOPS, LIST("\xc0\x80", "\xf5"), BAD BAD "|" BAD "||");
    assert_deltas(NO_STOPS, LIST("\xe0\x9f", "\xf0\x8f"), BAD BAD "|" BAD BAD "||"); /* overlong */
    assert_deltas(NO_STOPS, LIST("\xed\xa0\x80"), BAD BAD BAD "||");                 /* a surrogate */
    assert_deltas(NO_STOPS, LIST("\xf4\x90\x80\x80"), BAD BAD BAD BAD "||");         /* beyond U+10FFFF */
    assert_deltas(NO_STOPS, LIST("\xf1\x80\x80\xe1\x80\xc2z"), BAD BAD BAD "z||");
}

TEST(text_in_the_token_of_a_stop_is_kept)
{
    assert_deltas(LIST("\n"), LIST("?\n"), "?$$");
    assert_deltas(LIST("\n"), LIST("a\nb\xf0", "c"), "a$$$");
}

TEST(held_text_is_released_once)
{
    assert_deltas(LIST("\n", "Alice:"), LIST(" Alice", "!", "\n"), " |Alice!|$$");
    assert_deltas(LIST("\n", "Alice:"), LIST(" Alice"), " |Alice|");
    assert_deltas(LIST("aab"), LIST("a", "a", "a", "b"), "||a|$$");
}

TEST(a_stop_may_span_tokens_and_split_characters)
{
    assert_deltas(LIST("é🌊"), LIST("a\xc3", "\xa9\xf0\x9f", "\x8c\x8az"), "a||$$");
    assert_deltas(LIST("é"), LIST("\xc3", "\xa8"), "|è||");
    assert_deltas(LIST("a" BAD), LIST("za\xc3"), "z||");
}

TEST(the_earliest_stop_wins)
{
    assert_deltas(LIST("c", "b"), LIST("abc"), "a$$");
    assert_deltas(LIST("c", "bcd"), LIST("ab", "cd"), "a|$$");
}

/* What may be shown of some bytes, worked out from the start and by brute force. */
static bool expected_text(struct str bytes, const char *const *stops, bool more, struct buf *out)
{
    unicode_repair(bytes, more, out);
    const char *text = buf_str(out).at;
    size_t match = SIZE_MAX, held = out->size;
    for (size_t at = 0; at < out->size; at++)
        for (const char *const *stop = stops; *stop; stop++) {
            match = starts_with(text + at, *stop) ? MIN(match, at) : match;
            held = more && starts_with(*stop, text + at) ? MIN(held, at) : held;
        }
    out->size = match != SIZE_MAX ? match : held;
    return match != SIZE_MAX;
}

TEST(any_pieces_give_what_a_plain_search_gives)
{
    static const char bytes[] = "aaaabb\xc3\xa9\xe2\x82\xf0\x9f\x80";
    static const char *const stops[] = { "aab", "abab", "aaaa", "abaabb", "bba", "é", "aé", "b\ufffda", "baab" };
    uint64_t seed = 1;
    for (int round = 0; round < 5000; round++) {
        const char *chosen[4] = { 0 };
        for (size_t n = random_below(&seed, COUNT(chosen)); n > 0; n--)
            chosen[n - 1] = stops[random_below(&seed, COUNT(stops))];
        struct stop_filter *filter = filter_with(chosen);
        AUTO_BUF struct buf all = { 0 };
        bool stopped = false;
        for (int left = 12; left >= 0 && !stopped; left--) {
            char piece[4];
            size_t size = left > 0 ? random_below(&seed, sizeof piece + 1) : 0;
            for (size_t i = 0; i < size; i++)
                piece[i] = bytes[random_below(&seed, strlen(bytes))];
            buf_add(&all, (struct str){ piece, size });
            AUTO_BUF struct buf want = { 0 };
            stopped = expected_text(buf_str(&all), chosen, left > 0, &want);
            if (left > 0)
                assert_int_equal(stop_filter_add(filter, (struct str){ piece, size }), stopped);
            else
                stop_filter_finish(filter);
            assert_true(str_equal(stop_filter_text(filter), buf_str(&want)));
            assert_int_equal(str_valid_utf8(stop_filter_text(filter)), want.size);
        }
        stop_filter_free(filter);
    }
}

TEST(a_long_stop_that_nearly_matches_holds_only_its_own_length)
{
    enum { STOP = 1 << 16, TEXT = 1 << 20 };
    AUTO_BUF struct buf stop = repeated("a", STOP);
    buf_add(&stop, str_of("b"));
    struct stop_filter *filter = filter_with(LIST(stop.at));
    for (int i = 0; i < TEXT; i++)
        assert_false(stop_filter_add(filter, str_of("a")));
    assert_int_equal(stop_filter_text(filter).size, TEXT - STOP);
    assert_true(stop_filter_add(filter, str_of("b")));
    stop_filter_free(filter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_character_is_released_whole),
        cmocka_unit_test(an_unfinished_character_becomes_one_replacement),
        cmocka_unit_test(bad_bytes_are_replaced_as_python_does),
        cmocka_unit_test(text_in_the_token_of_a_stop_is_kept),
        cmocka_unit_test(held_text_is_released_once),
        cmocka_unit_test(a_stop_may_span_tokens_and_split_characters),
        cmocka_unit_test(the_earliest_stop_wins),
        cmocka_unit_test(any_pieces_give_what_a_plain_search_gives),
        cmocka_unit_test(a_long_stop_that_nearly_matches_holds_only_its_own_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
