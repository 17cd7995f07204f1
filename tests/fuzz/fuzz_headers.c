/* One line of a response's head. */
#include "store/hub/headers.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct headers headers;
    headers_reset(&headers);
    headers_add(&headers, (struct str){ (const char *)data, size });
    if (headers.length < -1 || headers.range_first < -1 || strpbrk(headers.error_message, "\x1b\r\n"))
        abort();
    return 0;
}
