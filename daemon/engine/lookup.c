#include "engine/lookup.h"

enum { PATIENCE_MS = 1 };

/* A row of media has no token of its own, and reads as token 0. */
static void find_rows(const struct lookup_table *table, const struct batch_entry *entry, int index, int64_t *rows)
{
    int32_t recent[MAX_NGRAM];
    int position = batch_entry_position(entry) + index, count = MIN(position + 1, MAX_NGRAM);
    for (int back = 0; back < count; back++)
        recent[back] = MAX(
            back <= entry->offset + index ? entry->tokens[index - back] : entry->sequence->tokens[position - back], 0);
    table_find_rows(table, recent, count, rows);
}

void lookup_begin(struct lookup *lookup, const struct lookup_table *table, const struct batch_entry *entries, int count,
                  struct loader *loader)
{
    size_t per_token = table_rows_per_token(table), tokens = 0;
    for (const struct batch_entry *entry = entries; entry < entries + count; entry++) {
        GROW(lookup->rows, lookup->row_capacity, (tokens + entry->count) * per_token);
        for (int i = 0; i < entry->count; i++)
            find_rows(table, entry, i, lookup->rows + tokens++ * per_token);
    }
    lookup->tokens = (int)tokens;
    lookup->width = table_floats_per_token(table);
    GROW(lookup->values, lookup->value_capacity, tokens * lookup->width);
    lookup->load.transfers.count = 0;
    transfers_add_lookup(&lookup->load.transfers, (struct table_rows){ table, lookup->rows, (int)(tokens * per_token) },
                         lookup->values);
    loader_submit(lookup->loader = loader, &lookup->load);
}

enum pass_status lookup_await(struct lookup *lookup, struct backend *backend, struct err *err)
{
    if (lookup->loader && !loader_wait(lookup->loader, &lookup->load, PATIENCE_MS))
        return PASS_WAITING;
    bool just_come = TAKE(lookup->loader) != NULL;
    if (lookup->load.fault.code) {
        *err = lookup->load.fault;
        return PASS_FAILED;
    }
    if (just_come)
        backend->upload(backend, lookup->uploaded, lookup->values, sizeof(float) * lookup->tokens * lookup->width);
    return PASS_GOING;
}

void lookup_cancel(struct lookup *lookup)
{
    if (lookup->loader)
        loader_cancel(TAKE(lookup->loader), &lookup->load);
}

void lookup_done(struct lookup *lookup)
{
    free(lookup->load.transfers.each);
    free(lookup->rows);
    free(lookup->values);
}
