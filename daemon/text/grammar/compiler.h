/* compiler.h: compiles JSON schemas to the rules of a machine. Each set of schemas gets one rule for each style of
 * writing it. That rule is made only once, so references may be recursive. */
#pragma once

#include "text/grammar/alternatives.h"
#include "text/grammar/notation.h"
#include "text/grammar/properties.h"
#include "text/grammar/terminals.h"

enum form {
    FORM_JSON,
    FORM_TAGS,       /* an object as the pairs of the tool format: tags or keywords */
    FORM_LINED_TAGS, /* tags, each on a line of its own */
    FORM_BARE,       /* a VALUE between tags: JSON, except that a string has no quotes */
};

struct value_style {
    enum form form;
    unsigned kinds;   /* the JSON types that the value may have */
    unsigned read_as; /* for FORM_BARE, the types that the reply parser will try: see tools_kinds() */
};

struct compiler {
    struct terminals terminals;
    struct graph *machine;
    struct properties *properties;
    struct document document;
    const struct json_object *function; /* the tool whose arguments are being compiled, or NULL */
    struct notation notation;           /* of its call */
    const struct graph *banned;         /* NULL, or texts that no string may be, since they would be taken for tags */
    struct table values;                /* maps a style and schemas to their rule */
    size_t values_made;
    struct table scalars; /* maps the constraints on a string or a number to its rule */
};

void compiler_start(struct compiler *compiler, struct graph *machine, struct properties *properties);
void compiler_done(struct compiler *compiler);

/* From now on, values are the arguments of calls in this format. */
void compiler_use_format(struct compiler *compiler, const struct tool_format *format);

/* The rule for a whole schema, which is borrowed and may be NULL. */
int32_t compile_schema(struct compiler *compiler, struct json_object *schema, struct value_style style);

/* The rest is for the compiler's own files. This returns a value's rule, which may be filled in later. */
int32_t compile_value(struct compiler *compiler, const struct schemas *schemas, struct value_style style);

/* Each of these adds paths from a value's rule to FINAL. */
void compile_object(struct compiler *compiler, const struct schemas *schemas, enum form form, int32_t rule);
void compile_array(struct compiler *compiler, const struct schemas *schemas, int32_t rule);
void compile_string(struct compiler *compiler, const struct schemas *schemas, struct value_style style, int32_t rule);
void compile_number(struct compiler *compiler, const struct schemas *schemas, int32_t rule);
void compile_choices(struct compiler *compiler, const struct schemas *schemas, struct value_style style, int32_t rule);

/* As those, for the rule of a string. It is put between the notation's own quotes, if that has any. */
void compile_quoted(struct compiler *compiler, int32_t string, int32_t rule);

/* Adds the spellings of one value, and returns their end. That is never reached if JSON cannot spell the value. */
int32_t compile_literal(struct compiler *compiler, int32_t from, struct json_object *value);

/* The strings that the schemas allow, ignoring maxLength, and that the reply parser will give back unchanged. */
struct graph compile_strings(struct compiler *compiler, const struct schemas *schemas, struct value_style style);

/* The values of the schemas' enum or const that may be written. The caller frees `at`. */
struct values compile_values(struct compiler *compiler, const struct schemas *schemas, struct value_style style);
