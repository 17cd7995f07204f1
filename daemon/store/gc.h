/* gc.h: deletes the blobs of removed models, and what pulls have left over, on a worker.
 *
 * A blob that no model lists is not deleted for that alone, since the registry may have lost it. It goes only if it is
 * in the registry's garbage, or has the record of a pull that never finished (partial.h), or the user asks.
 *
 * A collection goes by what the registry listed at one moment. So collections run one at a time, and a pull's claims
 * are let go only at that moment: a blob is always either claimed or in that list. */
#pragma once

#include "store/internal.h"

struct gc_run {
    bool drop_partials;     /* unfinished weights are otherwise kept */
    bool drop_unlisted;     /* blobs that no model lists are otherwise kept */
    const void *releases;   /* the owner whose claims are released first, or NULL */
    char *drop_derived_dir; /* a path to delete in any case, or NULL. The run frees it */
    char *drop_prompts;     /* NULL, or the id of a model whose prompt cache is to go. The run frees it */
    void (*done)(struct gc_run *gc, uint64_t freed_bytes);

    struct store *store;
    STAILQ_ENTRY(gc_run) link;
    uv_work_t work;
    struct json_object *digests;      /* the candidates: {digest: its size if a model lists it, and else -1} */
    struct json_object *garbage;      /* {digest: true} */
    struct json_object *derived_dirs; /* {id: whether the registry has that model} */
    struct json_object *prompts;      /* the same, for the folders of the prompt cache */
    struct json_object *cleared;      /* the digests of the garbage that has been deleted */
    uint64_t freed;
};

/* Borrows `gc` until its `done` is called, which is never at once. */
void gc_start(struct store *store, struct gc_run *gc);
