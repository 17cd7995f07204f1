/* msgpack-c allocates for whatever count a header announces, so a message is first measured against the limits, a
 * header at a time as its bytes arrive, and handed to the library only when it is whole. */
#include "proto/wire.h"

#include "proto/number.h"
#include "proto/util/mem.h"
#include "proto/util/str.h"

#include <string.h>

/* What the first bytes of a value announce. */
struct header {
    size_t size;       /* of the header itself */
    uint64_t payload;  /* bytes that follow it */
    uint64_t children; /* values that follow those */
};

/* False if the header is not all there. */
static bool read_header(const uint8_t *at, size_t available, struct header *ret)
{
    /* Markers 0xc0 to 0xdf: the bytes of the length field, the fixed payload, and how many values the length counts. */
    static const struct {
        uint8_t field, fixed, per_count;
    } kinds[32] = {
        [0x04] = { 1, 0, 0 }, { 2, 0, 0 }, { 4, 0, 0 },                            /* bin */
        [0x07] = { 1, 1, 0 }, { 2, 1, 0 }, { 4, 1, 0 },                            /* ext */
        [0x0a] = { 0, 4, 0 }, { 0, 8, 0 },                                         /* float */
        [0x0c] = { 0, 1, 0 }, { 0, 2, 0 }, { 0, 4, 0 }, { 0, 8, 0 },               /* uint */
        [0x10] = { 0, 1, 0 }, { 0, 2, 0 }, { 0, 4, 0 }, { 0, 8, 0 },               /* int */
        [0x14] = { 0, 2, 0 }, { 0, 3, 0 }, { 0, 5, 0 }, { 0, 9, 0 }, { 0, 17, 0 }, /* fixext */
        [0x19] = { 1, 0, 0 }, { 2, 0, 0 }, { 4, 0, 0 },                            /* str */
        [0x1c] = { 2, 0, 1 }, { 4, 0, 1 }, { 2, 0, 2 }, { 4, 0, 2 },               /* array, map */
    };
    unsigned marker = at[0];
    *ret = (struct header){ .size = 1 };
    if (marker >= 0x80 && marker < 0xa0) {
        ret->children = (uint64_t)(marker & 15) * (marker < 0x90 ? 2 : 1);
    } else if (marker >= 0xa0 && marker < 0xc0) {
        ret->payload = marker & 31;
    } else if (marker >= 0xc0 && marker < 0xe0) {
        ret->size += kinds[marker & 31].field;
        if (available < ret->size)
            return false;
        uint64_t length = 0;
        for (size_t i = 1; i < ret->size; i++)
            length = length << 8 | at[i];
        ret->children = length * kinds[marker & 31].per_count;
        ret->payload = kinds[marker & 31].per_count ? 0 : length + kinds[marker & 31].fixed;
    }
    return true;
}

/* What json-c takes for a value, and besides for a map's table. */
enum { VALUE_COST = 100, MAP_COST = 800 };

static bool is_map(uint8_t marker)
{
    return (marker & 0xf0) == 0x80 || marker == 0xde || marker == 0xdf;
}

static const char *fault_in(const struct wire_reader *reader, uint8_t marker, struct header header)
{
    bool array = (marker & 0xf0) == 0x90 || marker == 0xdc || marker == 0xdd;
    if (marker == 0xc1 || (reader->depth == 0 && !array))
        return "this is not msgpack-RPC: a message is an array";
    if (reader->scanned - reader->start + header.size + header.payload > WIRE_MAX_BYTES)
        return "the message is over the limit of 64 MiB; send fewer or smaller files, or links to them";
    if (reader->values + header.children > WIRE_MAX_VALUES)
        return "the message is over the limit of 2,097,152 values";
    if (reader->maps + is_map(marker) > WIRE_MAX_MAPS)
        return "the message is over the limit of 65,536 maps";
    if (header.children && reader->depth == WIRE_MAX_DEPTH)
        return "the message is nested more than 32 deep";
    return NULL;
}

/* Advances `scanned`. Returns 1 at the end of a message. */
static int scan(struct wire_reader *reader, const char **problem)
{
    while (reader->scanned < reader->input.size) {
        const uint8_t *at = (const uint8_t *)reader->input.data + reader->scanned;
        size_t available = reader->input.size - reader->scanned;
        struct header header;
        if (!read_header(at, available, &header))
            return 0;
        *problem = fault_in(reader, *at, header);
        if (*problem)
            return -1;
        if (available < header.size + header.payload)
            return 0;

        reader->scanned += header.size + header.payload;
        reader->values += header.children;
        reader->maps += is_map(*at);
        if (header.children) {
            reader->missing[reader->depth++] = (uint32_t)header.children;
            continue;
        }
        while (reader->depth > 0 && --reader->missing[reader->depth - 1] == 0)
            reader->depth--;
        if (reader->depth == 0)
            return 1;
    }
    return 0;
}

