#include "text/tokenizer/fields.h"

#include "text/unicode.h"

int field_of_type(struct json_object *object, const char *key, enum json_type type, struct json_object **ret,
                  struct err *err)
{
    struct json_object *member = json_get(object, key);
    if (!member)
        return err_set(err, ERR_BAD_CHECKPOINT, "\"%s\" is missing", key);
    if (!json_object_is_type(member, type))
        return err_set(err, ERR_BAD_CHECKPOINT, "\"%s\" is of type %s, not %s", key,
                       json_type_to_name(json_object_get_type(member)), json_type_to_name(type));
    *ret = member;
    return 0;
}

int field_text(struct json_object *object, const char *key, const char *fallback, struct str *ret, struct err *err)
{
    struct json_object *member = json_get(object, key);
    if (!member && fallback) {
        *ret = str_of(fallback);
        return 0;
    }
    if (field_of_type(object, key, json_type_string, &member, err) < 0)
        return -1;
    *ret = json_str(member);
    return str_valid_utf8(*ret) == ret->size ? 0 : err_set(err, ERR_BAD_CHECKPOINT, "\"%s\" is not Unicode", key);
}

int field_character(struct json_object *object, const char *key, struct str *ret, struct err *err)
{
    if (field_text(object, key, NULL, ret, err) < 0)
        return -1;
    size_t size = 0;
    if (ret->size > 0)
        unicode_next(*ret, &size);
    return size > 0 && size == ret->size ? 0 : err_set(err, ERR_BAD_CHECKPOINT, "\"%s\" is not one character", key);
}

int field_flag(struct json_object *object, const char *key, bool fallback, bool *ret, struct err *err)
{
    struct json_object *member = json_get(object, key);
    if (member && field_of_type(object, key, json_type_boolean, &member, err) < 0)
        return -1;
    *ret = json_flag(object, key, fallback);
    return 0;
}

int field_count(struct json_object *object, const char *key, size_t *ret, struct err *err)
{
    int64_t count = json_integer(object, key, -1);
    if (count < 0 || count > INT32_MAX)
        return err_set(err, ERR_BAD_CHECKPOINT, "\"%s\" is not a whole number from 0 to %d", key, INT32_MAX);
    *ret = (size_t)count;
    return 0;
}

int field_choice(struct json_object *object, const char *key, const char *fallback, const char *const *names,
                 struct err *err)
{
    struct str name;
    if (field_text(object, key, fallback, &name, err) < 0)
        return -1;
    for (int i = 0; names[i]; i++)
        if (str_is(name, names[i]))
            return i;
    return err_set(err, ERR_UNSUPPORTED, "%s \"%.80s\" is not supported", key, name.at);
}

int stages_add(struct stages *stages, struct json_object *part, const char *list, struct err *err)
{
    if (!part)
        return 0;
    if (strcmp(json_text(part, "type", ""), "Sequence") != 0) {
        if (stages->count == MAX_STAGES)
            return err_set(err, ERR_UNSUPPORTED, "more than %d steps are not supported", MAX_STAGES);
        stages->at[stages->count++] = part;
        return 0;
    }
    struct json_object *members;
    if (field_of_type(part, list, json_type_array, &members, err) < 0)
        return -1;
    for (size_t i = 0; i < json_length(members); i++)
        if (stages_add(stages, json_item(members, i), list, err) < 0)
            return -1;
    return 0;
}

int field_metaspace(struct json_object *stage, struct metaspace *ret, struct err *err)
{
    static const char *const schemes[] = { "always", "first", "never", NULL };
    bool add_prefix_space; /* what older files have in place of a scheme */
    if (field_character(stage, "replacement", &ret->replacement, err) < 0 ||
        field_flag(stage, "split", true, &ret->split, err) < 0 ||
        field_flag(stage, "add_prefix_space", true, &add_prefix_space, err) < 0)
        return -1;
    int scheme = field_choice(stage, "prepend_scheme", add_prefix_space ? "always" : "never", schemes, err);
    if (scheme < 0)
        return -1;
    ret->prepend = scheme;
    return 0;
}
