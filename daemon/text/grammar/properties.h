/* properties.h: which of an object's declared properties may come next. States cannot remember which have been written,
 * since that would take one for each subset. So a thread of the matcher carries the set, and edges ask about it.
 * The listed values of an array with uniqueItems are tracked in the same way. */
#pragma once

#include "text/grammar/graph.h"

/* An object's properties are neighbours in the grammar's list, sorted by their spellings. Those that begin alike are
 * therefore a range, which one edge can name. */
struct property {
    int32_t bit;      /* its index in a set, which is its place in the schema */
    int32_t previous; /* the bit of a property that must come before it, or -1 */
    int32_t state;    /* the state that follows its name */
    bool required;
    int32_t room; /* UNCOUNTED, or it counts as a call does, and may come only while the count is below this */
};

struct properties {
    struct property *at;
    size_t count, capacity;
};

/* A set is a bitmap with no zero bytes at its end. */
static inline bool properties_has(struct str set, int32_t bit)
{
    return (size_t)bit / 8 < set.size && set.at[bit / 8] >> bit % 8 & 1;
}

static inline bool property_may_follow(const struct property *property, struct str set, int32_t count)
{
    return !properties_has(set, property->bit) && (property->previous < 0 || properties_has(set, property->previous)) &&
           (property->room == UNCOUNTED || count < property->room);
}
