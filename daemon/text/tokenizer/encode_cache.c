#include "text/tokenizer/encode_cache.h"

#include "proto/util/mem.h"

#include <pthread.h>

enum { ENTRIES = 24, LEAST_BYTES = 256, MOST_BYTES = 64 << 10 };

struct entry {
    struct buf text;
    struct tokens tokens;
    uint64_t tenant, used_at;
};

struct memo {
    pthread_mutex_t lock;
    struct entry entries[ENTRIES];
    uint64_t clock;
};

struct memo *memo_new(void)
{
    struct memo *memo = xcalloc(1, sizeof *memo);
    pthread_mutex_init(&memo->lock, NULL);
    return memo;
}

static void entry_done(struct entry *entry)
{
    buf_done(&entry->text);
    free(entry->tokens.ids);
}

void memo_free(struct memo *memo)
{
    if (!memo)
        return;
    for (size_t i = 0; i < ENTRIES; i++)
        entry_done(&memo->entries[i]);
    pthread_mutex_destroy(&memo->lock);
    free(memo);
}

static void append(struct tokens *tokens, const int32_t *ids, size_t count)
{
    for (size_t i = 0; i < count; i++)
        tokens_add(tokens, ids[i]);
}

bool memo_recall(struct memo *memo, uint64_t tenant, struct str text, struct tokens *out)
{
    bool found = false;
    pthread_mutex_lock(&memo->lock);
    for (struct entry *entry = memo->entries; entry < memo->entries + ENTRIES && !found; entry++) {
        found = entry->tenant == tenant && str_equal(buf_str(&entry->text), text);
        if (found) {
            append(out, entry->tokens.ids, entry->tokens.count);
            entry->used_at = ++memo->clock;
        }
    }
    pthread_mutex_unlock(&memo->lock);
    return found;
}

void memo_keep(struct memo *memo, uint64_t tenant, struct str text, const int32_t *ids, size_t count)
{
    if (text.size < LEAST_BYTES || text.size > MOST_BYTES || count > MOST_BYTES)
        return;
    pthread_mutex_lock(&memo->lock);
    struct entry *oldest = memo->entries;
    for (struct entry *entry = memo->entries; entry < memo->entries + ENTRIES; entry++)
        if (entry->used_at < oldest->used_at)
            oldest = entry;
    entry_done(oldest);
    *oldest = (struct entry){ .tenant = tenant, .used_at = ++memo->clock };
    buf_add(&oldest->text, text);
    append(&oldest->tokens, ids, count);
    pthread_mutex_unlock(&memo->lock);
}
