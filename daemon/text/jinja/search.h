/* search.h: a fast path for a loop that only asks whether any item passes a test:
 *
 *     {% for item in items %}{% if TEST %}{% set space.name = CONSTANT %}{% endif %}{% endfor %}
 *
 * gpt-oss's template runs one over the rest of the conversation for each tool call. Here the loop ends at the first
 * item that passes, and an item that has failed is not tested again. */
#pragma once

#include "text/jinja/syntax.h"

/* Runs a NODE_FOR over its items if it has that form, and TEST reads nothing but the item. Returns whether it did. */
bool search_run(struct run *run, const struct node *loop, struct list items);
