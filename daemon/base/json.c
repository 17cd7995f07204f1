#include "base/json.h"

#include "base/file.h"

enum { MAX_FILE = 256 << 20, MAX_DEPTH = 64 };

int json_parse(struct str text, struct json_object **ret, struct err *err)
{
    text = str_without_bom(text);
    if (text.size > MAX_FILE)
        return err_set(err, ERR_BAD_CHECKPOINT, "over %s of JSON", size_text(MAX_FILE).text);
    size_t valid = str_valid_utf8(text);
    if (valid < text.size)
        return err_set(err, ERR_BAD_CHECKPOINT, "line %zu is not UTF-8; save it in that encoding",
                       str_line_at(text, valid));

    size_t offset;
    const char *fault = number_parse_json(text.at, text.size, MAX_DEPTH, ret, &offset);
    if (fault)
        return err_set(err, ERR_BAD_CHECKPOINT, "not valid JSON at line %zu: %s", str_line_at(text, offset), fault);
    return 0;
}

int json_load(const char *path, struct json_object **ret, struct err *err)
{
    AUTO_BUF struct buf text = { 0 };
    AUTO(json_object) *value = NULL;
    if (file_read(path, MAX_FILE, &text, err) < 0 || file_refuse_lfs_pointer(buf_str(&text), err) < 0 ||
        json_parse(buf_str(&text), &value, err) < 0)
        return -1;
    if (!json_is_object(value))
        return err_set(err, ERR_BAD_CHECKPOINT, "it does not hold a JSON object");
    *ret = TAKE(value);
    return 0;
}
