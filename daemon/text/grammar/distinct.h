/* distinct.h: tells whether a string repeats an earlier item of its array, for `uniqueItems`. No automaton can remember
 * any string, so this reads the reply's text backwards. */
#pragma once

#include "text/grammar/table.h"

/* Set `own_quote` and zero the rest to start. */
struct distinct {
    struct str own_quote; /* empty, or a delimiter that strings may stand between with no escapes */
    struct buf text;      /* the reply so far, with its special tokens bracketed as in a delimiter */
    struct table earlier; /* the values of the items before the one that begins at `cached_item` */
    size_t cached_item;
};

void distinct_done(struct distinct *distinct);

/* The reply and then `more` must end with an item of an array that has only strings, all quoted alike. Returns whether
 * that item is the first with its value, and adds the work that it took to *steps. */
bool distinct_is_new(struct distinct *distinct, struct str more, size_t *steps);
