/* one_of.h: `oneOf` is enforced as `anyOf` is, once it is proved that what one branch writes fails all the others. */
#pragma once

#include "text/grammar/members.h"

/* The value that a branch is about to write. */
struct candidate {
    unsigned kinds;
    bool known; /* the value is a constant, and is `value` */
    struct json_object *value;

    /* Set for an object. A property that tells it from another branch's is made required. */
    const struct schemas *object;
    struct members *members;
};

/* Refuses each `oneOf` of the schemas in which the candidate might also meet a branch other than the chosen one. */
void one_of_check(const struct schemas *schemas, const struct candidate *candidate);
