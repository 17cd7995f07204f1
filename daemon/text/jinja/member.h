/* member.h: `a.b`, `a[b]` and `a[b:c:d]`. What is not there is undefined, but looking into undefined fails. */
#pragma once

#include "text/jinja/value.h"

/* A method comes before an item of the same name. */
struct value member_attribute(struct run *run, struct value owner, struct str name);

/* An item comes before a method. */
struct value member_item(struct run *run, struct value owner, struct value key);

/* A bound that is left out is none. */
struct value member_slice(struct run *run, struct value owner, struct value start, struct value stop,
                          struct value step);

/* The `attribute` of a filter: an index, or keys and indexes with dots between. If not given, the owner itself. */
struct value member_at_path(struct run *run, struct value owner, struct value path);
