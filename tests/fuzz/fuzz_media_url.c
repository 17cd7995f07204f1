/* No data or data URL gives more bytes than it has, and a URL gives what the same data does. Nothing is fetched. */
#include "media/url.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str text = { (const char *)data, size };
    AUTO_BUF struct buf of_data = { 0 };
    AUTO_BUF struct buf of_url = { 0 };
    struct err err;
    if (media_from_data(text, &of_data, &err) == 0 && (of_data.size == 0 || of_data.size > size))
        abort();
    if (media_from_url(text, URLS_NONE, NULL, &of_url, &err) == 0 && !str_equal(buf_str(&of_url), buf_str(&of_data)))
        abort();
    return 0;
}
