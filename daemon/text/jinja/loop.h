/* loop.h: the state of a `for`, which templates see as `loop`. */
#pragma once

#include "text/jinja/syntax.h"

struct loop {
    const struct node *node;
    struct scope *scope;  /* the one around the loop */
    struct list untested; /* the items that the loop's `if` has yet to see */
    struct list items;    /* those that it has passed */
    size_t index;
};

struct loop *loop_start(struct run *run, const struct node *node, struct list items);

/* Whether there is an item at that index. An item is tested no sooner than in Jinja, as the body may change the
 * answer. */
bool loop_reaches(struct run *run, struct loop *loop, size_t index);

/* Absent for an unknown name. */
struct value loop_attribute(struct run *run, struct loop *loop, struct str name);
