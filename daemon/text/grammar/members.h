/* members.h: the properties that an object is written with, in their order. */
#pragma once

#include "text/grammar/schema.h"
#include "text/grammar/table.h"

enum { MAX_MEMBERS = 2000 };

/* A property that `required` lists may have to keep its place among those. One that an assertion needs does not. */
enum presence { PRESENCE_OPTIONAL, PRESENCE_ASSERTED, PRESENCE_REQUIRED };

struct members {
    struct table names;  /* each with its NUL. An entry's value is an `enum presence` */
    int32_t required;    /* how many are not optional */
    bool open;           /* undeclared properties may come too, with names that match no pattern */
    bool forbids_others; /* such names would be invalid, and are not just left unwritten */
    bool patterned;      /* the object has patternProperties, and undeclared names that match one may come */
};

#define AUTO_MEMBERS __attribute__((cleanup(members_done)))

struct members members_of(const struct schemas *object);
void members_done(struct members *members);

static inline const char *members_name(const struct members *members, size_t index)
{
    return table_key(&members->names, index).at;
}
