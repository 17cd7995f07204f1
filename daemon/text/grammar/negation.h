/* negation.h: how a value can fail a schema, as `not`, `else` and the other branches of a `oneOf` need. The value has
 * one JSON type here. Only what the document's draft asserts counts as failing. */
#pragma once

#include "text/grammar/members.h"

/* How many places after a tuple are offered to the item that must meet `contains`, or fail `items`. */
enum { WITNESS_PLACES = 3 };

/* Whether each value of the schemas is sure to fail `other`. The proof may assert that an object lacks a property that
 * would not have been written anyway. `members` are those of an object, and otherwise NULL. */
bool negation_holds(struct schemas *schemas, const struct members *members, struct json_object *other);

/* Is called with the schemas extended by one way, and restores them. Returns whether any way so far had a value. */
typedef bool way_fn(void *arg);

/* Offers each way to fail `other` that a grammar can express, the most natural first. */
void negation_each_way(struct schemas *schemas, const struct members *members, struct json_object *other,
                       way_fn *on_way, void *arg);
