#include "tests/unit/support.h"

#include <stdio.h>

/* Sizes sit on both sides of each width of length field. */
static struct json_object *random_value(uint64_t *seed, int depth)
{
    static const size_t sizes[] = { 0, 1, 15, 16, 31, 32, 255, 256, 65536 };
    static const char zeros[65536];
    size_t kind = random_below(seed, depth < 3 ? 8 : 6), count = sizes[random_below(seed, 4)];
    if (kind < 6)
        return kind == 0   ? NULL
               : kind == 1 ? json_object_new_boolean(count > 1)
               : kind == 2 ? json_object_new_uint64(random_next(seed) >> random_below(seed, 64))
               : kind == 3 ? json_object_new_int64(-(int64_t)(random_next(seed) >> (1 + random_below(seed, 63))))
               : kind == 4 ? json_object_new_double((double)random_next(seed) / 7)
                           : json_from_str((struct str){ zeros, sizes[random_below(seed, COUNT(sizes))] });

    struct json_object *parent = kind == 6 ? json_object_new_array() : json_object_new_object();
    for (size_t i = 0; i < count; i++) {
        char key[24];
        snprintf(key, sizeof key, "é%zu", i);
        if (kind == 6)
            json_object_array_add(parent, random_value(seed, depth + 1));
        else
            json_set(parent, key, random_value(seed, depth + 1));
    }
    return parent;
}

TEST(messages_survive_any_cutting)
{
    uint64_t seed = 1;
    AUTO(json_object) *sent = json_object_new_array();
    msgpack_sbuffer stream = { 0 };
    for (uint32_t id = 0; id < 200; id++) {
        json_object_array_add(sent, random_value(&seed, 0));
        wire_put_result(&stream, id, json_item(sent, id));
    }

    struct wire_reader reader = { 0 };
    size_t received = 0;
    for (size_t at = 0, size; at < stream.size; at += size) {
        size = 1 + random_below(&seed, random_below(&seed, 8) ? 4 : 5000);
        size = MIN(size, stream.size - at);
        wire_feed(&reader, stream.data + at, size);
        const char *problem;
        for (struct json_object *message; wire_next(&reader, &message, &problem) > 0; json_object_put(message)) {
            assert_int_equal(json_object_get_int(json_item(message, 1)), received);
            assert_true(json_object_equal(json_item(message, 3), json_item(sent, received++)));
        }
        assert_null(problem);
    }
    assert_int_equal(received, 200);
    wire_reader_done(&reader);
    msgpack_sbuffer_destroy(&stream);
}

static void assert_reads(struct str bytes, int status, const char *named, uint32_t id)
{
    struct wire_reader reader = { 0 };
    AUTO(json_object) *message = NULL;
    const char *problem;
    wire_feed(&reader, bytes.at, bytes.size);
    assert_int_equal(wire_next(&reader, &message, &problem), status);
    assert_true(named ? problem && strstr(problem, named) : !problem);
    if (status < 0)
        assert_int_equal(wire_failed_id(&reader), id);
    wire_reader_done(&reader);
}
#define BYTES(literal) ((struct str){ literal, sizeof(literal) - 1 })

TEST(limits_are_refused_from_the_header_alone)
{
    assert_reads(BYTES("\x94\x00\x07\xdb\x04\x00\x00\x00"), -1, "64 MiB", 7);
    assert_reads(BYTES("\x94\x00\xcd\x01\x02\xdd\x00\x20\x00\x00"), -1, "values", 258);
    assert_reads(BYTES("\x94\x00\x07\xdb\x03\x00\x00\x00"), 0, NULL, 0);
    assert_reads(BYTES("GET / HTTP/1.1"), -1, "not msgpack-RPC", 0);
    assert_reads(BYTES("\x91\x81\x01\x02"), 1, "keys", 0);
    assert_reads(BYTES("\x91\xd4\x01\x02"), 1, "extension", 0);

    static char maps[5 + WIRE_MAX_MAPS + 1] = "\xdd\x00\x01\x00\x01";
    memset(maps + 5, 0x80, WIRE_MAX_MAPS + 1);
    assert_reads((struct str){ maps, sizeof maps }, -1, "maps", 0);

    char nested[WIRE_MAX_DEPTH + 2] = { 0 };
    memset(nested, 0x91, WIRE_MAX_DEPTH + 1);
    assert_reads((struct str){ nested + 1, sizeof nested - 1 }, 1, NULL, 0);
    assert_reads((struct str){ nested, sizeof nested }, -1, "nested", 0);
}

TEST(what_is_sent_is_always_utf8)
{
    msgpack_sbuffer out = { 0 };
    wire_put_error(&out, 5, "io", "\xc3\xa9\xff!\xe6");
    struct str wanted = BYTES("\x94\x01\x05\x92\x01\xadio: \xc3\xa9\xef\xbf\xbd!\xef\xbf\xbd\xc0");
    assert_true(str_equal((struct str){ out.data, out.size }, wanted));
    msgpack_sbuffer_destroy(&out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_survive_any_cutting),
        cmocka_unit_test(limits_are_refused_from_the_header_alone),
        cmocka_unit_test(what_is_sent_is_always_utf8),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
