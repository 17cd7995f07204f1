#include "engine/memory/weights.h"

#include "engine/memory/expert_prefetch.h"

static bool layer_range_uses(struct layer_range range, weight_id id)
{
    const struct model *model = range.model;
    bool of_head = id == model->norm.gain || id == model->head.matrix || id == model->head.bias ||
                   id == model->mix.down.matrix || id == model->mix.up.matrix;
    bool of_embedding = id == model->embedding || id == model->embedding_norm.gain;
    if (of_head || of_embedding)
        return (of_head && layer_range_has_head(range)) || (of_embedding && layer_range_has(range, 0));
    int first = layer_range_first_block(range), end = layer_range_end_block(range);
    return (first < end || model->block_count == 0) && (first == 0 || id >= model->blocks[first - 1].weights_end) &&
           (end == model->block_count || id < model->blocks[end - 1].weights_end);
}

static size_t place_bytes(const struct weight *weight)
{
    return roundup(weight_bytes(weight, weight->source.rows), 64);
}

static size_t addresses_bytes(const struct block *block)
{
    return block->mixer == MIXER_MOE ? roundup(block->moe.count * sizeof(struct devmem *), 64) : 0;
}

uint64_t weights_trunk_bytes(struct layer_range range)
{
    uint64_t bytes = 0;
    for (weight_id id = 1; id < range.model->weight_count; id++)
        bytes += layer_range_uses(range, id) ? place_bytes(&range.model->weights[id]) : 0;
    EACH_BLOCK (block, range)
        bytes += addresses_bytes(block);
    return bytes;
}

struct mem_range weights_expert_bytes(struct layer_range range)
{
    struct mem_range bytes = { 0 };
    EACH_BLOCK (block, range) {
        if (block->mixer == MIXER_MOE) {
            bytes.min += expert_min_slots(&block->moe) * expert_bytes(&block->moe);
            bytes.max += block->moe.count * expert_bytes(&block->moe);
        }
    }
    return bytes;
}

/* In the host cache the trunk's weights have the first places, by weight_id, and each block's experts follow. */
static size_t first_place_of(const struct model *model, const struct block *block)
{
    size_t place = model->weight_count;
    for (const struct block *earlier = model->blocks; earlier < block; earlier++)
        place += earlier->mixer == MIXER_MOE ? earlier->moe.count : 0;
    return place;
}

size_t weights_offload_slots(const struct model *model)
{
    return first_place_of(model, model->blocks + model->block_count);
}

static struct expert_cache *caches_end(const struct weights *weights)
{
    return weights->expert_caches + weights->range.model->block_count;
}

/* Runs the batch to its end, and frees its transfers. Returns whether all succeeded. */
static bool run_load_batch(struct weights *weights, struct load_batch *load)
{
    if (load->progress)
        load->progress->total += transfers_bytes(&load->transfers);
    if (!load->fault.code) {
        loader_submit(weights->loader, load);
        loader_wait(weights->loader, load, -1);
    }
    free(load->transfers.each);
    return !load->fault.code;
}

static void offload_experts(struct weights *weights, struct expert_cache *cache, int slots,
                            struct load_progress *progress)
{
    expert_prefetch_poll(cache, -1);
    if (!weights->offloaded || cache->slot_count <= slots)
        return;
    struct load_batch load = { .progress = progress };
    cache->backend->finish(cache->backend);
    expert_cache_offload(cache, slots, &load.transfers);
    expert_cache_end_offload(cache, run_load_batch(weights, &load));
}

static void release_all(struct host_copy **host_copy, int count, bool filled)
{
    for (int i = 0; i < count; i++)
        host_copy_release(host_copy[i], filled);
    free(host_copy);
}

