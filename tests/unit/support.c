#include "tests/unit/support.h"

#include "proto/util/mem.h"

struct json_object *fixture_json(const char *name)
{
    AUTO_FREE char *path = xformat("tests/fixtures/%s", name);
    struct json_object *value = NULL;
    struct err err;
    if (json_load(path, &value, &err) < 0)
        fail_msg("%s: %s", path, err.msg);
    return value;
}
