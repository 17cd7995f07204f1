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
    for (struct mention mention; mention_next(text, from, exists, &mention); from = mention.end) {
        assert(from <= mention.begin && mention.begin < mention.end && mention.end <= strlen(text));
        assert(mention.medium < MEDIUM_COUNT && (mention.kind == MENTION_FILE) == (mention.path != NULL));
        free(mention.path);
    }
    free(mention_find(text, exists));
    mention_medium(text);
    mime_of((const char *)data, size);
    return 0;
}
