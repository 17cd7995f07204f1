/* terminals.h: builds the parts of a machine that know nothing of schemas: characters as bytes, and white space. */
#pragma once

#include "text/grammar/language.h"
#include "text/grammar/table.h"

enum { NO_LIMIT = INT32_MAX };

struct terminals {
    struct graph *machine;
    struct table ranges;   /* maps a range of characters to the rule for one of them */
    struct table branches; /* maps a state and a byte to where terminals_choice() went from there */
    int32_t space, comma;  /* rules: a little white space or none, and that after a comma */
    int32_t gap;           /* a rule for white space without indentation */
};

void terminals_start(struct terminals *terminals, struct graph *machine);
void terminals_done(struct terminals *terminals);

/* A rule for the texts of up to `max` characters: in UTF-8, or if `quoted` as JSON strings. */
int32_t terminals_language(struct terminals *terminals, const struct graph *language, int32_t max, bool quoted);

/* As graph_bytes(), but texts that begin at one state share their edges as far as they agree. */
int32_t terminals_choice(struct terminals *terminals, int32_t from, struct str bytes);

int32_t terminals_space(struct terminals *terminals, int32_t from);
