/* A mixture of experts. While all of a block's experts are in memory, the router's choices stay on the device.
 * Otherwise the experts run in rounds (see expert_stream.h). Each writes its own results, which are summed at the end,
 * so the output is the same to the bit whichever experts were cached. The exception is a GPU whose misses are computed
 * on the CPU. The slices of a long pass share one stream, and each runs its own rows in every round. */
#include "engine/layers/mixer.h"
#include "engine/long_pass.h"
#include "engine/memory/expert_prefetch.h"

/* The parts of the pass's `carried` buffer, which one step of the block leaves for the next. */
enum { CHOICES, RESULTS, LATENT_IN, LATENT_OUT, PARTS };

/* A batch with this many rows more than it has sequences counts as a prefill. */
enum { PROMPT_ROWS = 16 };

static size_t carried_before(const struct moe *moe, int part)
{
    size_t active = moe->routing.active, latent = moe->latent_in.matrix ? moe->hidden_size : 0, floats = 0;
    const size_t sizes[PARTS] = { active * sizeof(struct choice) / sizeof(float), active * moe->hidden_size, latent,
                                  latent };
    while (part--)
        floats += sizes[part];
    return floats;
}

static struct devmem *carried(const struct layer_ctx *ctx, int part)
{
    return devmem_at(ctx->pass->carried, ctx->pass->capacity * sizeof(float) * carried_before(&ctx->block->moe, part));
}

static struct needs needs(const struct model *model, const struct block *block)
{
    const struct moe *moe = &block->moe;
    size_t active = moe->routing.active;
    size_t shared = moe->shared.intermediate_size + (moe->shared_gate.matrix ? model->hidden_size + 1 : 0);
    return (struct needs){
        .scratch = MAX(MAX((size_t)moe->count, shared), active * moe->intermediate_size),
        .workspace = MAX(active * workspace_bytes(moe->intermediate_size),
                         workspace_bytes(MAX(moe->shared.intermediate_size, moe->hidden_size))),
        .carried = carried_before(moe, PARTS),
    };
}

static struct expert_cache *cache_of(const struct layer_ctx *ctx)
{
    return &ctx->pass->engine->weights->expert_caches[ctx->pass->block];
}

static void route(struct layer_ctx *ctx)
{
    struct engine *engine = ctx->pass->engine;
    const struct moe *moe = &ctx->block->moe;
    struct route_op op = {
        .input = ctx->input,
        .router = weights_matrix(engine->weights, moe->router),
        .routing = moe->routing,
        .score_bias = engine->weights->places[moe->score_bias],
        .scores = layer_scratch(ctx, moe->count),
        .choices = carried(ctx, CHOICES),
        .expert_scales = engine->weights->places[moe->expert_scales],
    };
    if (moe->router_norm.gain)
        op.input.norm = weights_norm(engine->weights, moe->router_norm);
    engine->backend->route(engine->backend, &op);
    if (moe->router_norm.gain) { /* `normed` has the router's input, and the experts need their own */
        struct normalize_op own = { op.input.x, op.input.normed, op.input.rows, op.router.cols, ctx->input.norm };
        engine->backend->normalize(engine->backend, &own);
    }
}

static void add_gated_shared(struct layer_ctx *ctx, struct input input)
{
    int width = ctx->pass->engine->model->hidden_size;
    struct devmem *shared = layer_scratch(ctx, width);
    struct elementwise_op op = {
        .width = width,
        .x = { layer_project(ctx, input, ctx->block->moe.shared_gate), 1 },
        .y = { shared, width },
        .out = { ctx->out, width },
        .unary = UNARY_SIGMOID,
        .broadcast = true,
        .scale = 1,
        .add = true,
    };
    struct layer_ctx apart = *ctx;
    apart.out = shared;
    layer_clear(ctx, shared, width);
    layer_add_mlp(&apart, input, &ctx->block->moe.shared);
    layer_elementwise(ctx, op);
}

static void run_trunk(struct layer_ctx *ctx)
{
    struct engine *engine = ctx->pass->engine;
    const struct moe *moe = &ctx->block->moe;
    struct input input = layer_input(ctx, ctx->input.normed);
    if (moe->shared_gate.matrix)
        add_gated_shared(ctx, input);
    else if (moe->shared.intermediate_size)
        layer_add_mlp(ctx, input, &moe->shared);
    if (moe->latent_in.matrix)
        engine_matmul(engine, input, moe->latent_in, carried(ctx, LATENT_IN), 1);
}

/* Leaves `table` and `out` for run_listed() to set. */
static struct experts_op describe_experts(struct layer_ctx *ctx)
{
    const struct moe *moe = &ctx->block->moe;
    bool latent = moe->latent_in.matrix;
    return (struct experts_op){
        .input = layer_input(ctx, latent ? carried(ctx, LATENT_IN) : ctx->input.normed),
        .experts = moe->count,
        .active = moe->routing.active,
        .shape = cache_of(ctx)->shape,
        .choices = carried(ctx, CHOICES),
        .scale = latent ? 1 : ctx->scale,
        .add = !latent,
        .hidden = layer_scratch(ctx, (size_t)moe->routing.active * moe->intermediate_size),
        .results = carried(ctx, RESULTS),
    };
}

