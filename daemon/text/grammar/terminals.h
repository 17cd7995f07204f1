/* terminals.h: builds the parts of a machine that know nothing of schemas: characters as bytes, and white space. */
#pragma once

#include "text/grammar/language.h"
#include "text/grammar/table.h"

enum { NO_LIMIT = INT32_MAX };

struct speller {
    struct graph *machine;
    struct table ranges;   /* to the rule for one character of each */
    struct table branches; /* a state and a byte, to where spell_choice() went from there */
    int32_t space, comma;  /* rules: a little white space or none, and that after a comma */
    int32_t gap;           /* a rule too: such space, but with no indentation */
};

void speller_start(struct speller *speller, struct graph *machine);
void speller_done(struct speller *speller);

/* A rule for the texts of up to `most` characters: in UTF-8, or if `quoted` as JSON strings. */
int32_t spell_language(struct speller *speller, const struct graph *language, int32_t most, bool quoted);

/* As graph_bytes(), but texts that begin at one state share their edges as far as they agree. */
int32_t spell_choice(struct speller *speller, int32_t from, struct str bytes);

int32_t spell_space(struct speller *speller, int32_t from);
