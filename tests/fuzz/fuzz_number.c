/* Any bytes as JSON, and as one number. What is read and written out again must keep its digits. */
#include "base/json.h"
#include "proto/util/mem.h"

#include <assert.h>
#include <math.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_as_number(const char *text)
{
    struct decimal given, written;
    if (!decimal_parse(text, &given))
        return;
    AUTO_FREE char *list = xformat("[%s]", text);
    AUTO(json_object) *value = NULL;
    assert(!number_parse_json(list, strlen(list), 4, &value, &(size_t){ 0 }));
    assert(decimal_parse(json_object_to_json_string(json_item(value, 0)), &written));
    assert(decimal_compare(&given, &written) == 0);
    assert(number_digits(json_item(value, 0)) || isfinite(json_object_get_double(json_item(value, 0))));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(json_object) *value = NULL;
    size_t offset;
    if (number_parse_json((const char *)data, size, 8, &value, &offset))
        assert(offset <= size);
    AUTO_FREE char *text = xstrndup(size ? (const char *)data : "", size);
    read_as_number(text);
    return 0;
}
