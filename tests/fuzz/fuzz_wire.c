/* Any bytes, cut anywhere, as a client could send them. What is read is written out again. */
#include "proto/wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire_reader reader = { 0 };
    msgpack_sbuffer out = { 0 };
    int status = 0;
    for (size_t at = 1, step = size ? data[0] + 1u : 1; at < size && status >= 0; at += step) {
        wire_feed(&reader, data + at, MIN(step, size - at));
        const char *problem;
        for (struct json_object *message; (status = wire_next(&reader, &message, &problem)) > 0;
             json_object_put(message))
            wire_put_result(&out, 0, message);
    }
    if (status < 0)
        wire_failed_id(&reader);
    wire_reader_done(&reader);
    msgpack_sbuffer_destroy(&out);
    return 0;
}
