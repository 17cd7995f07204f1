#include "residency/placement.h"

#include "base/log.h"
#include "residency/evict.h"

/* A model that must be split anyway leaves room for at least this many tokens of context. */
enum { MIN_SPLIT_TOKENS = 4096 };

void placement_bind(struct resident *resident)
{
    struct residency *residency = resident->residency;
    resident->weights.budget = resident->context.budget = residency->budget;
    resident->host.budget = &residency->devices.ram;
    resident->runner.aux.account = (struct account){ residency->budget, .whole = &resident->context };
    resident->runner.ram = residency_uses_gpu(residency) ? &resident->host : &resident->context;
}

static void set_cpu_stages(struct resident *resident, int stages)
{
    const struct model *model = resident->info->model;
    resident->cpu_stages = stages;
    resident->mem_range = engine_bytes(resident_layer_range(resident));
    state_pool_split(resident->runner.states, layer_range_before(model, stages), &resident->host);
}

/* The GPU was not running, so models hold nothing but tokenizers and copies in the host cache. */
static void give_up_gpu(struct residency *residency, const struct err *err)
{
    snprintf(residency->devices.unavailable_reason, sizeof residency->devices.unavailable_reason, "%.380s", err->msg);
    log_warning("using the CPU, because %s", err->msg);
    residency->budget = &residency->devices.ram;
    struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link) {
        placement_bind(resident);
        resident->context.used = resident->tokenizer_bytes = atomic_exchange(&resident->host.used, 0);
        if (resident->info && !resident_is_retired(resident))
            set_cpu_stages(resident, 0);
    }
}

int placement_prepare(struct residency *residency, const struct resident *newcomer, struct err *err)
{
    if (!residency_uses_gpu(residency))
        return 1;
    if (residency_is_freeing(residency))
        return 0;
    int ready = gpu_prepare(&residency->gpu, newcomer ? newcomer->queue_order : 0, err);
    if (ready >= 0 || residency->gpu.required)
        return ready;
    give_up_gpu(residency, err);
    return 1;
}

/* The range's engine_bytes(), with a sequence of that many tokens. */
static struct mem_range bytes_with(struct layer_range range, const struct memory_budget *budget, size_t tokens)
{
    struct mem_range bytes = engine_bytes(range);
    uint64_t context = sequence_min_bytes(range, budget->backend, MIN(tokens, (size_t)range.model->context));
    return (struct mem_range){ bytes.min + context, bytes.max + context };
}

static struct mem_range gpu_bytes(const struct resident *resident, int stages, size_t tokens)
{
    return bytes_with(layer_range_from(resident->info->model, stages), resident->weights.budget, tokens);
}

static struct mem_range host_bytes(const struct resident *resident, int stages, size_t tokens)
{
    return bytes_with(layer_range_before(resident->info->model, stages), resident->host.budget, tokens);
}

static uint64_t gpu_room(const struct resident *resident, uint64_t fixed)
{
    uint64_t limit = resident->weights.budget->limit;
    return limit - MIN(limit, fixed);
}

/* Adds a margin, so that a conversation does not outgrow a new split at once. */
static size_t with_margin(size_t tokens)
{
    return MAX(tokens + tokens / 2, MIN_SPLIT_TOKENS);
}

static int fewest_cpu_stages(const struct resident *resident, size_t tokens, uint64_t room)
{
    int stages = 0;
    while (gpu_bytes(resident, stages, tokens).min > room ||
           !layer_range_is_closed(layer_range_from(resident->info->model, stages)))
        stages++;
    return stages;
}

/* An embedding table is only looked up. Unless it is the LM head too, it is the first thing to leave a card that is
 * short. */
static int choose_cpu_stages(const struct resident *resident, size_t tokens, uint64_t room)
{
    const struct model *model = resident->info->model;
    if (gpu_bytes(resident, 0, tokens).max <= room)
        return 0;
    int fewest = fewest_cpu_stages(resident, tokens, room);
    if (fewest <= 1)
        return MAX(fewest, model->embedding != model->head.matrix);
    int roomy = fewest_cpu_stages(resident, with_margin(tokens), room);
    return host_bytes(resident, roomy, with_margin(tokens)).min <= resident->host.budget->limit / 2 ? roomy : fewest;
}

