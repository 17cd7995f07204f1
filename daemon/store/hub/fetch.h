/* fetch.h: the work of a pull's thread: from a name to a whole, verified model among the blobs. */
#pragma once

#include "store/blobs.h"
#include "store/digest.h"
#include "store/name.h"
#include "store/progress.h"
#include "store/store.h"

enum { FETCH_SPARE_BYTES = 16 << 20 }; /* of the disk, left for the registry and the log */

struct foreign_model;

struct fetch {
    struct name name; /* it takes on the repository's own letter case */
    struct json_object *variables;
    struct json_object *login;        /* for a registry, or NULL */
    struct digest stored_commit;      /* what the name stands for now; empty if it is new */
    struct json_object *stored_files; /* the files of that commit, as the registry gives them */
    char *kept_id; /* for an import: the model that the name stands for now, and must keep; or NULL */
    const struct foreign_model *foreign; /* the source of an import; NULL for a pull */
    bool inspect_only;                   /* it describes the model, and fetches no weights */
    uint64_t rate;                       /* the most bytes a second, or 0 */
    struct inspector inspector;
    struct blobs *blobs; /* in which `progress` is the owner of the fetch's claims */
    struct progress *progress;

    /* Results. */
    struct digest commit; /* empty if an import cannot tell it */
    char *id;
    struct json_object *files, *summary; /* for the registry */
    struct json_object *settings;        /* that the publisher asks for, unchecked; or NULL */
    bool added_blobs;
    uint64_t copied_bytes; /* of weights on this machine that were not linked, or with `inspect_only` would not be */
};

MUST_USE int fetch_run(struct fetch *fetch, struct err *err);

/* Frees the fetch's JSON and texts. */
void fetch_done(struct fetch *fetch);

/* Fails unless a name that stands for `kept_id`, which may be NULL, would keep its meaning as `id`. */
MUST_USE int fetch_check_kept(const char *kept_id, const char *id, struct err *err);

/* Fails as no_space, for a fetch that has `bytes` more to write. */
MUST_USE int fetch_refuse_for_space(const struct fetch *fetch, uint64_t bytes, struct err *err);

/* search.c: Gives [{name, task, downloads, likes}], the most downloaded first. Each name is one that `pull` accepts. It
 * blocks, so it is for a pull's thread. */
MUST_USE int search_models(const char *query, int limit, struct json_object *variables, struct progress *progress,
                           struct json_object **ret, struct err *err);
