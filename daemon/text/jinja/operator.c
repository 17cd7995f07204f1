#include "text/jinja/operator.h"

#include "text/jinja/format.h"
#include "text/jinja/print.h"

#include <math.h>

const char *operator_symbol(enum op op)
{
    static const char *const symbols[] = {
        [OP_EQUAL] = "==",  [OP_UNEQUAL] = "!=",      [OP_LESS] = "<",   [OP_AT_MOST] = "<=",
        [OP_GREATER] = ">", [OP_AT_LEAST] = ">=",     [OP_IN] = "in",    [OP_NOT_IN] = "not",
        [OP_ADD] = "+",     [OP_SUBTRACT] = "-",      [OP_CONCAT] = "~", [OP_MULTIPLY] = "*",
        [OP_DIVIDE] = "/",  [OP_FLOOR_DIVIDE] = "//", [OP_MODULO] = "%", [OP_POWER] = "**",
    };
    return symbols[op];
}

void operator_overflow(struct run *run)
{
    run_unsupported(run, "an integer beyond 64 bits");
}

static int64_t multiply(struct run *run, int64_t a, int64_t b)
{
    int64_t product;
    if (__builtin_mul_overflow(a, b, &product))
        operator_overflow(run);
    return product;
}

static int64_t power(struct run *run, int64_t base, int64_t exponent)
{
    int64_t result = 1;
    for (; exponent > 0; exponent /= 2) {
        run_charge(run, 1);
        if (exponent % 2)
            result = multiply(run, result, base);
        if (exponent > 1)
            base = multiply(run, base, base);
    }
    return result;
}

static int64_t integer_arithmetic(struct run *run, enum op op, int64_t a, int64_t b)
{
    int64_t result;
    if (op == OP_ADD || op == OP_SUBTRACT) {
        if (op == OP_ADD ? __builtin_add_overflow(a, b, &result) : __builtin_sub_overflow(a, b, &result))
            operator_overflow(run);
        return result;
    }
    if (op == OP_MULTIPLY || op == OP_POWER)
        return op == OP_MULTIPLY ? multiply(run, a, b) : power(run, a, b);
    if (b == -1) /* the one divisor that can overflow */
        return op == OP_MODULO ? 0 : multiply(run, a, b);
    bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    return op == OP_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
}

static double real_arithmetic(struct run *run, enum op op, double a, double b)
{
    switch (op) {
    case OP_ADD:
        return a + b;
    case OP_SUBTRACT:
        return a - b;
    case OP_MULTIPLY:
        return a * b;
    case OP_DIVIDE:
        return a / b;
    case OP_POWER:
        if (!isfinite(pow(a, b)) && isfinite(a) && isfinite(b))
            run_fail(run, "a power is out of range");
        return pow(a, b);
    default:
        run_charge(run, 100); /* fmod() is slow when the quotient is huge */
        double rest = fmod(a, b);
        bool rounded_up = rest != 0 && (rest < 0) != (b < 0);
        if (op == OP_MODULO)
            return copysign(rounded_up ? rest + b : rest, b);
        return copysign(round((a - rest) / b) - rounded_up, a / b);
    }
}

static struct value arithmetic(struct run *run, enum op op, struct value left, struct value right)
{
    if (op >= OP_DIVIDE && op <= OP_MODULO && !value_is_true(right))
        run_fail(run, "division by zero");
    if (value_is_integer(left) && value_is_integer(right) && op != OP_DIVIDE && (op != OP_POWER || right.integer >= 0))
        return value_int(integer_arithmetic(run, op, left.integer, right.integer));
    if (value_is_wide_integer(left) || value_is_wide_integer(right))
        operator_overflow(run);
    return value_float(real_arithmetic(run, op, value_as_real(run, left), value_as_real(run, right)));
}

static bool can_extend(struct value value)
{
    return value.kind == VALUE_STRING || value.kind == VALUE_LIST || value.kind == VALUE_TUPLE;
}

static struct value extend(struct run *run, struct value left, struct value right)
{
    if (left.kind != VALUE_STRING) {
        list_add_all(run, &left.list, right.list);
    } else if (left.text.safe || right.text.safe) {
        left.text = text_concat(run, text_escape_html(run, left.text), text_escape_html(run, right.text));
        left.text.safe = true;
    } else {
        left.text = text_concat(run, left.text, right.text);
    }
    return left;
}

static struct value repeat(struct run *run, struct value sequence, int64_t times)
{
    if (sequence.kind == VALUE_STRING) {
        struct text text = { .safe = sequence.text.safe };
        text_add_repeated(run, &text, sequence.text, times);
        return value_string(text);
    }
    size_t count = (size_t)MIN(MAX(times, 0), JINJA_MAX_MEMORY) * sequence.list.count;
    struct list list = list_new(run, count);
    while (list.count < count)
        list_add_all(run, &list, sequence.list);
    return value_list(sequence.kind, list);
}

static bool contains(struct run *run, struct value whole, struct value part)
{
    if (whole.kind == VALUE_STRING)
        return text_find(run, whole.text, value_as_text(run, part), SIDE_START) != NOT_FOUND;
    if (whole.kind == VALUE_DICT && (part.kind == VALUE_LIST || part.kind == VALUE_DICT))
        value_refuse(run, part, "a key");
    struct list items = value_items(run, whole);
    size_t index = list_find(run, items, part);
    if (whole.kind == VALUE_ITERATOR && index != NOT_FOUND)
        *whole.remaining = list_slice(items, index + 1, items.count);
    return index != NOT_FOUND;
}

static bool compare(struct run *run, enum op op, struct value left, struct value right)
{
    static const unsigned orders[] = {
        [OP_LESS] = ORDER_LESS,
        [OP_AT_MOST] = ORDER_LESS | ORDER_EQUAL,
        [OP_GREATER] = ORDER_GREATER,
        [OP_AT_LEAST] = ORDER_GREATER | ORDER_EQUAL,
    };
    if (op == OP_EQUAL || op == OP_UNEQUAL)
        return value_equal(run, left, right) == (op == OP_EQUAL);
    if (op == OP_IN || op == OP_NOT_IN)
        return contains(run, right, left) == (op == OP_IN);
    return value_order(run, left, right) & orders[op];
}

struct value operator_apply(struct run *run, enum op op, struct value left, struct value right)
{
    if (op <= OP_NOT_IN)
        return value_bool(compare(run, op, left, right));
    if (op == OP_CONCAT)
        return value_string(text_concat(run, print_str(run, left), print_str(run, right)));
    if (value_is_number(left) && value_is_number(right))
        return arithmetic(run, op, left, right);
    if (op == OP_ADD && can_extend(left) && left.kind == right.kind)
        return extend(run, left, right);
    if (op == OP_MULTIPLY && can_extend(left) && value_is_integer(right))
        return repeat(run, left, right.integer);
    if (op == OP_MULTIPLY && value_is_integer(left) && can_extend(right))
        return repeat(run, right, left.integer);
    if (op == OP_MODULO && left.kind == VALUE_STRING)
        return value_string(format_percent(run, left.text, right));
    if (left.kind == VALUE_UNDEFINED || right.kind == VALUE_UNDEFINED)
        value_refuse(run, left.kind == VALUE_UNDEFINED ? left : right, "an operand");
    run_fail(run, "cannot apply %s to %s and %s", operator_symbol(op), value_type(left), value_type(right));
}
