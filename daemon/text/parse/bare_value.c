#include "text/parse/bare_value.h"

#include "text/parse/scan.h"
#include "text/parse/tools.h"

/* `last` is the byte that has just come, which is not white space. */
static bool must_be_string(const struct bare_value *value, char last)
{
    if (value->kind == KIND_STRING || (value->allowed & KIND_STRING && !(value->allowed & value->kind)))
        return true;
    if (value->kind == KIND_NUMBER)
        return !strchr("0123456789+-.eE", last);
    return value->kind & (KIND_BOOLEAN | KIND_NULL) && value->text.size - value->first_word_at > strlen("false");
}

static void decide(struct bare_value *value, char last, struct buf *out)
{
    if (!value->kind) {
        value->kind = kind_begun_by(last);
        value->first_word_at = value->text.size - 1;
    }
    if (must_be_string(value, last)) {
        value->state = VALUE_STRING;
        buf_add(out, str_of("\""));
        json_text_escape(buf_str(&value->text), out);
    } else if (value->eager && value->allowed & value->kind & (KIND_ARRAY | KIND_OBJECT) &&
               !(value->allowed & KIND_STRING)) {
        value->state = VALUE_JSON;
    }
}

static void pass_json_on(struct bare_value *value, enum text_end end, struct buf *out)
{
    struct str rest = str_from(buf_str(&value->text), value->json_at);
    if (loose_json_resume(&value->json, &rest, end, out) == READ_INVALID)
        value->state = VALUE_INVALID;
    value->json_at = value->text.size - rest.size;
}

void bare_value_add(struct bare_value *value, char byte, struct buf *out)
{
    if (value->state == VALUE_STRING) {
        json_text_escape((struct str){ &byte, 1 }, out);
        return;
    }
    buf_add(&value->text, (struct str){ &byte, 1 });
    if (value->state == VALUE_HELD && !is_space(byte))
        decide(value, byte, out);
    if (value->state == VALUE_JSON)
        pass_json_on(value, TEXT_GOES_ON, out);
}

bool bare_value_finish(struct bare_value *value, struct buf *out)
{
    if (value->state == VALUE_HELD)
        tools_type_value(value->allowed, buf_str(&value->text), out);
    if (value->state == VALUE_STRING)
        buf_add(out, str_of("\""));
    if (value->state != VALUE_JSON)
        return value->state != VALUE_INVALID;
    pass_json_on(value, TEXT_ENDS, out);
    return value->state == VALUE_JSON && is_blank(str_from(buf_str(&value->text), value->json_at));
}

void bare_value_done(struct bare_value *value)
{
    buf_done(&value->text);
}
