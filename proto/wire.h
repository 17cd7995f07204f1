/* wire.h: msgpack-RPC framing. Both ends hold messages as json-c trees, in which nil is NULL. */
#pragma once

#include "proto/cc.h"

#include <json-c/json.h>
#include <msgpack.h>

enum { WIRE_REQUEST, WIRE_RESPONSE, WIRE_NOTIFICATION };

/* The extension type whose data is the text of a JSON number, for one that msgpack cannot hold. Only requests have it.
 */
enum { WIRE_EXT_NUMBER = 1 };

/* The limits of one message. The depth is msgpack-c's own. */
enum { WIRE_MAX_BYTES = 64 << 20, WIRE_MAX_VALUES = 1 << 21, WIRE_MAX_MAPS = 1 << 16, WIRE_MAX_DEPTH = 32 };

DEFINE_AUTO(json_object, json_object_put);

/* Cuts a byte stream into messages. Zero it to start. */
struct wire_reader {
    msgpack_sbuffer input;
    size_t start, scanned;            /* offsets in `input`: the message being read, and its next value */
    uint64_t values, maps;            /* how many that message has announced */
    uint32_t missing[WIRE_MAX_DEPTH]; /* values still to come in each open array or map */
    int depth;
    size_t cost; /* roughly the memory of the last message that was returned */
};

void wire_feed(struct wire_reader *reader, const void *bytes, size_t size);
void wire_reader_done(struct wire_reader *reader);

/* Returns 1 and a message (an array, which the caller owns), or 0 when more bytes are needed, or -1 when the stream is
 * beyond repair. *problem says why. It is also set beside a message that held something with no JSON equivalent, such
 * as a key that is not text; that part is left out. A string may hold any bytes, since bin is read as str. */
MUST_USE int wire_next(struct wire_reader *reader, struct json_object **ret, const char **problem);

/* After a failure: the msgid of the request at fault, or 0 if it had none. */
uint32_t wire_failed_id(const struct wire_reader *reader);

/* A string that is sent as bin, whatever it holds. */
struct json_object *wire_bytes(const char *bytes, size_t size);

/* These append one message, and borrow their arguments. Bytes that are not UTF-8 are sent as U+FFFD. */
void wire_put_request(msgpack_sbuffer *out, uint32_t id, const char *method, struct json_object *options);
void wire_put_result(msgpack_sbuffer *out, uint32_t id, struct json_object *result);
void wire_put_error(msgpack_sbuffer *out, uint32_t id, const char *code, const char *message);
void wire_put_delta(msgpack_sbuffer *out, uint32_t id, struct json_object *delta);
void wire_put_cancel(msgpack_sbuffer *out, uint32_t id);
