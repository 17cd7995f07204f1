/* compiler.h: schemas to rules of a machine. A value has one rule for each set of schemas and way of writing it, which
 * is made once, so that references may go in circles. */
#pragma once

#include "text/grammar/one_of.h"
#include "text/grammar/properties.h"
#include "text/grammar/terminals.h"

enum form {
    FORM_JSON,
    FORM_TAGS,       /* an object as <parameter=KEY>VALUE</parameter> for each property */
    FORM_LINED_TAGS, /* the same with a line for each tag */
    FORM_BARE,       /* such a VALUE: JSON, but for a string, which has no quotes */
};

struct value_style {
    enum form form;
    unsigned kinds;   /* that it may have */
    unsigned read_as; /* if it is bare: as tools_kinds() gives */
};

struct compiler {
    struct terminals terminals;
    struct graph *machine;
    struct properties *properties;
    struct document document;
    const struct json_object *function; /* whose arguments these are, or NULL */
    const struct graph *banned;         /* texts that no string may be, since they would be taken for tags. Or NULL */
    struct table values;                /* a manner and schemas, to their rule */
    size_t values_made;
    struct table scalars; /* what is asked of a string or a number, to its rule */
};

void compiler_start(struct compiler *compiler, struct graph *machine, struct properties *properties);
void compiler_done(struct compiler *compiler);

/* The rule for a whole schema, which is borrowed and may be NULL. */
int32_t compile_schema(struct compiler *compiler, struct json_object *schema, struct value_style style);

/* The rest is for the compiler's own files. This gives a rule that may be yet to be made. */
int32_t compile_value(struct compiler *compiler, const struct schemas *schemas, struct value_style style);

/* Each adds ways from a value's rule to FINAL. */
void compile_object(struct compiler *compiler, const struct schemas *schemas, enum form form, int32_t rule);
void compile_array(struct compiler *compiler, const struct schemas *schemas, int32_t rule);
void compile_string(struct compiler *compiler, const struct schemas *schemas, struct value_style style, int32_t rule);
void compile_number(struct compiler *compiler, const struct schemas *schemas, int32_t rule);
void compile_choices(struct compiler *compiler, const struct schemas *schemas, struct value_style style, int32_t rule);

/* The strings that the parts allow, maxLength apart, and that the reply's parser will give back as they are. */
struct graph compile_strings(struct compiler *compiler, const struct schemas *schemas, struct value_style style);

/* Whether a string is among those, is short enough, and is in each enum. */
bool compile_allows(const struct schemas *schemas, const struct graph *strings, struct json_object *string);
