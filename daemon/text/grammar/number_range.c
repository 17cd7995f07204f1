#include "text/grammar/number_range.h"

#include "proto/number.h"
#include "proto/util/mem.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

/* The limit on either side of the point, unless a bound has more. It keeps a model from writing digits for ever. */
enum { MAX_DIGITS = 20 };

/* The limits of a step. A multiple has a state for each remainder. */
enum { MAX_STEP_UNITS = 1000, MAX_STEP_DECIMALS = 8 };

/* Where rounding to a double could turn a numeral into a multiple or a hole, or out of one, it has DBL_DIG digits in
 * all. So many of them may follow the point, unless a step has more. */
enum { EXACT_DECIMALS = 6 };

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

bool step_read(struct number number, struct step *step)
{
    struct number_text room;
    struct decimal decimal = decimal_of(number, &room);
    int64_t last = MIN(decimal_last_power(&decimal), 0);
    if (-last > MAX_STEP_DECIMALS || decimal.exponent - last > 3)
        return false;
    step->decimals = (int32_t)-last;
    step->units = 0;
    for (int64_t power = decimal.exponent; power >= last; power--)
        step->units = 10 * step->units + decimal_digit(&decimal, power);
    return step->units <= MAX_STEP_UNITS;
}

bool interval_add_step(struct interval *interval, struct step step)
{
    interval->integer |= !step.broken && step.decimals == 0;
    for (const struct step *known = interval->steps; known < interval->steps + interval->step_count; known++)
        if (known->units == step.units && known->decimals == step.decimals && known->broken == step.broken)
            return true;
    if (interval->step_count == MAX_INTERVAL_STEPS)
        return false;
    if (step.broken || step.units > 1 || step.decimals > 0)
        interval->steps[interval->step_count++] = step;
    return true;
}

static bool is_multiple(struct number number, struct step step)
{
    if (!number.digits && step.decimals == 0)
        return fmodl(number.value, step.units) == 0;
    struct number_text room;
    struct decimal decimal = decimal_of(number, &room);
    int32_t rest = 0;
    for (int64_t power = decimal.exponent; power >= -step.decimals; power--)
        rest = (10 * rest + decimal_digit(&decimal, power)) % step.units;
    return rest == 0 && decimal_last_power(&decimal) >= -step.decimals;
}

bool interval_has(const struct interval *interval, struct number number)
{
    if (!isfinite(number.value) || (interval->integer && !number_is_integer(number)))
        return false;
    for (int i = 0; i < interval->step_count; i++)
        if (is_multiple(number, interval->steps[i]) == interval->steps[i].broken)
            return false;
    return number_compare(number, interval->low.number) >= interval->low.exclusive &&
           number_compare(interval->high.number, number) >= interval->high.exclusive;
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

/* Keeps the unsigned numerals that are multiples, or for a broken step the others. There is a row of states before the
 * point, one after it, and one after each of the step's decimals. A row has a state for each remainder. */
static void keep_multiples(struct graph *numerals, struct step step)
{
    AUTO_GRAPH struct graph multiples = graph_new(numerals->budget);
    for (int32_t i = 1; i < step.units * (step.decimals + 2); i++)
        graph_state(&multiples);
    for (int32_t row = 0; row <= step.decimals + 1; row++) {
        for (int32_t rest = 0; rest < step.units; rest++) {
            int32_t from = START + row * step.units + rest, next_row = START + (row ? row + 1 : 0) * step.units;
            for (int digit = 0; digit < 10 && row <= step.decimals; digit++)
                language_add_range(&multiples, from, next_row + (10 * rest + digit) % step.units, '0' + digit,
                                   '0' + digit);
            if (row == 0)
                language_add_range(&multiples, from, from + step.units, '.', '.');
            if (row > step.decimals)
                language_add_range(&multiples, from, from, '0', '0');
            int32_t padded = rest; /* decimals that are not written are zeros */
            for (int32_t i = MAX(row - 1, 0); i < step.decimals; i++)
                padded = 10 * padded % step.units;
            if (padded == 0)
                graph_link(&multiples, from, FINAL);
        }
    }
    graph_seal(&multiples, BY_LENGTH);
    (step.broken ? language_remove : language_keep)(numerals, &multiples);
}

static bool must_be_exact(const struct interval *interval)
{
    return interval->has_holes || interval->step_count > 0;
}

/* The pattern of unsigned numerals with up to so many digits before the point and after it. */
static char *numeral_syntax(const struct interval *interval, const int digits[2])
{
    if (interval->integer || !must_be_exact(interval))
        return xformat("^(0|[1-9]\\d{0,%d})(\\.\\d{1,%d}){0,%d}$", (must_be_exact(interval) ? DBL_DIG : digits[0]) - 1,
                       digits[1], !interval->integer);
    int decimals = EXACT_DECIMALS;
    for (int i = 0; i < interval->step_count; i++)
        decimals = MAX(decimals, interval->steps[i].decimals);
    return xformat("^([1-9]\\d{0,%d}|(0|[1-9]\\d{0,%d})(\\.\\d{1,%d})?)$", DBL_DIG - 1, DBL_DIG - decimals - 1,
                   decimals);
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
    int digits[2] = { MAX_DIGITS, MAX_DIGITS };
    if (number_compare(interval.high.number, interval.low.number) < 0 || isinf(interval.low.number.value))
        return;
    write_limit(&interval.low, INFINITY, interval.integer, &low, digits);
    write_limit(&interval.high, 0, interval.integer, &high, digits);
    AUTO_FREE char *syntax = numeral_syntax(&interval, digits);
    AUTO_GRAPH struct graph numerals = pattern_language(language->budget, str_of(syntax));
    if (interval.low.number.value > 0 || interval.low.exclusive)
        keep_side(&numerals, buf_str(&low), MORE, interval.low.exclusive);
    if (high.size > 0)
        keep_side(&numerals, buf_str(&high), LESS, interval.high.exclusive);
    for (int i = 0; i < interval.step_count; i++)
        keep_multiples(&numerals, interval.steps[i]);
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
    if (!interval->integer && !must_be_exact(interval) && is_sign(interval->low) && is_sign(interval->high)) {
        int32_t at = graph_either(&language, graph_text(&language, end, "e"), graph_text(&language, end, "E"));
        int32_t sign = graph_either(&language, graph_text(&language, at, "+"), graph_text(&language, at, "-"));
        at = graph_then(&language, graph_either(&language, at, sign), EDGE_RANGE, '0', '9');
        graph_link(&language, at, FINAL);
        language_add_range(&language, at, FINAL, '0', '9');
    }
    graph_seal(&language, BY_LENGTH);
    return language;
}

void number_range_remove(struct graph *numerals, struct number number)
{
    long double size = fabsl(number.value);
    if (size != 0 && !(size > 1e-9L && size < 1e16L)) /* no numeral of DBL_DIG digits is so small or so large */
        return;
    struct bound point = { { (double)number.value } };
    AUTO_GRAPH struct graph spellings = number_range_language(numerals->budget, &(struct interval){ point, point });
    language_remove(numerals, &spellings);
}
