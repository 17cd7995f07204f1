/* What may follow `is`. */
#include "text/jinja/builtin.h"
#include "text/jinja/operator.h"

#define KIND(name) (1 << VALUE_##name)

/* Undefined has a length, items and a call, if only to fail, and Jinja's tests look no further. */
enum {
    NUMBERS = KIND(BOOL) | KIND(INT) | KIND(FLOAT),
    SEQUENCES = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT),
    ITERABLES = SEQUENCES | KIND(VIEW) | KIND(ITERATOR) | KIND(LOOP),
    CALLABLES = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(BUILTIN),
};

static struct value is_kind(UNUSED struct run *run, const struct call *call)
{
    return value_bool(call->builtin->variant >> call->subject.kind & 1);
}

static struct value is_bool(UNUSED struct run *run, const struct call *call)
{
    return value_bool(call->subject.kind == VALUE_BOOL && call->subject.integer == call->builtin->variant);
}

static struct value is_same(struct run *run, const struct call *call)
{
    struct value other = call->argument[0];
    if (other.kind != VALUE_NONE && other.kind != VALUE_BOOL)
        run_unsupported(run, "`sameas` with anything but none, true or false");
    return value_bool(call->subject.kind == other.kind && value_equal(run, call->subject, other));
}

static struct value has_remainder(struct run *run, const struct call *call)
{
    struct value divisor = call->argument[0].kind == VALUE_ABSENT ? value_int(2) : call->argument[0];
    struct value remainder = operator_apply(run, OP_MODULO, call->subject, divisor);
    return operator_apply(run, OP_EQUAL, remainder, value_int(call->builtin->variant));
}

static struct value compares(struct run *run, const struct call *call)
{
    return operator_apply(run, call->builtin->variant, call->subject, call->argument[0]);
}

const struct builtin jinja_tests[] = {
    { "defined", is_kind, .variant = ~KIND(UNDEFINED) },
    { "undefined", is_kind, .variant = KIND(UNDEFINED) },
    { "none", is_kind, .variant = KIND(NONE) },
    { "boolean", is_kind, .variant = KIND(BOOL) },
    { "integer", is_kind, .variant = KIND(INT) },
    { "float", is_kind, .variant = KIND(FLOAT) },
    { "number", is_kind, .variant = NUMBERS },
    { "string", is_kind, .variant = KIND(STRING) },
    { "mapping", is_kind, .variant = KIND(DICT) },
    { "sequence", is_kind, .variant = SEQUENCES },
    { "iterable", is_kind, .variant = ITERABLES },
    { "callable", is_kind, .variant = CALLABLES },
    { "true", is_bool, .variant = true },
    { "false", is_bool, .variant = false },
    { "sameas", is_same, { "other" }, 1 },
    { "odd", has_remainder, .variant = 1 },
    { "even", has_remainder },
    { "divisibleby", has_remainder, { "num" }, 1 },
    { "in", compares, { "seq" }, 1, OP_IN },
    { "==", compares, { "b" }, 1, OP_EQUAL },
    { "eq", compares, { "b" }, 1, OP_EQUAL },
    { "equalto", compares, { "b" }, 1, OP_EQUAL },
    { "!=", compares, { "b" }, 1, OP_UNEQUAL },
    { "ne", compares, { "b" }, 1, OP_UNEQUAL },
    { "<", compares, { "b" }, 1, OP_LESS },
    { "lt", compares, { "b" }, 1, OP_LESS },
    { "lessthan", compares, { "b" }, 1, OP_LESS },
    { "<=", compares, { "b" }, 1, OP_AT_MOST },
    { "le", compares, { "b" }, 1, OP_AT_MOST },
    { ">", compares, { "b" }, 1, OP_GREATER },
    { "gt", compares, { "b" }, 1, OP_GREATER },
    { "greaterthan", compares, { "b" }, 1, OP_GREATER },
    { ">=", compares, { "b" }, 1, OP_AT_LEAST },
    { "ge", compares, { "b" }, 1, OP_AT_LEAST },
    { 0 },
};
