/* machine.h: what a grammar is, for the files that build it and run it. */
#pragma once

#include "text/grammar/grammar.h"
#include "text/grammar/graph.h"
#include "text/grammar/properties.h"

struct grammar {
    struct graph machine;  /* sealed by nesting. A reply runs the rule at START */
    int32_t answer;        /* a rule for those replies that do not open their reasoning themselves */
    bool plain_text;       /* white space at the start is part of the answer */
    struct tokens markers; /* the special tokens that the grammar consumes */
    struct properties properties;
    bool has_distinct;              /* the machine has an EDGE_IF_DISTINCT */
    char own_quote[DELIMITER_SIZE]; /* the STRING_QUOTE of its calls */
    size_t bytes;
};