bool placement_is_outgrown(const struct resident *resident, size_t tokens)
{
    return residency_uses_vram(resident->residency) && resident->runner.engine &&
           gpu_bytes(resident, resident->cpu_stages, tokens).min > gpu_room(resident, evict_pinned_bytes(resident));
}

/* A conversation that has been silent for five minutes is taken to be over. */
static size_t longest_recent(const struct resident *resident, size_t tokens)
{
    static const uint64_t RECENT_NS = 300000000000;
    return uv_hrtime() - resident->longest_used_at < RECENT_NS ? MAX(tokens, resident->longest_tokens) : tokens;
}

void placement_note_context(struct resident *resident, size_t tokens)
{
    if (longest_recent(resident, tokens) > tokens)
        return;
    resident->longest_tokens = tokens;
    resident->longest_used_at = uv_hrtime();
}

static int cpu_blocks(const struct resident *resident, int stages)
{
    return layer_range_first_block(layer_range_from(resident->info->model, stages));
}

/* A new split costs a load and the prefix cache. So the model must fit with room to spare, and unless all its blocks
 * then move to the GPU, its room must have grown by a good part. */
bool placement_can_improve(const struct resident *resident, size_t tokens)
{
    enum { GOOD_PART = 8 };
    if (resident->cpu_stages == 0 || resident->state != RESIDENT_READY || resident_is_retired(resident))
        return false;
    uint64_t limit = resident->weights.budget->limit;
    uint64_t room = gpu_room(resident, evict_pinned_bytes(resident) + budget_headroom(limit));
    tokens = longest_recent(resident, tokens);
    if (room <= resident->split_room && tokens >= resident->split_tokens)
        return false;
    int blocks = cpu_blocks(resident, choose_cpu_stages(resident, tokens + tokens / 2, room));
    return blocks < cpu_blocks(resident, resident->cpu_stages) &&
           (blocks == 0 || room > resident->split_room + limit / GOOD_PART);
}

int placement_check_prompt(const struct resident *resident, size_t tokens, struct err *err)
{
    uint64_t room = gpu_room(resident, evict_pinned_bytes(resident)), limit = resident->host.budget->limit;
    uint64_t needed = host_bytes(resident, fewest_cpu_stages(resident, tokens, room), tokens).min;
    if (needed <= limit || checkpoint_needs_unpacking(resident->info->checkpoint))
        return 0;
    return err_set(
        err, ERR_OUT_OF_MEMORY,
        "no room: with a prompt of %zu token%s, the model needs the %s that it can have of the GPU and %s of RAM, "
        "where the budget is %s; %s%s",
        tokens, plural_s(tokens), size_text(room).text, size_text(needed).text, size_text(limit).text,
        tokens > PAGE_POSITIONS ? "shorten it, or " : "", budget_remedy(resident->host.budget));
}

/* The RAM that is unused, or that only the host cache holds. */
static uint64_t host_capacity(struct residency *residency)
{
    return budget_unused(&residency->devices.ram) + host_cache_bytes(residency->gpu.host_cache);
}

/* Has the least recently used of the other split models give up its weights, or else its sequences. A busy one is taken
 * only with `may_drain`, and goes when its requests have ended. False if none can. */
static bool free_host(struct residency *residency, const struct resident *asker, bool may_drain)
{
    struct resident *other;
    TAILQ_FOREACH_REVERSE (other, &residency->residents, residents, link) {
        if (other == asker || other->cpu_stages == 0 || (other->holders > 0 && !may_drain))
            continue;
        if (other->runner.engine && !other->pinned) {
            resident_transition(other, ON_DRAIN);
            return true;
        }
        if (other->runner.cache.count > 0 && other->holders == 0 && !resident_is_changing(other)) {
            evict_prefix_cache(other);
            return true;
        }
    }
    return false;
}

bool placement_free_ram(struct resident *asker)
{
    if (asker->cpu_stages == 0 || host_capacity(asker->residency) >= 2 * STATE_SLAB_BYTES ||
        !free_host(asker->residency, asker, false))
        return false;
    uv_async_send(asker->residency->changed);
    return true;
}