static struct json_object *to_json(const msgpack_object *value, const char **problem);

static struct json_object *extension_to_json(const msgpack_object_ext *extension, const char **problem)
{
    char *text = xstrndup(extension->size ? extension->ptr : "", extension->size);
    struct json_object *number = NULL;
    if (extension->type != WIRE_EXT_NUMBER || !decimal_parse(text, &(struct decimal){ 0 }) ||
        strlen(text) < extension->size || number_parse_json(text, extension->size, 1, &number, &(size_t){ 0 }))
        *problem = "the only msgpack extension type is 1, which holds the text of a JSON number";
    free(text);
    return number;
}

static struct json_object *map_to_json(const msgpack_object_map *map, const char **problem)
{
    struct json_object *object = json_object_new_object();
    for (const msgpack_object_kv *pair = map->ptr; pair && pair < map->ptr + map->size; pair++) {
        AUTO(json_object) *key = to_json(&pair->key, problem);
        const char *text = json_object_is_type(key, json_type_string) ? json_object_get_string(key) : NULL;
        if (text && strlen(text) == (size_t)json_object_get_string_len(key))
            json_object_object_add(object, text, to_json(&pair->val, problem));
        else
            *problem = "a map's keys must be strings without NUL";
    }
    return object;
}

static struct json_object *to_json(const msgpack_object *value, const char **problem)
{
    switch (value->type) {
    case MSGPACK_OBJECT_NIL:
        return NULL;
    case MSGPACK_OBJECT_BOOLEAN:
        return json_object_new_boolean(value->via.boolean);
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return json_object_new_uint64(value->via.u64);
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return json_object_new_int64(value->via.i64);
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return number_new_double(value->via.f64);
    case MSGPACK_OBJECT_STR:
        return json_object_new_string_len(value->via.str.size ? value->via.str.ptr : "", (int)value->via.str.size);
    case MSGPACK_OBJECT_BIN:
        return json_object_new_string_len(value->via.bin.size ? value->via.bin.ptr : "", (int)value->via.bin.size);
    case MSGPACK_OBJECT_MAP:
        return map_to_json(&value->via.map, problem);
    case MSGPACK_OBJECT_ARRAY: {
        struct json_object *array = json_object_new_array_ext((int)MAX(value->via.array.size, 1));
        for (uint32_t i = 0; i < value->via.array.size; i++)
            json_object_array_add(array, to_json(&value->via.array.ptr[i], problem));
        return array;
    }
    default:
        return extension_to_json(&value->via.ext, problem);
    }
}

void wire_feed(struct wire_reader *reader, const void *bytes, size_t size)
{
    if (reader->start) {
        reader->input.size -= reader->start;
        reader->scanned -= reader->start;
        memmove(reader->input.data, reader->input.data + reader->start, reader->input.size);
        reader->start = 0;
    }
    if (size && msgpack_sbuffer_write(&reader->input, bytes, size) != 0)
        abort();
}

void wire_reader_done(struct wire_reader *reader)
{
    msgpack_sbuffer_destroy(&reader->input);
    *reader = (struct wire_reader){ 0 };
}

int wire_next(struct wire_reader *reader, struct json_object **ret, const char **problem)
{
    *problem = NULL;
    int status = scan(reader, problem);
    if (status <= 0)
        return status;

    msgpack_unpacked message;
    msgpack_unpacked_init(&message);
    size_t end = reader->start, cost = reader->scanned - end + reader->values * VALUE_COST + reader->maps * MAP_COST;
    if (msgpack_unpack_next(&message, reader->input.data, reader->scanned, &end) == MSGPACK_UNPACK_SUCCESS) {
        reader->start = end;
        *ret = to_json(&message.data, problem);
    } else {
        *problem = "the message is not valid msgpack, or is nested more than 32 deep";
        status = -1;
    }
    msgpack_unpacked_destroy(&message);
    reader->values = reader->maps = 0;
    if (reader->start == reader->input.size) /* an idle connection keeps no buffer */
        wire_reader_done(reader);
    reader->cost = cost;
    return status;
}

uint32_t wire_failed_id(const struct wire_reader *reader)
{
    const uint8_t *at = (const uint8_t *)reader->input.data + reader->start;
    size_t available = reader->input.size - reader->start;
    if (available < 3 || at[0] != 0x94 || at[1] != WIRE_REQUEST)
        return 0;
    size_t size = at[2] >= 0xcc && at[2] <= 0xce ? 1u << (at[2] - 0xcc) : 0;
    uint32_t id = at[2] < 0x80 ? at[2] : 0;
    for (size_t i = 0; i < size && 3 + size <= available; i++)
        id = id << 8 | at[3 + i];
    return id;
}

static void pack_text(msgpack_packer *packer, const char *text, size_t size)
{
    AUTO_BUF struct buf repaired = { 0 };
    struct str valid = { text, size };
    if (!str_is_utf8(valid)) {
        buf_add_utf8(&repaired, valid);
        valid = buf_str(&repaired);
    }
    msgpack_pack_str(packer, valid.size);
    msgpack_pack_str_body(packer, valid.at, valid.size);
}

