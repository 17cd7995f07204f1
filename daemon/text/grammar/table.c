#include "text/grammar/table.h"

#include "proto/util/mem.h"

void table_done(struct table *table)
{
    buf_done(&table->keys);
    free(table->entries);
    free(table->slots);
    *table = (struct table){ 0 };
}

static uint32_t hash_of(struct str key)
{
    uint64_t hash = key.size;
    for (size_t at = 0; at < key.size; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, key.at + at, MIN(sizeof word, key.size - at));
        hash = (hash ^ hash >> 32 ^ word) * 0x9e3779b97f4a7c15;
    }
    return (uint32_t)(hash >> 32);
}

static int32_t *find_slot(const struct table *table, struct str key, uint32_t hash)
{
    for (size_t at = hash;; at++) {
        int32_t *slot = &table->slots[at & (table->slot_count - 1)];
        if (!*slot || (table->entries[*slot - 1].hash == hash && str_equal(table_key(table, *slot - 1), key)))
            return slot;
    }
}

static void widen(struct table *table)
{
    free(table->slots);
    table->slot_count = MAX(2 * table->slot_count, 16);
    table->slots = xcalloc(table->slot_count, sizeof *table->slots);
    for (size_t i = 0; i < table->count; i++)
        *find_slot(table, table_key(table, i), table->entries[i].hash) = (int32_t)i + 1;
}

int32_t table_add(struct table *table, const void *key, size_t size)
{
    if (2 * table->count >= table->slot_count)
        widen(table);
    struct str bytes = { size ? key : "", size };
    uint32_t hash = hash_of(bytes);
    int32_t *slot = find_slot(table, bytes, hash);
    if (!*slot) {
        GROW(table->entries, table->capacity, table->count + 1);
        table->entries[table->count++] = (struct entry){ (uint32_t)table->keys.size, (uint32_t)size, hash };
        buf_add(&table->keys, bytes);
        *slot = (int32_t)table->count;
    }
    return *slot - 1;
}

int32_t table_find(const struct table *table, const void *key, size_t size)
{
    struct str bytes = { size ? key : "", size };
    return table->count ? *find_slot(table, bytes, hash_of(bytes)) - 1 : -1;
}
