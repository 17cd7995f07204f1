#include "text/grammar/document.h"

#include <ctype.h>

void document_open(struct document *document, struct json_object *root)
{
    static const struct {
        const char *name;
        enum draft draft;
    } drafts[] = { { "/draft-03/", DRAFT_4 }, { "/draft-04/", DRAFT_4 },         { "/draft-06/", DRAFT_6 },
                   { "/draft-07/", DRAFT_7 }, { "/draft/2019-09/", DRAFT_2019 }, { "/draft/2020-12/", DRAFT_2020 } };
    document->root = root;
    document->draft = DRAFT_UNNAMED;
    for (size_t i = 0; i < COUNT(drafts); i++)
        if (strstr(json_text(root, "$schema", ""), drafts[i].name))
            document->draft = drafts[i].draft;
}

void document_done(struct document *document)
{
    for (size_t i = 0; i < document->patterns.count; i++)
        graph_done(&document->languages[i]);
    free(document->languages);
    table_done(&document->patterns);
    table_done(&document->checked);
    table_done(&document->probes);
}

/* Appends the path from `value` to `wanted`, if it is in there. */
static bool find_path(struct json_object *value, const struct json_object *wanted, struct buf *path)
{
    size_t size = path->size;
    for (size_t i = 0; i < json_length(value) && value != wanted; i++, path->size = size) {
        buf_format(path, "/%zu", i);
        if (find_path(json_item(value, i), wanted, path))
            return true;
    }
    if (value == wanted || !json_is_object(value))
        return value == wanted;
    json_object_object_foreach (value, name, member) {
        buf_format(path, "/%.*s", (int)str_valid_utf8((struct str){ name, strnlen(name, 60) }), name);
        if (find_path(member, wanted, path))
            return true;
        path->size = size;
    }
    return false;
}

/* Puts the keyword and its place before the fault. */
static void locate(struct document *document, struct json_object *schema, const char *keyword, struct err *fault)
{
    AUTO_BUF struct buf path = { 0 };
    find_path(document->root, schema, &path);
    struct str shown = { buf_str(&path).at, MIN(path.size, 400) };
    err_prefix(fault, "\"%s\" at #%.*s", keyword, (int)str_valid_utf8(shown), shown.at);
}

void schema_refuse(struct document *document, struct json_object *schema, enum err_code code, const char *keyword,
                   const char *why)
{
    if (document->budget->fault.code)
        return;
    err_write(&document->budget->fault, code, "it %s", why);
    locate(document, schema, keyword, &document->budget->fault);
}

/* A reference is a URI's fragment, so it may have bytes such as %20. */
struct json_object *schema_resolve(struct document *document, struct json_object *schema)
{
    const char *reference = json_text(schema, "$ref", NULL);
    if (!reference)
        return NULL;
    if (strcmp(reference, "#") != 0 && !starts_with(reference, "#/")) {
        schema_refuse(document, schema, ERR_UNSUPPORTED, "$ref",
                      "must point into this schema, as \"#/$defs/NAME\" does");
        return NULL;
    }
    AUTO_BUF struct buf pointer = { 0 };
    for (const char *at = reference + 1; *at; at++) {
        char byte = *at;
        if (byte == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2])) {
            byte = (char)strtol((char[]){ at[1], at[2], 0 }, NULL, 16);
            at += 2;
        }
        buf_add(&pointer, (struct str){ &byte, 1 });
    }
    struct json_object *target = NULL;
    if (json_pointer_get(document->root, buf_str(&pointer).at, &target) != 0 || !target)
        schema_refuse(document, schema, ERR_INVALID_REQUEST, "$ref", "points to nothing");
    return target;
}

void schema_note_narrowed(struct document *document, struct json_object *schema, const char *keyword, const char *why)
{
    if (document->budget->narrowed.code)
        return;
    err_write(&document->budget->narrowed, ERR_UNSUPPORTED, "it %s", why);
    locate(document, schema, keyword, &document->budget->narrowed);
}

const struct graph *schema_pattern(struct document *document, struct json_object *schema, const char *keyword,
                                   struct str pattern)
{
    size_t known = document->patterns.count;
    bool sound = budget_spend(document->budget, 2 + pattern.size / 8);
    int32_t number = table_add(&document->patterns, pattern.at, pattern.size);
    if (document->patterns.count > known) {
        GROW(document->languages, document->language_capacity, known + 1);
        document->languages[number] = pattern_language(document->budget, pattern);
        if (sound && document->budget->fault.code)
            locate(document, schema, keyword, &document->budget->fault);
    }
    return &document->languages[number];
}
