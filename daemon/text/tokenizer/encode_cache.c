#include "text/tokenizer/encode_cache.h"

#include "proto/util/mem.h"

#include <pthread.h>

enum { ENTRIES = 24, LEAST_BYTES = 256, MOST_BYTES = 64 << 10 };

struct entry {
    struct buf text;
    struct tokens tokens;
    uint64_t tenant, used_at;
};

struct encode_cache {
    pthread_mutex_t lock;
    struct entry entries[ENTRIES];
    uint64_t clock;
};

struct encode_cache *encode_cache_new(void)
{
    struct encode_cache *cache = xcalloc(1, sizeof *cache);
    pthread_mutex_init(&cache->lock, NULL);
    return cache;
}

static void entry_done(struct entry *entry)
{
    buf_done(&entry->text);
    free(entry->tokens.ids);
}

void encode_cache_free(struct encode_cache *cache)
{
    if (!cache)
        return;
    for (size_t i = 0; i < ENTRIES; i++)
        entry_done(&cache->entries[i]);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

static void append(struct tokens *tokens, const int32_t *ids, size_t count)
{
    for (size_t i = 0; i < count; i++)
        tokens_add(tokens, ids[i]);
}

bool encode_cache_get(struct encode_cache *cache, uint64_t tenant, struct str text, struct tokens *out)
{
    bool found = false;
    pthread_mutex_lock(&cache->lock);
    for (struct entry *entry = cache->entries; entry < cache->entries + ENTRIES && !found; entry++) {
        found = entry->tenant == tenant && str_equal(buf_str(&entry->text), text);
        if (found) {
            append(out, entry->tokens.ids, entry->tokens.count);
            entry->used_at = ++cache->clock;
        }
    }
    pthread_mutex_unlock(&cache->lock);
    return found;
}

void encode_cache_put(struct encode_cache *cache, uint64_t tenant, struct str text, const int32_t *ids, size_t count)
{
    if (text.size < LEAST_BYTES || text.size > MOST_BYTES || count > MOST_BYTES)
        return;
    pthread_mutex_lock(&cache->lock);
    struct entry *oldest = cache->entries;
    for (struct entry *entry = cache->entries; entry < cache->entries + ENTRIES; entry++)
        if (entry->used_at < oldest->used_at)
            oldest = entry;
    entry_done(oldest);
    *oldest = (struct entry){ .tenant = tenant, .used_at = ++cache->clock };
    buf_add(&oldest->text, text);
    append(&oldest->tokens, ids, count);
    pthread_mutex_unlock(&cache->lock);
}
