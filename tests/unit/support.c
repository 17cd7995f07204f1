#include "tests/unit/support.h"

#include "base/mem.h"

uint64_t random_next(uint64_t *seed)
{
    uint64_t z = *seed += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

size_t random_below(uint64_t *seed, size_t limit)
{
    return random_next(seed) % limit;
}

struct json_object *fixture_json(const char *name)
{
    AUTO_FREE char *path = xformat("tests/fixtures/%s", name);
    struct json_object *value = NULL;
    struct err err;
    if (json_load(path, &value, &err) < 0)
        fail_msg("%s: %s", path, err.msg);
    return value;
}