void weights_offload(struct weights *weights, struct load_progress *progress)
{
    const struct model *model = weights->range.model;
    struct host_copy **trunk = xcalloc(model->weight_count, sizeof *trunk);
    struct load_batch load = { .progress = progress };
    for (weight_id id = 1; id < model->weight_count; id++) {
        size_t size = place_bytes(&model->weights[id]);
        if (!weights->places[id] || (trunk[id] = offloaded_model_find(weights->offloaded, id)))
            continue;
        if ((trunk[id] = offloaded_model_reserve(weights->offloaded, id, size, true)))
            transfers_add_copy(&load.transfers, TO_HOST, weights->places[id], host_copy_bytes(trunk[id]), size);
    }
    release_all(trunk, model->weight_count, run_load_batch(weights, &load));
    for (struct expert_cache *cache = weights->expert_caches; cache < caches_end(weights); cache++)
        offload_experts(weights, cache, 0, progress);
}

int weights_resize(struct weights *weights, uint64_t expert_capacity, struct err *err)
{
    struct mem_range all = weights_expert_bytes(weights->range);
    uint64_t room = MIN(MAX(expert_capacity, all.min), all.max) - all.min, wanted = all.max - all.min, held = 0;
    uint64_t before = weights->expert_capacity, growth = room - MIN(room, before - MIN(before, all.min));
    int status = 0;
    for (struct expert_cache *cache = weights->expert_caches; cache < caches_end(weights); cache++) {
        if (!cache->moe)
            continue;
        /* The bytes that one block cannot use, as less than a slot, go to the blocks after it. */
        int min = expert_min_slots(cache->moe), others = cache->moe->count - min;
        int slots = wanted ? (int)(MIN(room, wanted) * others / wanted) : 0;
        /* No block grows at another's cost, since that memory is not free yet. */
        int had = MAX(cache->slot_count - min, 0);
        slots = (int)MIN((uint64_t)slots, had + growth / cache->expert_bytes);
        slots = expert_capacity < before ? slots : MAX(slots, had);
        growth -= MAX(slots - had, 0) * cache->expert_bytes;
        offload_experts(weights, cache, min + slots, NULL);
        if (status == 0)
            status = expert_cache_resize(cache, weights->account, min + slots, err);
        room -= MIN(room, MAX(cache->slot_count - min, 0) * cache->expert_bytes);
        wanted -= others * cache->expert_bytes;
        held += cache->slot_count * cache->expert_bytes;
    }
    weights->expert_capacity = held;
    return status;
}

/* Lays out the trunk and the experts' address tables, and adds the transfers that fill them. Weights that come from the
 * host cache are held in `host_copy`, by weight_id. */
static int place_trunk(struct weights *weights, struct host_copy **host_copy, struct transfers *transfers,
                       struct err *err)
{
    const struct model *model = weights->range.model;
    if (account_allocate(weights->account, weights_trunk_bytes(weights->range), "the weights", &weights->trunk, err) <
        0)
        return -1;
    struct devmem *next = weights->trunk.at;
    for (weight_id id = 1; id < model->weight_count; id++) {
        if (!layer_range_uses(weights->range, id))
            continue;
        size_t size = place_bytes(&model->weights[id]);
        if ((host_copy[id] = offloaded_model_find(weights->offloaded, id)))
            transfers_add_copy(transfers, TO_DEVICE, next, host_copy_bytes(host_copy[id]), size);
        else
            transfers_add(transfers, model->weights[id], next, NULL);
        weights->places[id] = next;
        next = devmem_at(next, size);
    }
    EACH_BLOCK (block, weights->range) {
        if (block->mixer != MIXER_MOE)
            continue;
        struct expert_cache *cache = &weights->expert_caches[block - model->blocks];
        *cache = (struct expert_cache){ &block->moe,        weights->account->budget->backend, weights->loader,
                                        weights->offloaded, first_place_of(model, block),      next };
        expert_cache_init(cache);
        next = devmem_at(next, addresses_bytes(block));
    }
    return 0;
}

struct initial_load {
    struct load_batch load;
    struct host_copy **trunk;
    bool whole;
};

static void end_initial_load(struct weights *weights, bool arrived)
{
    AUTO_FREE struct initial_load *initial_load = TAKE(weights->initial_load);
    free(initial_load->load.transfers.each);
    release_all(initial_load->trunk, weights->range.model->weight_count, true);
    for (struct expert_cache *cache = weights->expert_caches; initial_load->whole && cache < caches_end(weights);
         cache++)
        for (int i = 0; i < cache->slot_count; i++)
            expert_cache_settle(cache, &cache->slots[i], arrived);
}

