#include "tests/unit/media.h"

#include "base/file.h"

#include <math.h>
#include <stdio.h>
#include <sys/mman.h>

struct buf media_file(const char *name)
{
    AUTO_FREE char *path = xformat("tests/fixtures/media/%s", name);
    struct buf file = { 0 };
    struct err err;
    assert_ok(file_read(path, 1 << 20, &file, &err), err);
    return file;
}

struct json_object *media_expected(const char *part)
{
    AUTO(json_object) *all = fixture_json("media/expected.json");
    assert_non_null(json_get(all, part));
    return json_object_get(json_get(all, part));
}

void assert_close(const char *name, const float *got, size_t stride, struct json_object *wanted, double slack)
{
    assert_true(json_length(wanted) > 0);
    for (size_t i = 0; i < json_length(wanted); i++) {
        double value = json_object_get_double(json_item(wanted, i));
        if (!(fabs(got[i * stride] - value) <= slack))
            fail_msg("%s[%zu]: got %f, want %f", name, i * stride, got[i * stride], value);
    }
}

struct str media_spoil(struct str file, uint64_t *seed)
{
    size_t size = random_below(seed, 4) ? file.size : 1 + random_below(seed, file.size);
    char *copy = memcpy(xcalloc(size, 1), file.at, size);
    for (size_t changes = 1 + random_below(seed, 3); changes > 0; changes--)
        copy[random_below(seed, size)] = (char)random_next(seed);
    return (struct str){ copy, size };
}

void assert_silent(void (*work)(void))
{
    AUTO_CLOSE int heard = memfd_create("heard", 0);
    AUTO_CLOSE int out = dup(STDOUT_FILENO);
    AUTO_CLOSE int errors = dup(STDERR_FILENO);
    fflush(NULL);
    dup2(heard, STDOUT_FILENO);
    dup2(heard, STDERR_FILENO);
    work();
    fflush(NULL);
    dup2(out, STDOUT_FILENO);
    dup2(errors, STDERR_FILENO);
    char text[200] = { 0 };
    if (pread(heard, text, sizeof text - 1, 0) != 0)
        fail_msg("it wrote: %s", text);
}
