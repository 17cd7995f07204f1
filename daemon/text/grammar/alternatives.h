/* alternatives.h: turns a value's schemas into alternatives that leave nothing to choose. `anyOf` and `oneOf` give one
 * for each branch. `not`, `if`, `contains`, dependencies and the other branches of a `oneOf` give one for each way in
 * which they can be met. Every value of an alternative is valid, but some valid values may be in none. */
#pragma once

#include "text/grammar/schema.h"

/* `kinds` are the types to write, unless the schemas have an enum or a const. */
typedef void alternative_fn(void *arg, const struct schemas *schemas, unsigned kinds);

/* Calls `visit` for each alternative. The schemas are changed meanwhile, and then restored. */
void alternatives_each(struct schemas *schemas, alternative_fn *visit, void *arg);

/* Whether a short search finds an alternative that looks satisfiable, or gives up. */
bool alternatives_exist(struct schemas *schemas);

/* satisfiable.c: False if no value can be written for the schemas, even with their open choices ignored. This only
 * prunes a search, so a wrong answer cannot let an invalid value through. */
bool schemas_look_satisfiable(const struct schemas *schemas);
