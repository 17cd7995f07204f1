#include "residency/placement.h"

#include "base/log.h"
#include "residency/evict.h"

/* Tokens of context that a model leaves room for, at the least, if it must be divided anyway. */
enum { AMPLE_TOKENS = 4096 };

void tiers_bind(struct resident *resident)
{
    struct residency *residency = resident->residency;
    resident->weights.ledger = resident->context.ledger = residency->ledger;
    resident->host.ledger = &residency->devices.ram;
    resident->runner.extras.account = (struct account){ residency->ledger, .whole = &resident->context };
    resident->runner.ram = residency_uses_gpu(residency) ? &resident->host : &resident->context;
}

static void set_host_stages(struct resident *resident, int stages)
{
    const struct model *model = resident->profile->model;
    resident->host_stages = stages;
    resident->appetite = engine_bytes(resident_portion(resident));
    state_pool_divide(resident->runner.states, portion_before(model, stages), &resident->host);
}

/* Since it was not running, models have nothing but tokenizers and shelves. */
static void give_up_gpu(struct residency *residency, const struct err *err)
{
    snprintf(residency->devices.excuse, sizeof residency->devices.excuse, "%.380s", err->msg);
    log_warning("using the CPU, because %s", err->msg);
    residency->ledger = &residency->devices.ram;
    struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link) {
        tiers_bind(resident);
        resident->context.used = resident->tokenizer_bytes = atomic_exchange(&resident->host.used, 0);
        if (resident->profile && !resident->retired)
            set_host_stages(resident, 0);
    }
}

static bool is_being_freed(const struct residency *residency)
{
    const struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        if (resident->chore == CHORE_FREE)
            break;
    return resident != NULL;
}

int tiers_prepare(struct residency *residency, const struct resident *newcomer, struct err *err)
{
    if (!residency_uses_gpu(residency))
        return 1;
    if (is_being_freed(residency))
        return 0;
    int ready = gpu_prepare(&residency->gpu, newcomer ? newcomer->place : 0, err);
    if (ready >= 0 || residency->gpu.required)
        return ready;
    give_up_gpu(residency, err);
    return 1;
}

/* A portion's engine_bytes() with a sequence of that length. */
static struct appetite bytes_with(struct portion portion, const struct ledger *ledger, size_t tokens)
{
    struct appetite bytes = engine_bytes(portion);
    uint64_t context = sequence_least_bytes(portion, ledger->backend, MIN(tokens, (size_t)portion.model->context));
    return (struct appetite){ bytes.least + context, bytes.most + context };
}

static struct appetite gpu_bytes(const struct resident *resident, int stages, size_t tokens)
{
    return bytes_with(portion_from(resident->profile->model, stages), resident->weights.ledger, tokens);
}

static struct appetite host_bytes(const struct resident *resident, int stages, size_t tokens)
{
    return bytes_with(portion_before(resident->profile->model, stages), resident->host.ledger, tokens);
}

static uint64_t gpu_room(const struct resident *resident, uint64_t fixed)
{
    uint64_t budget = resident->weights.ledger->budget;
    return budget - MIN(budget, fixed);
}

/* So that a conversation does not outgrow it again at once. */
static size_t ample(size_t tokens)
{
    return MAX(tokens + tokens / 2, AMPLE_TOKENS);
}

static int fewest_host_stages(const struct resident *resident, size_t tokens, uint64_t room)
{
    int stages = 0;
    while (gpu_bytes(resident, stages, tokens).least > room)
        stages++;
    return stages;
}

/* An embedding is only looked up, so unless it is the head too it is the first thing to leave a card that is short. */
static int choose_host_stages(const struct resident *resident, size_t tokens, uint64_t room)
{
    const struct model *model = resident->profile->model;
    if (gpu_bytes(resident, 0, tokens).most <= room)
        return 0;
    int fewest = fewest_host_stages(resident, tokens, room);
    if (fewest <= 1)
        return MAX(fewest, model->embedding != model->head.matrix);
    int roomy = fewest_host_stages(resident, ample(tokens), room);
    return host_bytes(resident, roomy, ample(tokens)).least <= resident->host.ledger->budget / 2 ? roomy : fewest;
}

bool tiers_is_outgrown(const struct resident *resident, size_t tokens)
{
    return residency_uses_gpu(resident->residency) && resident->runner.engine &&
           gpu_bytes(resident, resident->host_stages, tokens).least > gpu_room(resident, room_pinned_beside(resident));
}

int tiers_check_prompt(const struct resident *resident, size_t tokens, struct err *err)
{
    uint64_t room = gpu_room(resident, room_pinned_beside(resident)), budget = resident->host.ledger->budget;
    uint64_t needed = host_bytes(resident, fewest_host_stages(resident, tokens, room), tokens).least;
    if (needed <= budget || checkpoint_needs_unpacking(resident->profile->checkpoint))
        return 0;
    return err_set(
        err, ERR_OUT_OF_MEMORY,
        "no room: with a prompt of %zu token%s, the model needs the %s that it can have of the GPU and %s of RAM, "
        "where the budget is %s; %s%s",
        tokens, tokens == 1 ? "" : "s", size_text(room).text, size_text(needed).text, size_text(budget).text,
        tokens > PAGE_POSITIONS ? "shorten it, or " : "", ledger_remedy(resident->host.ledger));
}

