/* format.h: Python's two kinds of format string. */
#pragma once

#include "text/jinja/value.h"

/* `pattern % arguments`, which are a tuple or else one value. */
struct text format_percent(struct run *run, struct text pattern, struct value arguments);

/* `pattern.format(...)`, with fields that are empty, a number or a name. */
struct text format_braces(struct run *run, struct text pattern, struct list positional, const struct dict *keywords);
