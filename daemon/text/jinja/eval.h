/* eval.h: walks the tree. eval.c has the expressions, and exec.c the statements. */
#pragma once

#include "text/jinja/builtin.h"
#include "text/jinja/syntax.h"

struct value eval(struct run *run, const struct node *node);

/* Writes to the run's output. */
void exec_template(struct run *run, const struct node *body, struct dict variables);

/* These return what was written. */
struct text exec_captured(struct run *run, const struct node *body);
struct text exec_macro(struct run *run, struct value macro, const struct call *call);
