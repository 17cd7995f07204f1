/* sort.h: Python's sorted(). Not qsort(), which is not stable and cannot be left when a comparison fails. */
#pragma once

#include "text/jinja/value.h"

/* `keys` has one for each item. Equal items keep their order, reversed or not. */
struct list sort_by_keys(struct run *run, struct list items, struct list keys, bool reverse);
