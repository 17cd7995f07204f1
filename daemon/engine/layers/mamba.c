/* Mamba-2. A pass changes its state in place, and that cannot be wound back, so a sequence can be forked only at its
 * end or at a mark, where a copy is kept. A copy never changes, so forks share it. Each guess has a state of its own.
 */
#include "engine/layers/mixer.h"

#include <assert.h>

struct recurrent_state {
    struct page *live;
    struct snapshot {
        struct page *page;
        int position; /* it is filled by the pass that gets there */
    } snapshots[SNAPSHOT_COUNT];
    struct page *draft_states[MAX_DRAFT_TOKENS];
};

static size_t state_bytes(const struct backend *backend, const struct block *block)
{
    return backend->scan_bytes(backend, &block->mamba.shape);
}

static struct page *take(const struct layer_state *layer, struct err *err)
{
    return slabs_take(layer_state_slabs(layer, state_bytes(layer_state_backend(layer), layer->block)), err);
}

static void accept_drafts(void *at, int count)
{
    struct recurrent_state *state = at;
    if (count == 0)
        return;
    struct page *before = state->live;
    state->live = state->draft_states[count - 1];
    state->draft_states[count - 1] = before;
}

static void free_draft_state(void *at)
{
    struct recurrent_state *state = at;
    for (int i = 0; i < MAX_DRAFT_TOKENS; i++)
        page_unref(TAKE(state->draft_states[i]));
}

static void free_state(void *at)
{
    struct recurrent_state *state = at;
    free_draft_state(state);
    page_unref(state->live);
    for (int i = 0; i < SNAPSHOT_COUNT; i++)
        page_unref(state->snapshots[i].page);
    free(state);
}

/* The latest state that is whole, from at most `length` positions. */
static struct snapshot latest(const struct layer_state *layer, int length)
{
    const struct recurrent_state *state = *layer->state;
    if (length == layer->sequence->length && !layer->sequence->in_pass)
        return (struct snapshot){ state->live, length };
    struct snapshot best = { 0 };
    for (const struct snapshot *own = state->snapshots; own < state->snapshots + SNAPSHOT_COUNT; own++)
        if (own->page && own->position <= length && own->position > best.position)
            best = *own;
    return best;
}

static int reusable(const struct layer_state *layer, int length)
{
    return latest(layer, length).position;
}

static int fork_state(const struct layer_state *layer, int length, void **ret, struct err *err)
{
    const struct recurrent_state *parent = *layer->state;
    const struct page *from = latest(layer, length).page;
    assert(from);
    struct recurrent_state *state = *ret = xcalloc(1, sizeof *state);
    for (int i = 0; i < SNAPSHOT_COUNT; i++)
        if (parent->snapshots[i].page && parent->snapshots[i].position <= length)
            state->snapshots[i] =
                (struct snapshot){ page_ref(parent->snapshots[i].page), parent->snapshots[i].position };
    if (!(state->live = take(layer, err)))
        return -1;
    struct backend *backend = layer_state_backend(layer);
    backend->copy(backend, state->live->at, from->at, state_bytes(backend, layer->block));
    return 0;
}

static bool passes(const struct sequence *sequence, int count, int position)
{
    return position > sequence->length && position <= sequence->length + count;
}

static int reserve(const struct layer_state *layer, int count, struct err *err)
{
    struct recurrent_state *state = *layer->state = *layer->state ?: xcalloc(1, sizeof *state);
    for (int i = 0; i < SNAPSHOT_COUNT; i++) {
        struct snapshot *snapshot = &state->snapshots[i];
        int position = layer->sequence->snapshot_positions[i];
        bool wanted = passes(layer->sequence, count, position);
        if (wanted || snapshot->position > layer->sequence->length) { /* the second: from a try that failed */
            page_unref(snapshot->page);
            *snapshot = wanted ? (struct snapshot){ take(layer, err), position } : (struct snapshot){ 0 };
        }
        if (wanted && !snapshot->page)
            return -1;
    }
    for (int i = 0; i < layer->sequence->drafts; i++)
        if (!state->draft_states[i] && !(state->draft_states[i] = take(layer, err)))
            return -1;
    return state->live || (state->live = take(layer, err)) ? 0 : -1;
}

static struct footprint footprint(const struct backend *backend, const struct block *block)
{
    return (struct footprint){ 0, (1 + SNAPSHOT_COUNT) * state_bytes(backend, block), state_bytes(backend, block) };
}

static int input_width(const struct scan_shape *shape)
{
    return scan_width(shape) + scan_convolved(shape) + shape->heads;
}

static struct needs needs(const struct model *model, const struct block *block)
{
    (void)model;
    const struct scan_shape *shape = &block->mamba.shape;
    return (struct needs){ (size_t)input_width(shape) + scan_width(shape), spare_bytes(scan_width(shape)) };
}

/* Cuts a feed at each snapshot that it passes, and at each guess. Returns how many stretches that makes. */
static int cut(const struct batch_entry *entry, const struct recurrent_state *state, struct stretch *stretches)
{
    _Static_assert(SNAPSHOT_COUNT == 2, "they are sorted by one comparison");
    int count = 0, at = entry->sequence->length, first = state->snapshots[1].position < state->snapshots[0].position;
    struct devmem *from = at ? state->live->at : NULL;
    for (int i = 0; i < SNAPSHOT_COUNT; i++) {
        const struct snapshot *snapshot = &state->snapshots[first ^ i];
        if (!passes(entry->sequence, entry->count, snapshot->position))
            continue;
        stretches[count++] = (struct stretch){ snapshot->position - at, from, snapshot->page->at };
        from = snapshot->page->at;
        at = snapshot->position;
    }
    int drafts = entry->sequence->drafts;
    stretches[count++] =
        (struct stretch){ entry->sequence->length + entry->count - drafts - at, from, state->live->at };
    for (int i = 0; i < drafts; i++, count++)
        stretches[count] = (struct stretch){ 1, stretches[count - 1].to, state->draft_states[i]->at };
    return count;
}

static void run(struct layer_ctx *ctx)
{
    const struct pass *pass = ctx->pass;
    const struct weights *weights = pass->engine->weights;
    const struct mamba *mamba = &ctx->block->mamba;
    struct stretch stretches[BATCH_MAX_ROWS * (1 + SNAPSHOT_COUNT)];
    struct scan_op op = {
        .shape = mamba->shape,
        .stretches = stretches,
        .kernel = weights->places[mamba->kernel],
        .kernel_bias = weights->places[mamba->kernel_bias],
        .log_rate = weights->places[mamba->log_rate],
        .skip = weights->places[mamba->skip],
        .step_bias = weights->places[mamba->step_bias],
        .least_step = mamba->least_step,
        .most_step = mamba->most_step,
        .norm = weights_norm(weights, mamba->norm),
    };
    for (const struct batch_entry *entry = pass->entries; entry < pass->entries + pass->entry_count; entry++)
        op.stretch_count += cut(entry, entry->sequence->states[pass->block], stretches + op.stretch_count);
    op.x = layer_project(ctx, ctx->input, mamba->in);
    op.out = layer_scratch(ctx, scan_width(&mamba->shape));
    pass->engine->backend->scan(pass->engine->backend, &op);
    layer_add(ctx, op.out, mamba->out);
}

static const struct state_kind recurrent = { free_state, reusable,      fork_state,      reserve,
                                             footprint,  accept_drafts, free_draft_state };
const struct mixer_kind mixer_mamba = { needs, { run }, &recurrent };
