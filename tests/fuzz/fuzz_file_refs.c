/* Any text, as a user could paste it. Its mentions lie within it, in order, and no file is touched. */
#include "client/chat/file_refs.h"
#include "proto/mime.h"
#include "proto/util/mem.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool exists(const char *path)
{
    return strlen(path) % 7 == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup(size ? (const char *)data : "", size);
    size_t from = 0;
    for (struct file_ref file_ref; file_ref_next(text, from, exists, &file_ref); from = file_ref.end) {
        assert(from <= file_ref.begin && file_ref.begin < file_ref.end && file_ref.end <= strlen(text));
        assert(file_ref.medium < MEDIUM_COUNT && (file_ref.kind == FILE_REF_FILE) == (file_ref.path != NULL));
        free(file_ref.path);
    }
    free(file_ref_find(text, exists));
    file_ref_medium(text);
    mime_of((const char *)data, size);
    return 0;
}
