#include "text/grammar/number_range.h"

#include "proto/number.h"
#include "proto/util/mem.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

/* The limit on either side of the point, unless a bound has more. It keeps a model from writing digits for ever. */
enum { MAX_DIGITS = 20 };

enum order { LESS, EQUAL, MORE, ORDERS };

/* The decimal digits of a finite number, which may borrow from `room`. */
static struct decimal decimal_of(struct number number, struct number_text *room)
{
    struct decimal decimal;
    if (fabsl(number.value) < 0x1p64L && number.value == floorl(number.value))
        snprintf(room->text, sizeof room->text, "%.0Lf", fabsl(number.value));
    else if (!number.digits)
        *room = number_shortest(fabs((double)number.value));
    decimal_parse(number.digits ?: room->text, &decimal);
    decimal.sign *= signbit(number.value) ? -1 : 1;
    return decimal;
}

int number_compare(struct number a, struct number b)
{
    struct number_text rooms[2];
    if ((!a.digits && !b.digits) || !isfinite(a.value) || !isfinite(b.value))
        return a.value == b.value ? 0 : a.value < b.value ? -1 : 1;
    struct decimal first = decimal_of(a, &rooms[0]), second = decimal_of(b, &rooms[1]);
    return decimal_compare(&first, &second);
}

bool number_is_integer(struct number number)
{
    struct decimal decimal;
    if (!number.digits)
        return number.value == floorl(number.value);
    return decimal_parse(number.digits, &decimal) && decimal_last_power(&decimal) >= 0;
}

static bool is_multiple(struct number number, int32_t step)
{
    struct decimal decimal;
    if (!number.digits || !decimal_parse(number.digits, &decimal))
        return fmodl(number.value, step) == 0;
    int32_t rest = 0;
    for (int64_t power = decimal.exponent; power >= 0; power--)
        rest = (10 * rest + decimal_digit(&decimal, power)) % step;
    return rest == 0 && decimal_last_power(&decimal) >= 0;
}

bool interval_has(const struct interval *interval, struct number number)
{
    return isfinite(number.value) && number_compare(number, interval->low.number) >= interval->low.exclusive &&
           number_compare(interval->high.number, number) >= interval->high.exclusive &&
           (!interval->integer || is_multiple(number, interval->step));
}

/* Appends a number's magnitude, with no exponent. */
static void write_magnitude(struct number number, struct buf *out)
{
    struct number_text room;
    struct decimal decimal = decimal_of(number, &room);
    for (int64_t power = MAX(decimal.exponent, 0); power >= MIN(decimal_last_power(&decimal), 0); power--) {
        if (power == -1)
            buf_add(out, str_of("."));
        buf_add(out, (struct str){ &"0123456789"[decimal_digit(&decimal, power)], 1 });
    }
}

/* A large double keeps its exponent: written out, it would be read as an integer that differs from it. */
void number_write(struct number number, struct buf *out)
{
    buf_add(out, str_of(signbit(number.value) ? "-" : ""));
    if (number.digits)
        buf_add(out, str_of(number.digits));
    else if (fabsl(number.value) >= 0x1p64L)
        buf_add(out, str_of(number_shortest(fabs((double)number.value)).text));
    else
        write_magnitude(number, out);
}

static void add_by_order(struct graph *language, int32_t from, const int32_t to[ORDERS], char digit)
{
    language_add_range(language, from, to[LESS], '0', digit - 1);
    language_add_range(language, from, to[EQUAL], digit, digit);
    language_add_range(language, from, to[MORE], digit + 1, '9');
}

/* Leaves the unsigned numerals that are on one side of a limit, or if it is not `exclusive` at it. */
static void keep_side(struct graph *numerals, struct str limit, enum order side, bool exclusive)
{
    AUTO_GRAPH struct graph kept = graph_new(numerals->budget);
    int32_t settled[ORDERS], so_far[ORDERS] = { graph_state(&kept), START, graph_state(&kept) };
    for (enum order order = LESS; order < ORDERS; order++)
        settled[order] = graph_state(&kept);
    language_add_range(&kept, settled[side], settled[side], '.', '9');
    graph_link(&kept, settled[side], FINAL);

    /* Before the point, the longer is the greater, and the first digit that differs decides only between equals. */
    size_t at = 0;
    for (; at < limit.size && limit.at[at] != '.'; at++) {
        int32_t next[ORDERS];
        for (enum order order = LESS; order < ORDERS; order++) {
            next[order] = graph_state(&kept);
            language_add_range(&kept, so_far[order], settled[LESS], '.', '.');
            if (side == LESS)
                graph_link(&kept, so_far[order], FINAL);
            if (order != EQUAL)
                language_add_range(&kept, so_far[order], next[order], '0', '9');
        }
        add_by_order(&kept, so_far[EQUAL], next, limit.at[at]);
        memcpy(so_far, next, sizeof next);
    }
    for (enum order order = LESS; order < ORDERS; order++) {
        language_add_range(&kept, so_far[order], settled[MORE], '0', '9');
        language_add_range(&kept, so_far[order], settled[order], '.', '.');
    }
    graph_link(&kept, so_far[side], FINAL);
    if (at < limit.size ? side == LESS : !exclusive)
        graph_link(&kept, so_far[EQUAL], FINAL);

    /* After it the limit goes on as zeros. */
    for (at++; at < limit.size; at++) {
        int32_t from = settled[EQUAL];
        settled[EQUAL] = graph_state(&kept);
        add_by_order(&kept, from, settled, limit.at[at]);
        if (side == LESS)
            graph_link(&kept, from, FINAL);
    }
    add_by_order(&kept, settled[EQUAL], settled, '0');
    if (!exclusive)
        graph_link(&kept, settled[EQUAL], FINAL);
    graph_seal(&kept, BY_LENGTH);
    language_keep(numerals, &kept);
}

