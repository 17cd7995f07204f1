/* Mamba-2. A pass changes its state in place, and that cannot be wound back, so a sequence can be forked only at its
 * end or at a mark, where a copy is kept. A copy never changes, so forks share it. Each guess has a state of its own.
 */
#include "engine/layers/mixer.h"

#include <assert.h>

struct recurrent {
    struct piece *live;
    struct snapshot {
        struct piece *piece;
        int position; /* it is filled by the pass that gets there */
    } snapshots[MARK_COUNT];
    struct piece *guessed[MAX_GUESSES];
};

static size_t state_bytes(const struct backend *backend, const struct block *block)
{
    return backend->scan_bytes(backend, &block->mamba.shape);
}

static struct piece *take(const struct memory *memory, struct err *err)
{
    return slabs_take(memory_slabs(memory, state_bytes(memory_backend(memory), memory->block)), err);
}

static void keep_guesses(void *at, int count)
{
    struct recurrent *state = at;
    if (count == 0)
        return;
    struct piece *before = state->live;
    state->live = state->guessed[count - 1];
    state->guessed[count - 1] = before;
}

static void relax(void *at)
{
    struct recurrent *state = at;
    for (int i = 0; i < MAX_GUESSES; i++)
        piece_drop(TAKE(state->guessed[i]));
}

static void free_state(void *at)
{
    struct recurrent *state = at;
    relax(state);
    piece_drop(state->live);
    for (int i = 0; i < MARK_COUNT; i++)
        piece_drop(state->snapshots[i].piece);
    free(state);
}

/* The latest state that is whole, from at most `length` positions. */
static struct snapshot latest(const struct memory *memory, int length)
{
    const struct recurrent *state = *memory->state;
    if (length == memory->sequence->length && !memory->sequence->in_pass)
        return (struct snapshot){ state->live, length };
    struct snapshot best = { 0 };
    for (const struct snapshot *own = state->snapshots; own < state->snapshots + MARK_COUNT; own++)
        if (own->piece && own->position <= length && own->position > best.position)
            best = *own;
    return best;
}

static int reusable(const struct memory *memory, int length)
{
    return latest(memory, length).position;
}

static int fork_state(const struct memory *memory, int length, void **ret, struct err *err)
{
    const struct recurrent *parent = *memory->state;
    const struct piece *from = latest(memory, length).piece;
    assert(from);
    struct recurrent *state = *ret = xcalloc(1, sizeof *state);
    for (int i = 0; i < MARK_COUNT; i++)
        if (parent->snapshots[i].piece && parent->snapshots[i].position <= length)
            state->snapshots[i] =
                (struct snapshot){ piece_share(parent->snapshots[i].piece), parent->snapshots[i].position };
    if (!(state->live = take(memory, err)))
        return -1;
    struct backend *backend = memory_backend(memory);
    backend->copy(backend, state->live->at, from->at, state_bytes(backend, memory->block));
    return 0;
}

static bool passes(const struct sequence *sequence, int count, int position)
{
    return position > sequence->length && position <= sequence->length + count;
}

static int reserve(const struct memory *memory, int count, struct err *err)
{
    struct recurrent *state = *memory->state = *memory->state ?: xcalloc(1, sizeof *state);
    for (int i = 0; i < MARK_COUNT; i++) {
        struct snapshot *snapshot = &state->snapshots[i];
        int mark = memory->sequence->marks[i];
        bool wanted = passes(memory->sequence, count, mark);
        if (wanted || snapshot->position > memory->sequence->length) { /* the second: from a try that failed */
            piece_drop(snapshot->piece);
            *snapshot = wanted ? (struct snapshot){ take(memory, err), mark } : (struct snapshot){ 0 };
        }
        if (wanted && !snapshot->piece)
            return -1;
    }
    for (int i = 0; i < memory->sequence->guesses; i++)
        if (!state->guessed[i] && !(state->guessed[i] = take(memory, err)))
            return -1;
    return state->live || (state->live = take(memory, err)) ? 0 : -1;
}

static struct footprint footprint(const struct backend *backend, const struct block *block)
{
    return (struct footprint){ 0, (1 + MARK_COUNT) * state_bytes(backend, block), state_bytes(backend, block) };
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
static int cut(const struct feed *feed, const struct recurrent *state, struct stretch *stretches)
{
    _Static_assert(MARK_COUNT == 2, "they are sorted by one comparison");
    int count = 0, at = feed->sequence->length, first = state->snapshots[1].position < state->snapshots[0].position;
    struct devmem *from = at ? state->live->at : NULL;
    for (int i = 0; i < MARK_COUNT; i++) {
        const struct snapshot *snapshot = &state->snapshots[first ^ i];
        if (!passes(feed->sequence, feed->count, snapshot->position))
            continue;
        stretches[count++] = (struct stretch){ snapshot->position - at, from, snapshot->piece->at };
        from = snapshot->piece->at;
        at = snapshot->position;
    }
    int guesses = feed->sequence->guesses;
    stretches[count++] = (struct stretch){ feed->sequence->length + feed->count - guesses - at, from, state->live->at };
    for (int i = 0; i < guesses; i++, count++)
        stretches[count] = (struct stretch){ 1, stretches[count - 1].to, state->guessed[i]->at };
    return count;
}

static void run(struct turn *turn)
{
    const struct pass *pass = turn->pass;
    const struct weights *weights = pass->engine->weights;
    const struct mamba *mamba = &turn->block->mamba;
    struct stretch stretches[BATCH_MAX_ROWS * (1 + MARK_COUNT)];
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
    for (const struct feed *feed = pass->feeds; feed < pass->feeds + pass->feed_count; feed++)
        op.stretch_count += cut(feed, feed->sequence->states[pass->block], stretches + op.stretch_count);
    op.x = turn_project(turn, turn->input, mamba->in);
    op.out = turn_scratch(turn, scan_width(&mamba->shape));
    pass->engine->backend->scan(pass->engine->backend, &op);
    turn_add(turn, op.out, mamba->out);
}

static const struct state_kind recurrent = {
    free_state, reusable, fork_state, reserve, footprint, keep_guesses, relax
};
const struct mixer_kind mixer_mamba = { needs, { run }, &recurrent };
