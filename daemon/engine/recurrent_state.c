#include "engine/recurrent_state.h"

#include <assert.h>

struct recurrent_state {
    struct page *live;
    struct snapshot {
        struct page *page;
        int position; /* the pass that gets there fills the page */
    } snapshots[SNAPSHOT_COUNT];
    struct page *draft_states[MAX_DRAFT_TOKENS];
};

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

/* The latest state that has been written, at a position of at most `length`. */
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
    if (!(state->live = layer_state_take_page(layer, err)))
        return -1;
    layer_state_copy_page(layer, state->live, from);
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
        if (wanted || snapshot->position > layer->sequence->length) { /* a later one is from a try that failed */
            page_unref(snapshot->page);
            *snapshot =
                wanted ? (struct snapshot){ layer_state_take_page(layer, err), position } : (struct snapshot){ 0 };
        }
        if (wanted && !snapshot->page)
            return -1;
    }
    for (int i = 0; i < layer->sequence->drafts; i++)
        if (!state->draft_states[i] && !(state->draft_states[i] = layer_state_take_page(layer, err)))
            return -1;
    return state->live || (state->live = layer_state_take_page(layer, err)) ? 0 : -1;
}

static struct footprint footprint(struct state_shape shape)
{
    return (struct footprint){ .per_sequence = (1 + SNAPSHOT_COUNT) * shape.page_bytes, .page = shape.page_bytes };
}

int recurrent_state_cut(const struct recurrent_state *state, const struct batch_entry *entry, struct segment *segments)
{
    _Static_assert(SNAPSHOT_COUNT == 2, "they are sorted by one comparison");
    int count = 0, at = entry->sequence->length, first = state->snapshots[1].position < state->snapshots[0].position;
    struct devmem *from = at ? state->live->at : NULL;
    for (int i = 0; i < SNAPSHOT_COUNT; i++) {
        const struct snapshot *snapshot = &state->snapshots[first ^ i];
        if (!passes(entry->sequence, entry->count, snapshot->position))
            continue;
        segments[count++] = (struct segment){ snapshot->position - at, from, snapshot->page->at };
        from = snapshot->page->at;
        at = snapshot->position;
    }
    int drafts = entry->sequence->drafts;
    segments[count++] = (struct segment){ entry->sequence->length + entry->count - drafts - at, from, state->live->at };
    for (int i = 0; i < drafts; i++, count++)
        segments[count] = (struct segment){ 1, segments[count - 1].to, state->draft_states[i]->at };
    return count;
}

const struct state_kind recurrent_state_kind = {
    .free = free_state,
    .reusable = reusable,
    .fork = fork_state,
    .reserve = reserve,
    .footprint = footprint,
    .accept_drafts = accept_drafts,
    .free_draft_state = free_draft_state,
};
