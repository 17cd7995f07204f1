#include "engine/memory/expert_stream.h"

#include "engine/memory/expert_prefetch.h"

enum { STREAMED_PART = 8, LONG_STREAMED_PART = 4, MAX_STREAMED = 4, PATIENCE_MS = 1 };

/* A prefill loads into a part of the slots at a time, while it runs as many others. A round costs an operation for each
 * slice of the pass, so a long pass has larger rounds. */
static int streamed_at_once(const struct expert_cache *cache, int rows)
{
    int slices = howmany(rows, BATCH_MAX_ROWS);
    return MIN(MAX(cache->slot_count / (slices > 1 ? LONG_STREAMED_PART : STREAMED_PART), 1), MAX_STREAMED * slices);
}

static int most_rows_first(const void *a, const void *b)
{
    const struct needed_expert *first = a, *second = b;
    return second->rows - first->rows ?: first->expert - second->expert;
}

static struct slot *slot_of(const struct expert_cache *cache, int expert)
{
    return cache->slot_of[expert] < 0 ? NULL : &cache->slots[cache->slot_of[expert]];
}

int expert_stream_begin(struct expert_stream *stream, struct expert_cache *cache, const struct choice *choices,
                        int rows, bool is_prefill)
{
    int counts[MAX_EXPERTS] = { 0 }, misses = 0;
    for (int i = 0; i < rows * cache->moe->routing.active; i++)
        counts[choices[i].expert]++;
    stream->cache = cache;
    stream->is_prefill = is_prefill;
    stream->max_loading = is_prefill ? streamed_at_once(cache, rows) : MAX_EXPERTS;
    stream->pending_count = 0;
    for (int expert = 0; expert < cache->moe->count; expert++) {
        if (counts[expert])
            stream->pending[stream->pending_count++] = (struct needed_expert){ expert, counts[expert] };
        misses += slot_of(cache, expert) ? 0 : counts[expert];
    }
    /* The most used experts are loaded first, so they get any empty slots and stay cached. */
    qsort(stream->pending, stream->pending_count, sizeof *stream->pending, most_rows_first);
    return misses;
}

static void release_runnable(struct expert_stream *stream)
{
    while (stream->runnable_count)
        stream->runnable[--stream->runnable_count]->pins--;
}

static void settle_loading(struct expert_stream *stream)
{
    while (stream->loading_count) {
        struct slot *slot = stream->loading[--stream->loading_count];
        slot->pins--;
        expert_cache_settle(stream->cache, slot, !stream->load.fault.code);
    }
}

static void take_runnable(struct expert_stream *stream)
{
    int kept = 0;
    for (int i = 0; i < stream->pending_count; i++) {
        struct slot *slot = slot_of(stream->cache, stream->pending[i].expert);
        if (!slot || !slot->ready) {
            stream->pending[kept++] = stream->pending[i];
            continue;
        }
        slot->pins++;
        slot->used = stream->is_prefill ? slot->used : 1 + ++stream->cache->clock;
        stream->runnable[stream->runnable_count++] = slot;
    }
    stream->pending_count = kept;
}

static void start_reads(struct expert_stream *stream)
{
    struct expert_cache *cache = stream->cache;
    stream->load.transfers.count = 0;
    for (int i = 0; i < stream->pending_count && stream->loading_count < stream->max_loading; i++) {
        if (slot_of(cache, stream->pending[i].expert)) /* another pass is loading this expert */
            continue;
        struct slot *slot = expert_cache_victim(cache);
        if (!slot)
            break;
        bool evicts = slot->expert >= 0;
        expert_cache_assign(cache, slot, stream->pending[i].expert, stream->is_prefill ? COPY_IF_ROOM : COPY_ALWAYS,
                            &stream->load.transfers);
        slot->pins = 1;
        slot->used = evicts ? 0 : 1; /* a slot that evicted an expert is reused first, and a never-used one next */
        stream->loading[stream->loading_count++] = slot;
    }
    if (stream->loading_count && cache->backend->fence) /* an earlier round that is still queued may read those slots */
        cache->backend->fence(cache->backend);
    if (stream->loading_count)
        loader_submit(cache->loader, &stream->load);
}

int expert_stream_next(struct expert_stream *stream, bool may_wait, struct err *err)
{
    int ms = may_wait ? PATIENCE_MS : 0;
    release_runnable(stream);
    expert_prefetch_poll(stream->cache, 0);
    if (stream->loading_count && loader_wait(stream->cache->loader, &stream->load, ms)) {
        settle_loading(stream);
        if (stream->load.fault.code)
            return err_copy(err, &stream->load.fault);
    }
    take_runnable(stream);
    if (!stream->loading_count)
        start_reads(stream);
    if (stream->pending_count && !stream->runnable_count && !stream->loading_count)
        expert_prefetch_poll(stream->cache, ms);
    return 0;
}

void expert_stream_end(struct expert_stream *stream)
{
    release_runnable(stream);
    if (stream->loading_count)
        loader_cancel(stream->cache->loader, &stream->load);
    settle_loading(stream);
    stream->pending_count = 0;
    stream->cache = NULL;
}