/* What nothing but the stash has. */
static uint64_t host_room(struct residency *residency)
{
    return ledger_unused(&residency->devices.ram) + stash_bytes(residency->gpu.stash);
}

/* Has the least recently used of the other divided models give up its weights, or else its sequences. One that is busy
 * goes when its requests have ended, and only if the need is `dire`. False if none can. */
static bool free_host(struct residency *residency, const struct resident *asker, bool dire)
{
    struct resident *other;
    TAILQ_FOREACH_REVERSE (other, &residency->residents, residents, link) {
        if (other == asker || other->host_stages == 0 || (other->holders > 0 && !dire))
            continue;
        if (other->runner.engine && !other->pinned)
            return other->draining = true;
        if (other->runner.cache.count > 0 && other->holders == 0 && other->chore == CHORE_NONE) {
            room_forget_sequences(other);
            return true;
        }
    }
    return false;
}

bool tiers_free_ram(struct resident *asker)
{
    if (asker->host_stages == 0 || host_room(asker->residency) >= 2 * STATE_SLAB_BYTES ||
        !free_host(asker->residency, asker, false))
        return false;
    uv_async_send(asker->residency->changed);
    return true;
}

bool tiers_free_idle_ram(struct residency *residency)
{
    return free_host(residency, NULL, false);
}

bool tiers_divide(struct resident *newcomer, uint64_t fixed)
{
    struct residency *residency = newcomer->residency;
    if (!residency_uses_gpu(residency))
        return true;
    int stages = choose_host_stages(newcomer, newcomer->tokens_wanted, gpu_room(newcomer, fixed));
    if (stages != newcomer->host_stages && newcomer->runner.cache.count > 0) { /* they are divided in the old way */
        room_forget_sequences(newcomer);
        return false;
    }
    if (stages != newcomer->host_stages)
        set_host_stages(newcomer, stages);
    struct appetite front = host_bytes(newcomer, stages, newcomer->tokens_wanted);
    return front.most <= host_room(residency) || !free_host(residency, newcomer, front.least > host_room(residency));
}

/* If RAM cannot hold all the experts, the CPU's part and the stash share it in proportion. */
static uint64_t front_room(struct resident *newcomer)
{
    struct appetite front = engine_bytes(portion_before(newcomer->profile->model, newcomer->host_stages));
    uint64_t kept = host_bytes(newcomer, newcomer->host_stages, ample(newcomer->tokens_wanted)).least +
                    policy_headroom(newcomer->host.ledger->budget);
    uint64_t room = host_room(newcomer->residency);
    uint64_t own = front.most - front.least, all = own + weights_expert_bytes(resident_portion(newcomer)).most;
    return front.least + (uint64_t)((double)(room - MIN(room, kept)) * (double)own / (double)MAX(all, 1));
}

struct placement tiers_place(struct resident *newcomer, uint64_t grant)
{
    struct gpu *gpu = &newcomer->residency->gpu;
    if (!residency_uses_gpu(newcomer->residency))
        return (struct placement){ &newcomer->weights, grant };
    if (!newcomer->shelf)
        newcomer->shelf = shelf_new(gpu->stash, weights_shelf_places(newcomer->profile->model));
    return (struct placement){
        .account = &newcomer->weights,
        .room = grant,
        .shelf = newcomer->shelf,
        .host = &newcomer->host,
        .host_assists = gpu->misses == MISSES_COMPUTED,
        .host_stages = newcomer->host_stages,
        .host_room = front_room(newcomer),
    };
}

void tiers_tend(struct residency *residency)
{
    struct devices *devices = &residency->devices;
    if (!devices->vram.backend)
        return;
    if (TAILQ_EMPTY(&residency->residents)) { /* whatever kept it from starting may have passed */
        residency->ledger = &devices->vram;
        *devices->excuse = '\0';
    }
    const struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        if (resident->runner.engine || resident->wants_weights || resident->runner.cache.count > 0 ||
            resident->chore > CHORE_UNPACK)
            return;
    gpu_rest(&residency->gpu);
}

char *tiers_notice(const struct resident *resident)
{
    const char *excuse = resident->residency->devices.excuse;
    if (*excuse)
        return xformat("This runs on the CPU, because %s.", excuse);
    int blocks = resident->profile->model->block_count, on_host = portion_first_block(resident_portion(resident));
    if (on_host == 0)
        return NULL;
    return xformat("This model runs on the CPU for %d of its %d blocks, since the GPU had too little room when it was "
                   "loaded. After `moe unload` it is placed afresh.",
                   on_host, blocks);
}
