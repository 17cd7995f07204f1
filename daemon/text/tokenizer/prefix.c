#include "text/tokenizer/prefix.h"

#include "text/tokenizer/fields.h"

enum { MAX_PREFIX = 64 };

static int add_special_token(struct json_object *stage, struct json_object *item, int32_t vocab_size,
                             struct tokens *out, struct err *err)
{
    struct str name;
    struct json_object *ids;
    if (field_text(json_get(item, "SpecialToken"), "id", NULL, &name, err) < 0)
        return err_wrap(err, "single");
    if (field_of_type(json_get(json_get(stage, "special_tokens"), name.at), "ids", json_type_array, &ids, err) < 0)
        return err_wrap(err, "special_tokens");
    for (size_t i = 0; i < json_length(ids); i++) {
        int64_t id = json_as_integer(json_item(ids, i), -1);
        if (id < 0 || id >= vocab_size)
            return err_set(err, ERR_BAD_CHECKPOINT, "special_tokens: an id is not in the vocabulary");
        if (out->count == MAX_PREFIX)
            return err_set(err, ERR_UNSUPPORTED, "more than %d tokens before a text are not supported", MAX_PREFIX);
        tokens_add(out, (int32_t)id);
    }
    return 0;
}

static int load_template(struct json_object *stage, int32_t vocab_size, struct tokens *out, struct err *err)
{
    struct json_object *items;
    if (field_of_type(stage, "single", json_type_array, &items, err) < 0)
        return -1;
    for (size_t i = 0; i < json_length(items); i++) {
        if (json_get(json_item(items, i), "Sequence"))
            return 0;
        if (add_special_token(stage, json_item(items, i), vocab_size, out, err) < 0)
            return -1;
    }
    return err_set(err, ERR_BAD_CHECKPOINT, "\"single\" has no place for the text");
}

int prefix_load(struct json_object *part, int32_t vocab_size, struct tokens *out, struct err *err)
{
    enum { BYTE_LEVEL, TEMPLATE }; /* ByteLevel changes only offsets */
    static const char *const types[] = { "ByteLevel", "TemplateProcessing", NULL };
    struct stages stages = { 0 };
    if (stages_add(&stages, part, "processors", err) < 0)
        return -1;
    for (size_t i = stages.count; i-- > 0;) { /* each wraps what the one before it made */
        int type = field_choice(stages.at[i], "type", NULL, types, err);
        if (type < 0 || (type == TEMPLATE && load_template(stages.at[i], vocab_size, out, err) < 0))
            return -1;
    }
    return 0;
}
