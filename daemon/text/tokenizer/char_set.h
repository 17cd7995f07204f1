/* char_set.h: sets of code points, and those that a pattern can name. */
#pragma once

#include "proto/util/str.h"
#include "text/unicode_tables.h"

/* An inversion list: the set holds bounds[0] up to bounds[1], bounds[2] up to bounds[3], and so on. Zero it to start.
 */
struct char_set {
    int32_t *bounds;
    size_t count, capacity;
};

#define AUTO_CHAR_SET __attribute__((cleanup(char_set_done)))

void char_set_done(struct char_set *set); /* leaves it empty */

bool char_set_has(const struct char_set *set, int32_t point);

void char_set_add_range(struct char_set *set, int32_t first, int32_t last);
void char_set_add(struct char_set *set, const struct char_set *other);
void char_set_intersect(struct char_set *set, const struct char_set *other);
void char_set_invert(struct char_set *set);

/* Adds the characters that have one of the flags of unicode_classes. */
void char_set_add_class(struct char_set *set, enum unicode_class flag);

/* Adds a general category, a script or Any, whose name may have any case and underscores. Returns false for any other
 * name. */
MUST_USE bool char_set_add_property(struct char_set *set, struct str name);

/* Adds every character that matches one of the set's when case is ignored. */
void char_set_add_other_cases(struct char_set *set);