/* Runs the experts that `addresses` lists, which may be NULL. If they are the `last`, also sums all the results. */
static void run_listed(struct layer_ctx *ctx, struct experts_op op, struct devmem *addresses, bool last)
{
    struct backend *backend = ctx->pass->engine->backend;
    const struct moe *moe = &ctx->block->moe;
    bool latent = moe->latent_in.matrix;
    op.table = addresses;
    if (last)
        op.out = latent ? carried(ctx, LATENT_OUT) : ctx->out;
    backend->experts(backend, &op);
    if (latent && last)
        layer_add(ctx, op.out, moe->latent_out);
}

/* Downloads the choices of all the slices, and returns their rows. Those of a long pass are first gathered in the
 * workspace, so that the host waits only once. */
static int download_choices(const struct layer_ctx *ctx)
{
    _Static_assert(LONG_PASS_ROWS * sizeof(struct choice) <= BATCH_MAX_ROWS * 64, "see needs() and workspace_bytes()");
    struct pass *pass = ctx->pass;
    struct backend *backend = pass->engine->backend;
    size_t active = ctx->block->moe.routing.active, row_bytes = active * sizeof *pass->choices, rows = 0;
    struct devmem *all = pass->next ? pass->engine->workspace : carried(ctx, CHOICES);
    for (struct layer_ctx each = *ctx; each.pass; rows += each.pass->rows, each.pass = each.pass->next)
        if (pass->next)
            backend->copy(backend, devmem_at(all, rows * row_bytes), carried(&each, CHOICES),
                          each.pass->rows * row_bytes);
    GROW(pass->choices, pass->choice_capacity, rows * active);
    backend->download(backend, pass->choices, all, rows * row_bytes);
    return (int)rows;
}

/* The experts of a long pass have too many rows for the CPU. */
static void begin_stream(struct layer_ctx *ctx, const struct experts_op *op)
{
    struct pass *pass = ctx->pass;
    struct engine *engine = pass->engine;
    int rows = download_choices(ctx);
    bool prompt = rows - pass->entry_count >= PROMPT_ROWS;
    int misses = expert_stream_begin(&pass->stream, cache_of(ctx), pass->choices, rows, prompt);
    engine->expert_hits += rows * op->active - misses;
    engine->expert_misses += misses;
    if (!pass->next)
        cpu_experts_take(&engine->cpu_experts, &pass->cpu_list, &pass->stream, op);
}

/* Call this in the first round only, when the device is idle and the experts that the round needs are pinned. */
static void prefetch_missed(const struct expert_stream *stream, const struct cpu_expert_list *list)
{
    for (int i = 0; i < list->count && !stream->is_prefill; i++)
        expert_prefetch_consider(stream->cache, list->experts[i].needed.expert);
    if (stream->cache->offloaded)
        expert_prefetch_complete(stream->cache);
    expert_prefetch_start(stream->cache);
}

/* Returns PASS_GOING if the round has experts for the device or for the CPU. */
static enum pass_status begin_round(struct layer_ctx *ctx, const struct experts_op *op)
{
    struct expert_stream *stream = &ctx->pass->stream;
    const struct cpu_expert_list *list = &ctx->pass->cpu_list;
    bool first = !stream->cache;
    if (first)
        begin_stream(ctx, op);
    if (expert_stream_next(stream, list->count == 0, ctx->err) < 0)
        return PASS_FAILED;
    if (first)
        prefetch_missed(stream, list);
    return stream->runnable_count || list->count ? PASS_GOING : PASS_WAITING;
}

static void run_round(struct layer_ctx *ctx, struct experts_op op)
{
    struct pass *pass = ctx->pass->first;
    struct backend *backend = pass->engine->backend;
    struct expert_stream *stream = &pass->stream;
    if (ctx->pass == pass)
        ctx->status = begin_round(ctx, &op);
    if ((ctx->again = ctx->status != PASS_GOING))
        return;

    bool on_cpu = pass->cpu_list.count > 0, last = !stream->pending_count && !on_cpu, last_slice = !ctx->pass->next;
    if (stream->runnable_count) {
        expert_cache_list(stream->cache, stream->runnable, stream->runnable_count);
        run_listed(ctx, op, stream->cache->addresses, last);
        if (!last && last_slice && backend->submit) /* the GPU computes while the host works or waits */
            backend->submit(backend);
    }
    if (on_cpu)
        cpu_experts_run(&pass->engine->cpu_experts, &pass->cpu_list, stream, &op, pass->choices);
    if ((ctx->next_round = stream->pending_count || pass->cpu_list.count))
        return;
    if (on_cpu)
        run_listed(ctx, op, NULL, true);
    if (last_slice)
        expert_stream_end(stream);
}

/* A long pass always takes a stream, whose pins keep the experts in memory from one slice to the next. */
static void run_experts(struct layer_ctx *ctx)
{
    const struct pass *pass = ctx->pass->first;
    struct expert_cache *cache = cache_of(ctx);
    struct experts_op op = describe_experts(ctx);
    expert_prefetch_poll(cache, 0);
    if (pass->next || pass->stream.cache || cache->ready_count < cache->moe->count) {
        run_round(ctx, op);
        return;
    }
    expert_cache_list_all(cache);
    run_listed(ctx, op, cache->addresses, true);
    ctx->pass->engine->expert_hits += op.input.rows * op.active;
}

const struct mixer_kind mixer_moe = { .needs = needs, .steps = { route, run_trunk, run_experts } };
