/* jinja.h: Jinja2 as transformers sets it up for chat templates: the immutable sandbox, trim_blocks, lstrip_blocks,
 * loop controls, and Python's json.dumps for tojson. A parsed template is immutable, so threads may share one.
 *
 * Messages begin with the template's line. Bad syntax is a bad_checkpoint, a part of Jinja or Python that is left out
 * is unsupported, and a render that raises an exception or passes a limit is an invalid_request. */
#pragma once

#include "base/json.h"

#include <stdatomic.h>
#include <time.h>

/* Templates are untrusted. The largest published ones have 20 kB and nest a dozen deep. */
enum {
    JINJA_MAX_SOURCE = 1000 * 1000,
    JINJA_MAX_NESTING = 100,             /* of blocks and brackets in the source */
    JINJA_MAX_DEPTH = 1000,              /* of blocks, operators, macros and data while rendering */
    JINJA_MAX_STEPS = 100 * 1000 * 1000, /* of some 20 ns: a node of the tree, an item of a list, a few bytes of text */
    JINJA_STEPS_PER_PAIR = 10, /* more, since templates look through a conversation once for each of its messages */
    JINJA_MAX_PAIR_STEPS = 900 * 1000 * 1000, /* the most that pairs add */
    JINJA_PROBE_STEPS = 10 * 1000 * 1000,
    JINJA_MAX_MEMORY = 512 * 1000 * 1000,
    JINJA_MAX_OUTPUT = 64 * 1000 * 1000,
};

struct jinja;

MUST_USE int jinja_parse(struct str source, struct jinja **ret, struct err *err);
void jinja_free(struct jinja *template); /* accepts NULL */
DEFINE_AUTO(jinja, jinja_free);

/* A string for the variables that counts as the template's own text. Every other string and key in them is literal. */
struct json_object *jinja_trusted_string(struct str text);

/* Builds a string of which only some parts count so. Zero it to start. What is added to `text` directly is literal. */
struct jinja_string {
    struct buf text;
    struct trusted_spans *trusted;
};

void jinja_string_add_trusted(struct jinja_string *string, struct str text);
/* Adds a string of the variables, whose trusted parts stay so. Any other value adds nothing. */
void jinja_string_add_value(struct jinja_string *string, struct json_object *value);
/* Frees the builder, and returns the string. */
struct json_object *jinja_string_finish(struct jinja_string *string);

/* Whether a value is a string with a trusted part. */
bool jinja_has_trusted_part(struct json_object *value);

/* `variables` is an object whose strings are valid UTF-8. Fills two empty bufs of one size: a byte of `ret_literal` is
 * non-zero where that of the text came from a literal string. `cancelled`, if given, is watched. */
MUST_USE int jinja_render(const struct jinja *template, struct json_object *variables, time_t now,
                          const atomic_bool *cancelled, struct buf *ret_text, struct buf *ret_literal, struct err *err);

/* As jinja_render(), for a small trial of what a template does. It stops at JINJA_PROBE_STEPS, and only says whether it
 * succeeded. */
MUST_USE bool jinja_probe(const struct jinja *template, struct json_object *variables, struct buf *ret_text);