int weights_begin(struct layer_range range, struct account *account, struct offloaded_model *offloaded,
                  uint64_t expert_capacity, struct load_progress *progress, struct weights **ret, struct err *err)
{
    AUTO(weights) *weights = xcalloc(1, sizeof *weights);
    *weights = (struct weights){ range, account, offloaded };
    weights->places = xcalloc(range.model->weight_count, sizeof *weights->places);
    weights->expert_caches = xcalloc(range.model->block_count, sizeof *weights->expert_caches);
    if (loader_new(account->budget->backend, &weights->loader, err) < 0)
        return -1;

    struct initial_load *initial_load = weights->initial_load = xcalloc(1, sizeof *initial_load);
    struct transfers *transfers = &initial_load->load.transfers;
    initial_load->trunk = xcalloc(range.model->weight_count, sizeof *initial_load->trunk);
    if (place_trunk(weights, initial_load->trunk, transfers, err) < 0 ||
        weights_resize(weights, expert_capacity, err) < 0) {
        end_initial_load(weights, false);
        return -1;
    }
    initial_load->whole = weights->expert_capacity == weights_expert_bytes(range).max;
    for (struct expert_cache *cache = weights->expert_caches; initial_load->whole && cache < caches_end(weights);
         cache++)
        for (int i = 0; i < cache->slot_count; i++)
            expert_cache_assign(cache, &cache->slots[i], i, COPY_NEVER, transfers);
    if ((initial_load->load.progress = progress))
        progress->total += transfers_bytes(transfers);
    loader_submit(weights->loader, &initial_load->load);
    *ret = TAKE(weights);
    return 0;
}

int weights_await(struct weights *weights, int ms, struct err *err)
{
    if (!weights->initial_load)
        return 1;
    struct load_batch *load = &weights->initial_load->load;
    if (!loader_wait(weights->loader, load, ms))
        return 0;
    bool arrived = !load->fault.code;
    if (!arrived)
        *err = load->fault;
    end_initial_load(weights, arrived);
    return arrived ? 1 : -1;
}

void weights_free(struct weights *weights)
{
    if (!weights)
        return;
    if (weights->initial_load) {
        loader_cancel(weights->loader, &weights->initial_load->load);
        end_initial_load(weights, false);
    }
    for (struct expert_cache *cache = weights->expert_caches; cache < caches_end(weights); cache++) {
        expert_prefetch_poll(cache, -1);
        expert_cache_done(cache, weights->account);
    }
    loader_free(weights->loader);
    account_release(weights->account, &weights->trunk);
    free(weights->expert_caches);
    free(weights->places);
    free(weights);
}

struct matrix weights_matrix(const struct weights *weights, struct linear linear)
{
    struct matrix matrix = source_shape(&weights->range.model->weights[linear.matrix].source);
    matrix.panels = weights->places[linear.matrix];
    matrix.bias = weights->places[linear.bias];
    return matrix;
}

struct norm weights_norm(const struct weights *weights, struct rms_norm norm)
{
    return (struct norm){ weights->places[norm.gain], norm.epsilon };
}

struct mlp_weights weights_mlp(const struct weights *weights, const struct mlp *mlp)
{
    return (struct mlp_weights){ weights_matrix(weights, mlp->gate), weights_matrix(weights, mlp->up),
                                 weights_matrix(weights, mlp->down), mlp->activation };
}

struct attend_op weights_attend_op(const struct weights *weights, const struct attention *attention)
{
    return (struct attend_op){
        .heads = attention->heads,
        .q_norm = weights_norm(weights, attention->q_norm),
        .k_norm = weights_norm(weights, attention->k_norm),
        .frequencies = attention->rope.frequencies,
        .rotary = attention->rope.size,
        .rotary_gain = attention->rope.gain,
        .scale = attention->scale,
        .window = attention->window,
        .sinks = weights->places[attention->sinks],
        .temperature_beta = attention->temperature_beta,
        .temperature_length = attention->temperature_length,
        .top_k = attention->indexer.top_k,
    };
}
