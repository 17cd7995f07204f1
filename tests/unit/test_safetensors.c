#include "tests/unit/support.h"

#include "checkpoint/safetensors.h"

#include <endian.h>
#include <sys/mman.h>

struct listing {
    struct arena arena;
    struct tensor *tensors;
    size_t count;
    uint64_t file_size;
    struct err err;
};

static int list(struct str header, size_t data_size, struct listing *ret)
{
    AUTO_CLOSE int fd = memfd_create("safetensors", 0);
    uint64_t size = htole64(header.size);
    *ret = (struct listing){ .file_size = 8 + header.size + data_size };
    assert_int_equal(write(fd, &size, 8) + write(fd, header.at, header.size), 8 + header.size);
    assert_int_equal(ftruncate(fd, (off_t)ret->file_size), 0);
    return safetensors_list(fd, ret->file_size, &ret->arena, &ret->tensors, &ret->count, &ret->err);
}

#define TENSOR(name, dtype, shape, offsets) \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

static const char good[] = "{\"__metadata__\":null," TENSOR("b", "BF16", "2,3", "4,16") "," TENSOR(
    "empty", "U8", "0,9", "4,4") "," TENSOR("scalar", "F32", "", "0,4") "}  ";

TEST(odd_but_legal_headers_are_read)
{
    struct listing listing;
    assert_ok(list(str_of(good), 16, &listing), listing.err);
    assert_int_equal(listing.count, 3);
    assert_string_equal(listing.tensors[2].name, "b");
    assert_int_equal(listing.tensors[2].offset, 8 + strlen(good) + 4);
    assert_int_equal(listing.tensors[2].shape[1], 3);
    arena_done(&listing.arena);
}

TEST(lies_are_named)
{
    static const struct {
        const char *header, *named;
        size_t data_size;
    } lies[] = {
        { good, "has 15 bytes of data", 15 },
        { good, "has 17 bytes of data", 17 },
        { "[]", "not a JSON object", 0 },
        { "{" TENSOR("a", "F32", "2", "0,4") "}", "tensor a: its data_offsets", 4 },
        { "{" TENSOR("a", "F32", "1", "4,0") "}", "data_offsets", 4 },
        { "{" TENSOR("a", "F4", "3", "0,1") "}", "data_offsets", 1 },
        { "{" TENSOR("a", "F32", "-1", "0,4") "}", "impossible", 4 },
        { "{" TENSOR("a", "U8", "4294967296,4294967296", "0,0") "}", "impossible", 0 },
        { "{" TENSOR("a", "F33", "1", "0,4") "}", "F33", 4 },
        { "{" TENSOR("a", "U8", "1,1,1,1,1,1,1,1,1", "0,1") "}", "up to 8", 1 },
        { "{" TENSOR("a", "U8", "4", "0,4") "," TENSOR("b", "U8", "4", "2,6") "}", "tensor b does not start", 6 },
        { "{" TENSOR("a", "U8", "4", "0,4") "," TENSOR("a", "U8", "4", "4,8") "}", "tensor a does not start", 8 },
    };
    for (size_t i = 0; i < COUNT(lies); i++) {
        struct listing listing;
        assert_int_equal(list(str_of(lies[i].header), lies[i].data_size, &listing), -1);
        assert_int_equal(listing.err.code, ERR_BAD_CHECKPOINT);
        if (!strstr(listing.err.msg, lies[i].named))
            fail_msg("\"%s\" lacks \"%s\"", listing.err.msg, lies[i].named);
        arena_done(&listing.arena);
    }
}

TEST(whatever_is_accepted_lies_inside_the_file)
{
    static const char alphabet[] = "0123456789,-[]{}\":e";
    uint64_t seed = 1;
    int accepted = 0;
    for (int round = 0; round < 5000; round++) {
        char header[sizeof good];
        memcpy(header, good, sizeof good);
        header[random_below(&seed, strlen(good))] = alphabet[random_below(&seed, strlen(alphabet))];
        struct listing listing;
        accepted += list(str_of(header), 16, &listing) == 0;
        for (size_t i = 0; i < listing.count; i++)
            assert_true(listing.tensors[i].offset + listing.tensors[i].size <= listing.file_size);
        arena_done(&listing.arena);
    }
    assert_in_range(accepted, 100, 4000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(odd_but_legal_headers_are_read),
        cmocka_unit_test(lies_are_named),
        cmocka_unit_test(whatever_is_accepted_lies_inside_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
