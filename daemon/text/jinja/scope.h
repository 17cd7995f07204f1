/* scope.h: variables. The template has a scope, and so has each iteration of a loop, macro call and captured block. */
#pragma once

#include "text/jinja/syntax.h"

struct scope {
    struct dict variables;
    struct scope *outer;    /* where a name is sought next */
    struct scope *previous; /* the one to return to, or else the next spare one */
    bool kept;
};

void scope_open(struct run *run, struct scope *outer);
void scope_close(struct run *run);

/* The current scope, which now stays valid after it closes. */
struct scope *scope_keep(struct run *run);

struct value scope_get(struct run *run, struct str name);
void scope_set(struct run *run, struct str name, struct value value);

/* To a name, to a member of a namespace, or to a tuple of those. */
void scope_assign(struct run *run, const struct node *target, struct value value);
