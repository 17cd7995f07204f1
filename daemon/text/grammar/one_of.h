/* one_of.h: `oneOf` is enforced as `anyOf` is, once it is proved that what one branch writes fails all the others. */
#pragma once

#include "text/grammar/members.h"

/* What is about to be written. */
struct candidate {
    unsigned kinds;
    bool known; /* it is `value` */
    struct json_object *value;

    /* Of an object, or NULL. A property that tells it from a rival is made required. */
    const struct schemas *object;
    struct members *members;
};

/* Refuses each `oneOf` of the parts that has a branch, besides the chosen one, which the claim might meet. */
void one_of_check(const struct schemas *schemas, const struct candidate *candidate);
