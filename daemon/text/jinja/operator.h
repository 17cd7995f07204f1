/* operator.h: Python's arithmetic and comparisons. Integers have 64 bits, and one that would need more is refused. */
#pragma once

#include "text/jinja/value.h"

enum op {
    OP_EQUAL,
    OP_UNEQUAL,
    OP_LESS,
    OP_AT_MOST,
    OP_GREATER,
    OP_AT_LEAST,
    OP_IN,
    OP_NOT_IN,
    OP_ADD,
    OP_SUBTRACT,
    OP_CONCAT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_FLOOR_DIVIDE,
    OP_MODULO,
    OP_POWER,
};

/* As it is written in a template; of `not in`, the first word. */
const char *operator_symbol(enum op op);

struct value operator_apply(struct run *run, enum op op, struct value left, struct value right);

_Noreturn void operator_overflow(struct run *run);
