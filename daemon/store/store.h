/* store.h: the models that a home holds, and the names for them. For the loop thread. */
#pragma once

#include "base/fileset.h"

#include <stdatomic.h>
#include <uv.h>

struct store;

/* Creates the home if need be, and locks it: a home that another daemon holds is `busy`. */
MUST_USE int store_open(uv_loop_t *loop, const char *home, struct store **ret, struct err *err);

/* Call it once the loop has ended. Accepts NULL. */
void store_close(struct store *store);

struct resolved_model {
    char *key;                 /* the same for every name of one model: its id, or a local folder's path */
    char *name;                /* the name that was asked for, in its canonical spelling */
    const struct blobs *blobs; /* NULL if the files are the user's own */
    struct fileset *files;     /* a local folder's have not been read yet */
    char *repair;              /* the advice for a damaged file; NULL if the files are the user's own */
};

/* Resolves any spelling of a name to a stored or local model, with no network; any other is `not_found`. */
MUST_USE int store_resolve(struct store *store, const char *name, struct resolved_model *ret, struct err *err);
struct resolved_model resolved_copy(const struct resolved_model *resolved);
void resolved_done(struct resolved_model *resolved);

struct verify_progress {
    _Atomic uint64_t done, total; /* bytes to hash */
    atomic_bool cancelled;
};

/* Hashes those of a stored model's files that may have changed since they were last hashed, and fails if any is damaged
 * or missing. It blocks, and is for a worker. */
MUST_USE int resolved_verify(const struct resolved_model *resolved, struct verify_progress *verifying, struct err *err);

/* Each gives all the settings of a name, as a map. `changes` may be NULL; a nil in it unsets, and `reset` first unsets
 * all. The caller has checked them. */
MUST_USE int store_settings(struct store *store, const char *name, struct json_object **ret, struct err *err);
MUST_USE int store_configure(struct store *store, const char *name, struct json_object *changes, bool reset,
                             struct json_object **ret, struct err *err);

/* Gives {name: settings} for every name that has any. */
MUST_USE int store_all_settings(struct store *store, struct json_object **ret, struct err *err);

/* Makes a name that has no weights here, for another server to answer to, unless there is such a name already. An id
 * or a path is refused. */
MUST_USE int store_add_remote_name(struct store *store, const char *name, struct err *err);

typedef int inspect_fn(const struct fileset *files, struct json_object **ret, struct err *err);

/* See gguf_header_measure(). */
typedef int measure_fn(struct str start, uint64_t file_size, uint64_t *ret_size, struct err *err);

/* The checks of a model that lie above the store. They are run off the loop; see engine/inspect.h. */
struct inspector {
    int (*config)(const struct fileset *files, bool *ret_has_towers, struct err *err);
    int (*metadata)(const struct fileset *files, struct err *err);
    inspect_fn *unused_shards, *model;
    inspect_fn *zarr_layouts, *zarr_chunks; /* see checkpoint/zarr/zarr.h */
    measure_fn *gguf_header;
    uint64_t memory_budget;
};

/* The callbacks of whoever starts one of the jobs below. A job that does not fail at once calls `done` exactly once,
 * maybe before it returns, with a result or an error. The caller owns results and deltas (see docs/store.md). */
struct store_caller {
    void *context;
    void (*delta)(void *context, struct json_object *delta);
    void (*done)(void *context, struct json_object *result, const struct err *err);
    bool (*is_busy)(void *context, const char *key);
    void (*unload)(void *context, const char *key);
    struct inspector inspector;

    /* Checks settings that came with a pull, as `configure` would for the model that `summary` describes. */
    int (*check_settings)(struct json_object *settings, struct json_object *summary, struct err *err);
};

MUST_USE int store_list(struct store *store, const struct store_caller *caller, struct err *err);
/* If `brief`, the result may lack the model's names and files, which can be many. */
MUST_USE int store_inspect(struct store *store, const char *model, bool brief, const struct store_caller *caller,
                           struct err *err);
MUST_USE int store_tag(struct store *store, const char *model, const char *tag, const struct store_caller *caller,
                       struct err *err);
MUST_USE int store_remove(struct store *store, const char *model, bool force, const struct store_caller *caller,
                          struct err *err);
void store_remove_leftovers(struct store *store, bool partials, bool unlisted, const struct store_caller *caller);
MUST_USE int store_usage(struct store *store, const struct store_caller *caller, struct err *err);

struct progress;

/* Cancels a check or a pull, given the `struct progress` that starting it gave. */
void progress_cancel(void *progress);

/* Checks the registry, and that every model's files are there and not known to be damaged. With `hashes` it hashes them
 * all. `done` comes later, never at once, and until then the check can be cancelled. */
MUST_USE int store_check(struct store *store, bool hashes, const struct store_caller *caller, struct progress **ret,
                         struct err *err);

/* Fails if the registry of a home, which need not be open, is missing, corrupt or out of date, or if a rebuild has lost
 * something. It changes nothing. */
MUST_USE int store_check_registry(const char *home, struct err *err);

struct pull_options {
    const char *model;
    bool inspect_only; /* it answers as store_inspect() would after the pull, and keeps nothing */
    bool has_env;      /* `env` replaces the daemon's variables, even if it is NULL */
    bool by_owner;     /* the caller is the daemon's own user, so its `env` may name a token file */
    struct json_object *env;
    struct json_object *login; /* for a registry, or NULL */
    uint64_t rate;             /* the most bytes a second, or 0 */

    /* With these in the place of `model`, it only searches the Hub. */
    const char *query;
    int limit;

    /* It takes the model from another program's store: from any, unless `from` names one. */
    bool imports;
    const char *from;
};

/* `done` comes later, never at once. Until then the pull can be cancelled, which keeps what it has fetched. */
MUST_USE int store_pull(struct store *store, const struct pull_options *options, const struct store_caller *caller,
                        struct progress **ret, struct err *err);

/* Lists the models that an import with these options could name, and with `checks` says which of them could run. It
 * ends and is cancelled as a pull is. */
MUST_USE int store_discover(struct store *store, const struct pull_options *options, bool checks,
                            const struct store_caller *caller, struct progress **ret, struct err *err);
