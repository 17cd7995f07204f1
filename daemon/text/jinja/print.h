/* print.h: values to text, as Python spells them. What stands for a literal character is literal. */
#pragma once

#include "text/jinja/value.h"

/* str(). A string is returned as it is, safe or not. */
struct text print_str(struct run *run, struct value value);
struct text print_repr(struct run *run, struct value value);

/* The arguments of json.dumps(). */
struct json_style {
    bool ensure_ascii, sort_keys, indented;
    struct text indent, comma, colon;
};

struct text print_json(struct run *run, struct value value, const struct json_style *style);
