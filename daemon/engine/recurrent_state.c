#include "engine/recurrent_state.h"

#include <assert.h>

struct recurrent_state {
    struct page *live;
    struct snapshot {
        struct page *page;
        int position;            /* the pass that gets there fills the page */
    } snapshots[SNAPSHOT_COUNT]; /* in no order, each at another position; zeroed if unused */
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

static bool is_listed(const struct sequence *sequence, int position)
{
    for (int i = 0; i < SNAPSHOT_COUNT; i++)
        if (sequence->snapshot_positions[i] == position)
            return true;
    return false;
}

/* A snapshot beyond the sequence's length is being written by a pass, or else is left from a reserve() that failed. */
static void trim(const struct layer_state *layer)
{
    struct recurrent_state *state = *layer->state;
    const struct sequence *sequence = layer->sequence;
    for (struct snapshot *own = state->snapshots; own < state->snapshots + SNAPSHOT_COUNT; own++) {
        if (own->position > sequence->length ? sequence->in_pass : is_listed(sequence, own->position))
            continue;
        page_unref(own->page);
        *own = (struct snapshot){ 0 };
    }
}

/* The snapshot at this position, or else an unused one. trim() leaves one for each position that is listed. */
static struct snapshot *snapshot_for(struct recurrent_state *state, int position)
{
    struct snapshot *unused = NULL;
    for (struct snapshot *own = state->snapshots; own < state->snapshots + SNAPSHOT_COUNT; own++) {
        if (own->position == position)
            return own;
        if (!own->page)
            unused = own;
    }
    assert(unused);
    return unused;
}

static int reserve(const struct layer_state *layer, int count, struct err *err)
{
    struct recurrent_state *state = *layer->state = *layer->state ?: xcalloc(1, sizeof *state);
    trim(layer);
    for (int i = 0; i < SNAPSHOT_COUNT; i++) {
        int position = layer->sequence->snapshot_positions[i];
        if (!passes(layer->sequence, count, position))
            continue;
        struct snapshot *snapshot = snapshot_for(state, position);
        if (!snapshot->page && !(snapshot->page = layer_state_take_page(layer, err)))
            return -1;
        snapshot->position = position;
    }
    for (int i = 0; i < layer->sequence->drafts; i++)
        if (!state->draft_states[i] && !(state->draft_states[i] = layer_state_take_page(layer, err)))
            return -1;
    return state->live || (state->live = layer_state_take_page(layer, err)) ? 0 : -1;
}

static bool take_snapshot(const struct layer_state *layer)
{
    struct recurrent_state *state = *layer->state;
    struct snapshot *snapshot = snapshot_for(state, layer->sequence->length);
    struct err ignored;
    if (snapshot->page)
        return true;
    if (!(snapshot->page = layer_state_take_page(layer, &ignored)))
        return false;
    snapshot->position = layer->sequence->length;
    layer_state_copy_page(layer, snapshot->page, state->live);
    return true;
}

static struct page_range part_pages(UNUSED const struct layer_state *layer, struct sequence_part part)
{
    return (struct page_range){ 0, part.snapshot };
}

static struct page *get_page(const struct layer_state *layer, int length, UNUSED int index)
{
    return latest(layer, length).page;
}

static void set_page(const struct layer_state *layer, UNUSED int index, struct page *page)
{
    struct recurrent_state *state = *layer->state = *layer->state ?: xcalloc(1, sizeof *state);
    page_unref(state->live);
    state->live = page;
}

static size_t most_pages(struct state_shape shape, size_t tokens)
{
    (void)shape, (void)tokens;
    return 1;
}

static struct footprint footprint(struct state_shape shape)
{
    uint64_t page = shape.page_bytes, snapshots = SNAPSHOT_SPARE * page;
    return (struct footprint){ .per_sequence = page + snapshots, .snapshots = snapshots, .page = page };
}

/* The first snapshot beyond `after` and at most at `end`, or NULL. */
static const struct snapshot *next_snapshot(const struct recurrent_state *state, int after, int end)
{
    const struct snapshot *next = NULL;
    for (const struct snapshot *own = state->snapshots; own < state->snapshots + SNAPSHOT_COUNT; own++)
        if (own->position > after && own->position <= (next ? next->position : end))
            next = own;
    return next;
}

int recurrent_state_cut(const struct recurrent_state *state, const struct batch_entry *entry, struct segment *segments)
{
    int count = 0, at = batch_entry_position(entry), end = at + entry->count;
    struct devmem *from = at ? state->live->at : NULL;
    for (const struct snapshot *snapshot; (snapshot = next_snapshot(state, at, end));) {
        segments[count++] = (struct segment){ snapshot->position - at, from, snapshot->page->at };
        from = snapshot->page->at;
        at = snapshot->position;
    }
    int drafts = entry->sequence->drafts;
    segments[count++] = (struct segment){ end - drafts - at, from, state->live->at };
    for (int i = 0; i < drafts; i++, count++)
        segments[count] = (struct segment){ 1, segments[count - 1].to, state->draft_states[i]->at };
    return count;
}

const struct state_kind recurrent_state_kind = {
    .free = free_state,
    .reusable = reusable,
    .fork = fork_state,
    .reserve = reserve,
    .trim = trim,
    .snapshot = take_snapshot,
    .part_pages = part_pages,
    .get_page = get_page,
    .set_page = set_page,
    .footprint = footprint,
    .most_pages = most_pages,
    .accept_drafts = accept_drafts,
    .free_draft_state = free_draft_state,
};
