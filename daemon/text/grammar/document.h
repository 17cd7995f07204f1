/* document.h: one whole JSON schema: its draft, its references, its patterns, and errors that name a place in it. */
#pragma once

#include "base/json.h"
#include "text/grammar/language.h"
#include "text/grammar/table.h"

/* A document that names no draft has the keywords of them all. */
enum draft { DRAFT_4, DRAFT_6, DRAFT_7, DRAFT_2019, DRAFT_2020, DRAFT_UNNAMED };

struct document {
    struct json_object *root; /* what `$ref` is resolved against; borrowed */
    enum draft draft;
    struct compile_budget *budget;

    struct table checked;  /* the schemas that keywords_check() has seen */
    struct table patterns; /* numbers each pattern that has been read, as an index of `languages` */
    struct graph *languages;
    size_t language_capacity;

    struct table probes; /* for satisfiable.c: maps schemas to whether a value may meet them */

    /* These bound the recursion of satisfiable.c, choices.c and alternatives.c, which call each other. */
    int probe_depth, constant_depth, search_depth;
};

/* Turns to another root. The caches are kept, so the roots must outlive document_done(). */
void document_open(struct document *document, struct json_object *root);
void document_done(struct document *document);

/* The target of the schema's `$ref`, or NULL. */
struct json_object *schema_resolve(struct document *document, struct json_object *schema);

/* The language of a pattern that the keyword gives. It is valid until the next call. */
const struct graph *schema_pattern(struct document *document, struct json_object *schema, const char *keyword,
                                   struct str pattern);

/* Records a fault that names the keyword and its place. */
void schema_refuse(struct document *document, struct json_object *schema, enum err_code code, const char *keyword,
                   const char *why);

/* Records that valid values were left out for the keyword's sake. That becomes the error if no value is left. */
void schema_note_narrowed(struct document *document, struct json_object *schema, const char *keyword, const char *why);