/* A state for each remainder. */
static void keep_multiples(struct graph *numerals, int32_t step)
{
    AUTO_GRAPH struct graph kept = graph_new(numerals->budget);
    for (int32_t i = 1; i < step; i++)
        graph_state(&kept);
    for (int32_t rest = 0; rest < step; rest++)
        for (int digit = 0; digit < 10; digit++)
            language_add_range(&kept, START + rest, START + (10 * rest + digit) % step, '0' + digit, '0' + digit);
    graph_link(&kept, START, FINAL);
    graph_seal(&kept, BY_LENGTH);
    language_keep(numerals, &kept);
}

/* Writes a bound that is not negative. Digits just beyond a double would be read as that double, so an exclusive bound
 * that is a double is moved inwards. */
static void write_limit(struct bound *bound, double inwards, bool whole, struct buf *out, int digits[2])
{
    long double value = bound->number.value;
    if (isinf(value))
        return;
    if (bound->exclusive && value != 0 && !whole && !bound->number.digits)
        *bound = (struct bound){ { fmin(nextafter((double)value, inwards), DBL_MAX) } };
    write_magnitude(bound->number, out);
    int before = (int)strcspn(buf_str(out).at, ".");
    digits[0] = MAX(digits[0], before + 1);
    digits[1] = MAX(digits[1], (int)out->size - before);
}

static void add_magnitudes(struct graph *language, int32_t from, int32_t to, struct interval interval)
{
    AUTO_BUF struct buf low = { 0 };
    AUTO_BUF struct buf high = { 0 };
    int digits[2] = { interval.step > 1 ? DBL_DIG : MAX_DIGITS, MAX_DIGITS }; /* rounding would spoil a multiple */
    if (number_compare(interval.high.number, interval.low.number) < 0 || isinf(interval.low.number.value))
        return;
    write_limit(&interval.low, INFINITY, interval.integer, &low, digits);
    write_limit(&interval.high, 0, interval.integer, &high, digits);
    AUTO_FREE char *syntax =
        xformat("^(0|[1-9]\\d{0,%d})(\\.\\d{1,%d}){0,%d}$", digits[0] - 1, digits[1], !interval.integer);
    AUTO_GRAPH struct graph numerals = pattern_language(language->budget, str_of(syntax));
    if (interval.low.number.value > 0 || interval.low.exclusive)
        keep_side(&numerals, buf_str(&low), MORE, interval.low.exclusive);
    if (high.size > 0)
        keep_side(&numerals, buf_str(&high), LESS, interval.high.exclusive);
    if (interval.step > 1)
        keep_multiples(&numerals, interval.step);
    graph_link(language, graph_embed(language, from, &numerals), to);
}

static bool is_sign(struct bound bound)
{
    return bound.number.value == 0 || isinf(bound.number.value);
}

static struct bound negated(struct bound bound)
{
    bound.number.value = -bound.number.value;
    return bound;
}

struct graph number_range_language(struct compile_budget *budget, const struct interval *interval)
{
    struct graph language = graph_new(budget);
    struct interval positive = *interval, negative = *interval;
    if (positive.low.number.value < 0)
        positive.low = (struct bound){ 0 };
    negative.high = negated(interval->low);
    negative.low = negated(interval->high);
    if (negative.low.number.value <= 0)
        negative.low = (struct bound){ .exclusive = true };

    int32_t end = graph_state(&language);
    add_magnitudes(&language, START, end, positive);
    add_magnitudes(&language, graph_text(&language, START, "-"), end, negative);
    graph_link(&language, end, FINAL);

    /* An exponent can cross any bound but zero. */
    if (!interval->integer && is_sign(interval->low) && is_sign(interval->high)) {
        int32_t at = graph_either(&language, graph_text(&language, end, "e"), graph_text(&language, end, "E"));
        int32_t sign = graph_either(&language, graph_text(&language, at, "+"), graph_text(&language, at, "-"));
        at = graph_then(&language, graph_either(&language, at, sign), EDGE_RANGE, '0', '9');
        graph_link(&language, at, FINAL);
        language_add_range(&language, at, FINAL, '0', '9');
    }
    graph_seal(&language, BY_LENGTH);
    return language;
}
