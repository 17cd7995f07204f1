/* layer_state.h: what one block keeps of one sequence, and the table that each kind of such state fills in. The two
 * kinds are kv_cache.h and recurrent_state.h, and any mixer can use either. */
#pragma once

#include "engine/sequence.h"

/* All that a kind of state needs to know about its block. */
struct state_shape {
    size_t page_bytes; /* of one KV page, or of one recurrent state */
    int window;        /* of sliding attention, or 0 */
};

struct layer_state {
    const struct sequence *sequence;
    struct state_shape shape;
    struct account *account; /* on the block's device */
    void **state;            /* NULL until the first reserve() */
};

/* A new page of the block's size, or NULL if there is no memory. */
struct page *layer_state_take_page(const struct layer_state *layer, struct err *err);

void layer_state_copy_page(const struct layer_state *layer, const struct page *to, const struct page *from);

struct page_range {
    int first, end;
};

struct state_kind {
    void (*free)(void *state);

    /* The longest prefix, of at most `length` positions, at which the state can be forked. */
    int (*reusable)(const struct layer_state *layer, int length);

    /* On failure these two may leave a half-built state, which the caller still frees. */
    int (*fork)(const struct layer_state *layer, int length, void **ret, struct err *err);
    int (*reserve)(const struct layer_state *layer, int count, struct err *err);

    /* Frees the snapshots whose positions the sequence no longer lists, but none that a pass may be using. */
    void (*trim)(const struct layer_state *layer);

    /* Frees what reserve() took and the sequence's length does not need. NULL if trim() does that. */
    void (*unreserve)(const struct layer_state *layer);

    /* Keeps a snapshot at the sequence's end, or returns false for lack of memory. NULL if listing it is enough. */
    bool (*snapshot)(const struct layer_state *layer);

    /* The block's pages in a part of a sequence. get_page() lends one of the state at `length`. set_page() takes one
     * over, in place of any that was there. */
    struct page_range (*part_pages)(const struct layer_state *layer, struct sequence_part part);
    struct page *(*get_page)(const struct layer_state *layer, int length, int index);
    void (*set_page)(const struct layer_state *layer, int index, struct page *page);

    struct footprint (*footprint)(struct state_shape shape);

    /* The most pages that the block holds, without snapshots, while a prompt of so many tokens is read. */
    size_t (*most_pages)(struct state_shape shape, size_t tokens);

    /* Both are NULL if what lies past a sequence's length is simply overwritten. accept_drafts() rolls the state back
     * to just after `count` of its draft tokens. free_draft_state() frees the memory that is kept for that. */
    void (*accept_drafts)(void *state, int count);
    void (*free_draft_state)(void *state);
};
