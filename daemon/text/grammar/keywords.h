/* keywords.h: which keywords of a schema are enforced, which are refused, and the types of their values. */
#pragma once

#include "text/grammar/schema.h"

/* Of this schema alone, not those inside it. Any keyword that asserts nothing is let pass. */
void keywords_check(const struct document *document, struct json_object *schema);

/* The kinds that its keywords are about. */
unsigned keywords_hint(const struct json_object *schema);

/* Whether it is `false`, or `{not: {}}` as zod spells that. */
bool keywords_forbid_all(const struct json_object *schema);
