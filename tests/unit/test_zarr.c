#include "tests/unit/support.h"

#include "base/derived_dir.h"
#include "base/file.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/zarr/reader.h"
#include "kernels/matrix.h"

#include <math.h>
#include <sys/mman.h>

#define ARRAYS "tests/fixtures/zarr/arrays"

static const char *const NAMES[] = {
    "exact.experts.weight", "exact.f16.weight",  "exact.f32.weight",   "almost.fine.weight", "almost.coarse.weight",
    "almost.small.weight",  "almost.nan.weight", "plain.experts.bias", "plain.raw.weight",   "plain.level22.weight",
    "plain.conv1d.weight",  "plain.norm.weight", "plain.gain",
};

static struct checkpoint *open_folder(const char *path)
{
    AUTO(fileset) *files = fileset_of_folder(path);
    struct checkpoint *checkpoint = NULL;
    struct err err;
    assert_ok(checkpoint_open(files, &checkpoint, &err), err);
    return checkpoint;
}

static void *data_of(const struct tensor *tensor)
{
    void *data = xcalloc(tensor->size, 1);
    struct err err;
    assert_ok(file_read_at(tensor->fd, data, tensor->size, tensor->offset, &err), err);
    return data;
}

static void assert_shape(const struct tensor *got, const struct tensor *wanted, const char *dtype, int shrink)
{
    assert_non_null(got);
    assert_string_equal(got->dtype, dtype);
    assert_int_equal(got->rank, wanted->rank);
    for (int i = 0; i < wanted->rank; i++)
        assert_int_equal(got->shape[i] * (i + 1 == wanted->rank ? shrink : 1), wanted->shape[i]);
}

