/* table.h: an interning table, which numbers distinct keys from 0 in the order that they come. Zero it to start. */
#pragma once

#include "proto/util/str.h"

struct entry {
    uint32_t at, size, hash;
    int32_t value; /* for the caller's use. It starts as 0 */
};

struct table {
    struct buf keys;
    struct entry *entries;
    size_t count, capacity;
    int32_t *slots; /* 1 more than an entry's number, or 0 */
    size_t slot_count;
};

#define AUTO_TABLE __attribute__((cleanup(table_done)))

void table_done(struct table *table);

/* The key's number. It is copied if it is new. */
int32_t table_add(struct table *table, const void *key, size_t size);

/* The key's number, or -1. */
int32_t table_find(const struct table *table, const void *key, size_t size);

/* These two are valid until the next key is added. */
static inline int32_t *table_value(struct table *table, const void *key, size_t size)
{
    int32_t number = table_add(table, key, size);
    return &table->entries[number].value;
}

static inline struct str table_key(const struct table *table, size_t number)
{
    return (struct str){ buf_str(&table->keys).at + table->entries[number].at, table->entries[number].size };
}

/* A key that is a list of int32_t. */
struct numbers {
    const int32_t *at;
    size_t count;
};

static inline struct numbers table_numbers(const struct table *table, size_t number)
{
    struct str key = table_key(table, number);
    return (struct numbers){ (const int32_t *)key.at, key.size / sizeof(int32_t) };
}
