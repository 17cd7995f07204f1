/* remote_headers.c: reads only the headers of a model's weight files from the Hub, with range requests. */
#include "store/hub/fetch_many.h"

#include <endian.h>

enum { MAX_HEADERS = 256 << 20 }; /* of all shards together */

/* In safetensors, the first bytes give a header's length, or show what else the file is. */
enum { FIRST_BYTES = 32, MAX_HEADER = 100 * 1000 * 1000 };

struct remote_headers {
    struct fileset *files;
    measure_fn *gguf_header;
    uint64_t header_bytes;
};

static uint64_t measure_safetensors(UNUSED void *context, const struct repo_file *entry, struct str start)
{
    uint64_t size = entry->size, length = 0;
    if (size <= FIRST_BYTES)
        return size;
    if (start.size >= sizeof length)
        memcpy(&length, start.at, sizeof length);
    length = le64toh(length);
    return length > MIN(MAX_HEADER, size - sizeof length) ? FIRST_BYTES : MAX(length + sizeof length, FIRST_BYTES);
}

static uint64_t measure_gguf(void *context, const struct repo_file *entry, struct str start)
{
    const struct remote_headers *headers_seen = context;
    uint64_t size;
    struct err ignored;
    return headers_seen->gguf_header(start, entry->size, &size, &ignored) > 0 ? size : start.size;
}

static int keep_header(void *context, const struct repo_file *entry, struct str bytes, struct err *err)
{
    struct remote_headers *headers_seen = context;
    if ((headers_seen->header_bytes += bytes.size) > MAX_HEADERS)
        return err_set(err, ERR_UNSUPPORTED, "the shards' headers come to over %s", size_text(MAX_HEADERS).text);
    fileset_add_head(headers_seen->files, entry->name, bytes, entry->size);
    return 0;
}

int remote_headers_fetch(const struct hub *hub, const struct listing *listing, struct fetch_batch headers,
                         measure_fn *gguf_header, struct fileset *files, struct err *err)
{
    struct remote_headers headers_seen = { files, gguf_header };
    headers.measure = gguf_header ? measure_gguf : measure_safetensors;
    headers.deliver = keep_header;
    headers.context = &headers_seen;
    return headers.count ? fetch_many(hub, listing, &headers, err) : 0;
}