static void pack_word(msgpack_packer *packer, const char *word)
{
    pack_text(packer, word, strlen(word));
}

/* Its address marks a string as bytes. */
static char binary;

struct json_object *wire_bytes(const char *bytes, size_t size)
{
    struct json_object *value = json_object_new_string_len(bytes, (int)size);
    json_object_set_userdata(value, &binary, NULL);
    return value;
}

static void pack_bytes(msgpack_packer *packer, const char *bytes, size_t size)
{
    msgpack_pack_bin(packer, size);
    msgpack_pack_bin_body(packer, bytes, size);
}

static void pack_double(msgpack_packer *packer, struct json_object *value, bool exact)
{
    const char *digits = exact ? number_digits(value) : NULL;
    if (digits) {
        msgpack_pack_ext(packer, strlen(digits), WIRE_EXT_NUMBER);
        msgpack_pack_ext_body(packer, digits, strlen(digits));
    } else {
        msgpack_pack_double(packer, json_object_get_double(value));
    }
}

/* `exact` allows WIRE_EXT_NUMBER, which a client need not be able to read. */
static void pack_json(msgpack_packer *packer, struct json_object *value, bool exact)
{
    switch (json_object_get_type(value)) {
    case json_type_null:
        msgpack_pack_nil(packer);
        break;
    case json_type_boolean:
        (json_object_get_boolean(value) ? msgpack_pack_true : msgpack_pack_false)(packer);
        break;
    case json_type_int:
        if (json_object_get_int64(value) < 0)
            msgpack_pack_int64(packer, json_object_get_int64(value));
        else
            msgpack_pack_uint64(packer, json_object_get_uint64(value));
        break;
    case json_type_double:
        pack_double(packer, value, exact);
        break;
    case json_type_string:
        (json_object_get_userdata(value) == &binary ? pack_bytes : pack_text)(
            packer, json_object_get_string(value), (size_t)json_object_get_string_len(value));
        break;
    case json_type_array:
        msgpack_pack_array(packer, json_object_array_length(value));
        for (size_t i = 0; i < json_object_array_length(value); i++)
            pack_json(packer, json_object_array_get_idx(value, i), exact);
        break;
    case json_type_object:
        msgpack_pack_map(packer, (size_t)json_object_object_length(value));
        json_object_object_foreach (value, key, member) {
            pack_word(packer, key);
            pack_json(packer, member, exact);
        }
        break;
    }
}

static msgpack_packer begin(msgpack_sbuffer *out, int type)
{
    msgpack_packer packer;
    msgpack_packer_init(&packer, out, msgpack_sbuffer_write);
    msgpack_pack_array(&packer, type == WIRE_NOTIFICATION ? 3 : 4);
    msgpack_pack_int(&packer, type);
    return packer;
}

void wire_put_request(msgpack_sbuffer *out, uint32_t id, const char *method, struct json_object *options)
{
    msgpack_packer packer = begin(out, WIRE_REQUEST);
    msgpack_pack_uint32(&packer, id);
    pack_word(&packer, method);
    msgpack_pack_array(&packer, options != NULL);
    if (options)
        pack_json(&packer, options, true);
}

void wire_put_result(msgpack_sbuffer *out, uint32_t id, struct json_object *result)
{
    msgpack_packer packer = begin(out, WIRE_RESPONSE);
    msgpack_pack_uint32(&packer, id);
    msgpack_pack_nil(&packer);
    pack_json(&packer, result, false);
}

void wire_put_error(msgpack_sbuffer *out, uint32_t id, const char *code, const char *message)
{
    char *text = xformat("%s: %s", code, message);
    msgpack_packer packer = begin(out, WIRE_RESPONSE);
    msgpack_pack_uint32(&packer, id);
    msgpack_pack_array(&packer, 2);
    msgpack_pack_int(&packer, 1); /* Neovim shows the text of [1, text] and of nothing more elaborate */
    pack_word(&packer, text);
    msgpack_pack_nil(&packer);
    free(text);
}

void wire_put_delta(msgpack_sbuffer *out, uint32_t id, struct json_object *delta)
{
    msgpack_packer packer = begin(out, WIRE_NOTIFICATION);
    pack_word(&packer, "delta");
    msgpack_pack_array(&packer, 2);
    msgpack_pack_uint32(&packer, id);
    pack_json(&packer, delta, false);
}

void wire_put_cancel(msgpack_sbuffer *out, uint32_t id)
{
    msgpack_packer packer = begin(out, WIRE_NOTIFICATION);
    pack_word(&packer, "cancel");
    msgpack_pack_array(&packer, 1);
    msgpack_pack_map(&packer, 1);
    pack_word(&packer, "id");
    msgpack_pack_uint32(&packer, id);
}
