#include "engine/layers/residual.h"

const struct mixer_kind *mixer_of(const struct block *block)
{
    static const struct mixer_kind *const kinds[MIXER_COUNT] = {
        [MIXER_ATTENTION] = &mixer_attention,
        [MIXER_SHARED_KV] = &mixer_shared_kv,
        [MIXER_LATENT_ATTENTION] = &mixer_latent_attention,
        [MIXER_MLP] = &mixer_dense,
        [MIXER_MOE] = &mixer_moe,
        [MIXER_MAMBA] = &mixer_mamba,
        [MIXER_DELTA_NET] = &mixer_delta_net,
        [MIXER_SHORT_CONV] = &mixer_short_conv,
        [MIXER_PER_LAYER_EMBEDDING] = &mixer_per_layer_embedding,
        [MIXER_NGRAM_EMBEDDING] = &mixer_ngram_embedding,
    };
    return kinds[block->mixer];
}

/* The most bytes of experts that one engine_resize() offloads from a GPU, which take about 50 ms to copy. */
enum { OFFLOADED_AT_ONCE = 256 << 20 };

static void raise_needs(struct needs *most, struct needs needs)
{
    most->scratch = MAX(most->scratch, needs.scratch);
    most->workspace = MAX(most->workspace, needs.workspace);
}

/* The most scratch and workspace that any step in the range needs for a row. */
static struct needs most_needs(struct layer_range range)
{
    struct needs most = { .workspace = workspace_bytes(range.model->hidden_size) };
    raise_needs(&most, streams_mix_needs(range.model, &range.model->mix));
    EACH_BLOCK (block, range) {
        raise_needs(&most, mixer_of(block)->needs(range.model, block));
        raise_needs(&most, streams_mix_needs(range.model, &block->mix));
    }
    return most;
}

static size_t workspace_size(struct layer_range range)
{
    return BATCH_MAX_ROWS * most_needs(range).workspace;
}

static size_t scratch_bytes(struct layer_range range)
{
    if (range.first == range.end)
        return 0;
    size_t floats = layer_range_has_head(range) ? (size_t)HEAD_MAX_ROWS * range.model->vocab_size : 0;
    floats = MAX(floats, BATCH_MAX_ROWS * most_needs(range).scratch);
    return roundup(floats * sizeof(float), 64) + (size_t)MAX_SCRATCH_PARTS * 64 + workspace_size(range);
}

static uint64_t fixed_bytes(struct layer_range range)
{
    return weights_trunk_bytes(range) + scratch_bytes(range) +
           pass_bytes(range, BATCH_MAX_ROWS + HALF_PASS_ROWS + SHORT_PASS_ROWS);
}

struct mem_range engine_bytes(struct layer_range range)
{
    struct mem_range experts = weights_expert_bytes(range);
    return (struct mem_range){ fixed_bytes(range) + experts.min, fixed_bytes(range) + experts.max };
}

int engine_begin(struct layer_range range, const struct placement *placement, struct load_progress *progress,
                 struct engine **ret, struct err *err)
{
    struct account *account = placement->account;
    struct engine *engine = *ret = xcalloc(1, sizeof *engine);
    *engine = (struct engine){ range.model, range, account, account->budget->backend, weights_expert_bytes(range) };
    engine->logits = xcalloc(range.model->vocab_size, sizeof *engine->logits);
    uint64_t expert_capacity = placement->room - MIN(placement->room, fixed_bytes(range));
    if (account_allocate(account, scratch_bytes(range), "working memory", &engine->scratch, err) < 0)
        return -1;
    if (engine->scratch.at)
        engine->workspace = devmem_at(engine->scratch.at, engine->scratch.size - workspace_size(range));
    return weights_begin(range, account, placement->offloaded, expert_capacity, progress, &engine->weights, err);
}

static int load_range(struct layer_range range, const struct placement *placement, struct load_progress *progress,
                      struct engine **ret, struct err *err)
{
    return engine_begin(range, placement, progress, ret, err) < 0 ? -1 : weights_await((*ret)->weights, -1, err);
}

int engine_load(const struct model *model, const struct placement *placement, struct load_progress *progress,
                struct engine **ret, struct err *err)
{
    AUTO(engine) *engine = NULL;
    if (load_range(layer_range_from(model, placement->cpu_stages), placement, progress, &engine, err) < 0)
        return -1;
    struct placement cpu_part = { placement->host, placement->host_capacity };
    if (placement->cpu_stages &&
        load_range(layer_range_before(model, placement->cpu_stages), &cpu_part, progress, &engine->cpu_part, err) < 0)
        return -1;
    struct cpu_experts *cpu_experts = &engine->cpu_experts;
    cpu_experts->rates = placement->miss_rates;
    struct err ignored; /* with no RAM for this scratch, missed experts are copied to the GPU instead */
    if (cpu_experts->rates.computed > cpu_experts->rates.copied &&
        account_allocate(placement->host, cpu_experts_bytes(engine->range), "experts", &cpu_experts->memory,
                         &ignored) == 0)
        cpu_experts->account = placement->host;
    *ret = TAKE(engine);
    return 0;
}

void engine_offload(struct engine *engine, struct load_progress *progress)
{
    if (engine->weights->offloaded)
        weights_offload(engine->weights, progress);
}

void engine_free(struct engine *engine)
{
    if (!engine)
        return;
    engine_free(engine->cpu_part);
    weights_free(engine->weights);
    account_release(engine->cpu_experts.account, &engine->cpu_experts.memory);
    account_release(engine->account, &engine->scratch);
    free(engine->logits);
    free(engine);
}

struct expert_status engine_experts(const struct engine *engine)
{
    return (struct expert_status){ engine->weights->expert_capacity, engine->expert_bytes, engine->expert_hits,
                                   engine->expert_misses };
}

bool engine_resize(struct engine *engine, uint64_t room)
{
    struct weights *weights = engine->weights;
    uint64_t before = weights->expert_capacity, step = weights->offloaded ? before - MIN(before, OFFLOADED_AT_ONCE) : 0;
    struct err ignored; /* a failure to grow leaves the old slots, which are enough to run */
    return weights_resize(weights, MAX(room, step), &ignored) == 0 && weights->expert_capacity < before &&
           weights->expert_capacity > room && step > room;
}

int engine_check(const struct engine *engine, struct err *err)
{
    const char *fault = engine->backend->fault ? engine->backend->fault(engine->backend) : NULL;
    return fault ? err_set(err, ERR_INTERRUPTED, "the GPU failed: %s", fault) : 0;
}