bool placement_free_idle_ram(struct residency *residency)
{
    return free_host(residency, NULL, false);
}

bool placement_split(struct resident *newcomer, uint64_t fixed)
{
    struct residency *residency = newcomer->residency;
    if (!residency_uses_vram(residency))
        return true;
    int stages = choose_cpu_stages(newcomer, newcomer->demand.tokens_wanted, gpu_room(newcomer, fixed));
    if (stages != newcomer->cpu_stages &&
        newcomer->runner.cache.count > 0) { /* the cached sequences have the old split */
        evict_prefix_cache(newcomer);
        return false;
    }
    if (stages != newcomer->cpu_stages)
        set_cpu_stages(newcomer, stages);
    newcomer->split_room = gpu_room(newcomer, evict_pinned_bytes(newcomer));
    placement_note_context(newcomer, newcomer->demand.tokens_wanted);
    newcomer->split_tokens = newcomer->longest_tokens;
    struct mem_range cpu_part = host_bytes(newcomer, stages, newcomer->demand.tokens_wanted);
    return cpu_part.max <= host_capacity(residency) ||
           !free_host(residency, newcomer, cpu_part.min > host_capacity(residency));
}

/* If RAM cannot hold all the experts, the CPU's part and the host cache share it in proportion. */
static uint64_t cpu_part_capacity(struct resident *newcomer)
{
    struct mem_range cpu_part = engine_bytes(layer_range_before(newcomer->info->model, newcomer->cpu_stages));
    uint64_t kept = host_bytes(newcomer, newcomer->cpu_stages, with_margin(newcomer->demand.tokens_wanted)).min +
                    budget_headroom(newcomer->host.budget->limit);
    uint64_t room = host_capacity(newcomer->residency);
    uint64_t own = cpu_part.max - cpu_part.min, all = own + weights_expert_bytes(resident_layer_range(newcomer)).max;
    return cpu_part.min + (uint64_t)((double)(room - MIN(room, kept)) * (double)own / (double)MAX(all, 1));
}

struct placement placement_for_load(struct resident *newcomer, uint64_t granted)
{
    struct gpu *gpu = &newcomer->residency->gpu;
    if (!residency_uses_vram(newcomer->residency))
        return (struct placement){ &newcomer->weights, granted };
    if (!newcomer->offloaded)
        newcomer->offloaded = offloaded_model_new(gpu->host_cache, weights_offload_slots(newcomer->info->model));
    return (struct placement){
        .account = &newcomer->weights,
        .room = granted,
        .offloaded = newcomer->offloaded,
        .host = &newcomer->host,
        .miss_rates = gpu->miss_rates,
        .cpu_stages = newcomer->cpu_stages,
        .host_capacity = cpu_part_capacity(newcomer),
    };
}

void placement_update(struct residency *residency)
{
    struct devices *devices = &residency->devices;
    if (!devices->vram.backend)
        return;
    if (TAILQ_EMPTY(&residency->residents)) { /* whatever kept the GPU from starting may have passed */
        residency->budget = &devices->vram;
        *devices->unavailable_reason = '\0';
    }
    const struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        if (resident->runner.engine || resident->demand.wants_weights || resident->runner.cache.count > 0 ||
            (resident_is_changing(resident) && resident->state != RESIDENT_OPENING &&
             resident->state != RESIDENT_UNPACKING))
            return;
    gpu_rest(&residency->gpu);
}

char *placement_notice(const struct resident *resident)
{
    const char *unavailable_reason = resident->residency->devices.unavailable_reason;
    if (*unavailable_reason)
        return xformat("This runs on the CPU, because %s.", unavailable_reason);
    int blocks = resident->info->model->block_count, on_host = cpu_blocks(resident, resident->cpu_stages);
    if (on_host == 0)
        return NULL;
    return xformat("This model runs on the CPU for %d of its %d blocks, since the GPU had too little room when it was "
                   "loaded. They move back once there is room.",
                   on_host, blocks);
}