static uint32_t bits_at(const struct tensor *tensor, const void *data, size_t at)
{
    if (strcmp(tensor->dtype, "F32") == 0)
        return ((const uint32_t *)data)[at];
    if (strcmp(tensor->dtype, "BF16") == 0)
        return (uint32_t)((const uint16_t *)data)[at] << 16;
    float value = f16_to_float(((const uint16_t *)data)[at]);
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static void assert_mxfp4(const struct tensor *weight, const struct tensor *scales, const struct tensor *wanted)
{
    static const float E2M1[] = { 0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6 };
    assert_shape(weight, wanted, "U32", 8);
    assert_shape(scales, wanted, "U8", 32);
    AUTO_FREE uint8_t *codes = data_of(weight);
    AUTO_FREE uint8_t *exponents = data_of(scales);
    AUTO_FREE void *values = data_of(wanted);
    for (size_t i = 0; i < 2 * weight->size; i++) {
        float value = ldexpf(E2M1[codes[i / 2] >> i % 2 * 4 & 15], exponents[i / 32] - 127);
        assert_memory_equal(&value, &(uint32_t){ bits_at(wanted, values, i) }, sizeof value);
    }
}

TEST(arrays_are_listed_as_transformers_would_have_them)
{
    AUTO(checkpoint) *zarr = open_folder(ARRAYS);
    AUTO(checkpoint) *expected = open_folder("tests/fixtures/zarr/expected");
    assert_true(checkpoint_needs_unpacking(zarr));
    for (size_t i = 0; i < COUNT(NAMES); i++) {
        const struct tensor *wanted = checkpoint_find(expected, NAMES[i]);
        assert_shape(checkpoint_find(zarr, NAMES[i]), wanted, wanted->dtype, 1);
    }
    assert_non_null(strstr(checkpoint_find(zarr, "steps")->dtype, "<i4"));
}

static void check_unpacked(const struct checkpoint *unpacked)
{
    AUTO(checkpoint) *expected = open_folder("tests/fixtures/zarr/expected");
    for (size_t i = 0; i < COUNT(NAMES); i++) {
        const struct tensor *got = checkpoint_find(unpacked, NAMES[i]), *wanted = checkpoint_find(expected, NAMES[i]);
        if (starts_with(NAMES[i], "exact.")) {
            AUTO_FREE char *scales = xformat("%.*sscales", (int)(strlen(NAMES[i]) - strlen("weight")), NAMES[i]);
            assert_mxfp4(got, checkpoint_find(unpacked, scales), wanted);
            continue;
        }
        assert_shape(got, wanted, wanted->dtype, 1);
        AUTO_FREE void *data = data_of(got);
        AUTO_FREE void *wanted_data = data_of(wanted);
        assert_memory_equal(data, wanted_data, wanted->size);
    }
}

TEST(unpacking_keeps_every_bit_whatever_the_window)
{
    static const size_t WINDOWS[] = { 1, 20, 700, 4100, 9000, UNPACK_WINDOW };
    for (size_t i = 0; i < COUNT(WINDOWS); i++) {
        char derived_dir[] = "/tmp/moe-derived-XXXXXX";
        AUTO(fileset) *files = fileset_of_folder(ARRAYS);
        AUTO(checkpoint) *unpacked = NULL;
        struct unpacking unpacking = { 1 + (int)i, WINDOWS[i] };
        struct err err;
        fileset_set_derived_dir(files, mkdtemp(derived_dir));
        int status = checkpoint_unpack(files, &unpacking, &unpacked, &err);
        derived_dir_delete(derived_dir);
        assert_ok(status, err);
        assert_true(unpacking.total > 0 && unpacking.done == unpacking.total);
        check_unpacked(unpacked);
    }
}

/* One array of one chunk, with a byte of one of its three files changed, or that file cut short. */
TEST(a_spoilt_file_is_refused_by_name_or_else_read_within_bounds)
{
    static const char *const FILES[] = { "model_structure.json", "a/kernel/.zarray", "a/kernel/0.0" };
    static const char *const SOURCES[] = { NULL, ARRAYS "/model/exact/f16/kernel/.zarray",
                                           ARRAYS "/model/exact/f16/kernel/0.0" };
    uint64_t seed = 1;
    int refused = 0, rounds = 1500;
    for (int round = 0; round < rounds; round++) {
        AUTO(fileset) *files = fileset_new();
        int fds[COUNT(FILES)];
        struct err err;
        for (size_t i = 0; i < COUNT(FILES); i++) {
            AUTO_BUF struct buf bytes = { 0 };
            if (SOURCES[i])
                assert_ok(file_read(SOURCES[i], 1 << 20, &bytes, &err), err);
            else
                buf_add(&bytes, str_of("{\"array_relpaths\":[\"a/kernel\"]}"));
            size_t at = random_below(&seed, bytes.size);
            if (round % COUNT(FILES) == i && round % 2)
                bytes.size = at;
            else if (round % COUNT(FILES) == i)
                bytes.at[at] = (char)('0' + random_below(&seed, 12));
            fds[i] = memfd_create("zarr", 0);
            assert_ok(file_write_at(fds[i], buf_str(&bytes), 0, &err), err);
            AUTO_FREE char *path = xformat("/proc/self/fd/%d", fds[i]);
            fileset_add(files, FILES[i], path);
        }

        AUTO(zarr) *zarr = NULL;
        int status = zarr_open(files, &zarr, &err);
        if (status == 0 && zarr->arrays->cells) {
            struct box whole = { 0 };
            memcpy(whole.size, zarr->arrays->shape, sizeof whole.size);
            atomic_bool cancelled = false;
            AUTO(zarr_reader) *reader = zarr_reader_new(zarr->arrays, files, &cancelled);
            AUTO_FREE void *values = xcalloc(zarr->arrays->tensor.size, 1);
            status = zarr_read(reader, &whole, values, &err);
        }
        assert_true(status < 0 ? strstr(err.msg, "tensor ") || strstr(err.msg, FILES[0]) : round % 2 == 0);
        refused += status < 0;
        for (size_t i = 0; i < COUNT(FILES); i++)
            close(fds[i]);
    }
    assert_in_range(refused, rounds / 2 + 1, rounds - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arrays_are_listed_as_transformers_would_have_them),
        cmocka_unit_test(unpacking_keeps_every_bit_whatever_the_window),
        cmocka_unit_test(a_spoilt_file_is_refused_by_name_or_else_read_within_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
