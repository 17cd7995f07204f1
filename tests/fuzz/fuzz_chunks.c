/* Another server's stream, which must read the same wherever it is cut. */
#include "remote/chunks.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data;
    struct chunks whole = { 0 }, bytewise = { 0 };
    struct err err;
    int status = chunks_add(&whole, (struct str){ text, size }, &err), other = 0;
    for (size_t i = 0; i < size && other == 0; i++)
        other = chunks_add(&bytewise, (struct str){ text + i, 1 }, &err);
    if (status != other || whole.call_count != bytewise.call_count ||
        !str_equal(buf_str(&whole.content), buf_str(&bytewise.content)))
        abort();
    chunks_error_response(400, (struct str){ text, size }, &err);
    chunks_done(&whole);
    chunks_done(&bytewise);
    return 0;
}
