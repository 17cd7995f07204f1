/* keywords.h: which keywords of a schema are enforced, which are refused, and the types of their values. */
#pragma once

#include "text/grammar/schema.h"

/* Checks this schema's own keywords, and not its subschemas'. A keyword that asserts nothing is allowed. */
void keywords_check(struct document *document, struct json_object *schema);

/* The JSON types that the schema's keywords apply to. */
unsigned keywords_hint(const struct json_object *schema);

/* Whether the schema is `false`, or `{not: {}}` as zod spells that. */
bool keywords_forbid_all(const struct json_object *schema);

/* Whether the document's draft has the keyword. To its validators any other asserts nothing. */
bool keywords_in_draft(const struct document *document, const char *keyword);

/* Each maps a property to a schema, or to a list of names, that an object with that property must meet. */
extern const char *const DEPENDENCY_KEYWORDS[3];
