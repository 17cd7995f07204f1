#include "text/jinja/import.h"

#include "proto/util/mem.h"

#include <inttypes.h>
#include <stdio.h>

enum { TREE_BYTES_PER_BYTE = 256 }; /* what json-c takes at worst, for a list of empty objects */

/* A string's user data. The spans are in order. */
struct trusted_spans {
    struct trusted_span {
        size_t begin, end;
    } * at;
    size_t count, capacity;
};

static void free_spans(UNUSED struct json_object *owner, void *data)
{
    struct trusted_spans *spans = data;
    free(spans->at);
    free(spans);
}

static const struct trusted_spans *spans_of(struct json_object *value)
{
    return json_is_string(value) ? json_object_get_userdata(value) : NULL;
}

/* The span counts from the end of the text so far. */
static void add_span(struct jinja_string *string, struct trusted_span span)
{
    struct trusted_spans *spans = string->trusted = string->trusted ?: xcalloc(1, sizeof *spans);
    GROW(spans->at, spans->capacity, spans->count + 1);
    spans->at[spans->count++] = (struct trusted_span){ string->text.size + span.begin, string->text.size + span.end };
}

void jinja_string_add_trusted(struct jinja_string *string, struct str text)
{
    add_span(string, (struct trusted_span){ 0, text.size });
    buf_add(&string->text, text);
}

void jinja_string_add_value(struct jinja_string *string, struct json_object *value)
{
    const struct trusted_spans *spans = spans_of(value);
    for (size_t i = 0; spans && i < spans->count; i++)
        add_span(string, spans->at[i]);
    buf_add(&string->text, json_str(value));
}

struct json_object *jinja_string_finish(struct jinja_string *string)
{
    struct json_object *value = json_from_str(buf_str(&string->text));
    if (string->trusted)
        json_object_set_userdata(value, TAKE(string->trusted), free_spans);
    buf_done(&string->text);
    return value;
}

struct json_object *jinja_trusted_string(struct str text)
{
    struct jinja_string string = { 0 };
    jinja_string_add_trusted(&string, text);
    return jinja_string_finish(&string);
}

bool jinja_has_trusted_part(struct json_object *value)
{
    return spans_of(value) != NULL;
}

static struct text import_string(struct run *run, struct json_object *json, bool literal)
{
    const struct trusted_spans *spans = spans_of(json);
    struct text text = text_borrow(json_str(json), literal), trusted = text_borrow(json_str(json), false), out = { 0 };
    if (!spans)
        return text;
    if (spans->at[0].end - spans->at[0].begin == text.size)
        return trusted;
    size_t done = 0;
    for (const struct trusted_span *span = spans->at; span < spans->at + spans->count; done = span++->end) {
        text_add(run, &out, text_slice(text, done, span->begin));
        text_add(run, &out, text_slice(trusted, span->begin, span->end));
    }
    text_add(run, &out, text_slice(text, done, text.size));
    return out;
}

/* Schemas give 2^64 - 1 as a maximum. A float will do for it, so long as it prints as it was written. */
static struct value import_integer(struct run *run, struct json_object *json)
{
    uint64_t magnitude = json_object_get_uint64(json);
    if (magnitude <= INT64_MAX)
        return value_int(json_object_get_int64(json));
    size_t size = sizeof "18446744073709551615";
    char *digits = run_alloc(run, size, 1);
    snprintf(digits, size, "%" PRIu64, magnitude);
    return (struct value){ VALUE_FLOAT, .real = (double)magnitude, .digits = digits };
}

static struct value import_array(struct run *run, struct json_object *json, bool literal)
{
    struct list list = list_new(run, json_length(json));
    for (size_t i = 0; i < json_length(json); i++)
        list_add(run, &list, import_json(run, json_item(json, i), literal));
    return value_list(VALUE_LIST, list);
}

static struct value import_object(struct run *run, struct json_object *json, bool literal)
{
    size_t count = (size_t)json_object_object_length(json);
    struct dict dict = { list_new(run, count), list_new(run, count), .imported = true };
    json_object_object_foreach (json, key, member) {
        list_add(run, &dict.keys, value_string(text_borrow(str_of(key), literal)));
        list_add(run, &dict.values, import_json(run, member, literal));
    }
    return value_dict(run, VALUE_DICT, dict);
}

struct value import_json(struct run *run, struct json_object *json, bool literal)
{
    struct value value = value_none();
    run_enter(run);
    switch (json_object_get_type(json)) {
    case json_type_null:
        break;
    case json_type_boolean:
        value = value_bool(json_object_get_boolean(json));
        break;
    case json_type_int:
        value = import_integer(run, json);
        break;
    case json_type_double:
        value = (struct value){ VALUE_FLOAT, .real = json_object_get_double(json), .digits = number_digits(json) };
        break;
    case json_type_string:
        value = value_string(import_string(run, json, literal));
        break;
    case json_type_array:
        value = import_array(run, json, literal);
        break;
    case json_type_object:
        value = import_object(run, json, literal);
        break;
    }
    run_leave(run);
    return value;
}

struct value import_json_text(struct run *run, struct text text)
{
    run_reserve(run, text.size + 1, TREE_BYTES_PER_BYTE);
    struct json_object *json;
    struct err err;
    if (json_parse(text_str(text), &json, &err) < 0)
        run_fail(run, "from_json: %s", err.msg);
    if (!run->parsed)
        run->parsed = json_object_new_array();
    json_object_array_add(run->parsed, json);
    return import_json(run, json, text_has_literal(run, text));
}
