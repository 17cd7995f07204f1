/* internal.h: the inside of a store, for the files that implement store.h. */
#pragma once

#include "store/blobs.h"
#include "store/name.h"
#include "store/registry.h"
#include "store/store.h"

#include <sys/queue.h>

struct store {
    uv_loop_t *loop;
    char *home;
    int lock_fd;
    struct registry *registry;
    struct blobs *blobs;
    int pulls, checks;              /* how many are running */
    STAILQ_HEAD(, gc_run) gc_queue; /* the first is running */
};

/* What a name stands for. */
struct name_match {
    struct name name;          /* a folder's name is its real path */
    char *display_name;        /* the canonical name, in the letter case in which it was stored */
    struct json_object *model; /* the registry's row, without names; NULL for a folder that has no tag */
    bool by_name;              /* false for an id or a path */
};

#define AUTO_NAME_MATCH __attribute__((cleanup(name_match_done)))
void name_match_done(struct name_match *found);

/* As name_parse(), but a bare ai/NAME is Docker Hub's, unless hf.co/ai/NAME was stored first. Docker Hub's name is
 * shown bare whenever that spelling leads to it. */
MUST_USE int store_parse_name(struct store *store, const char *text, struct name *ret, struct err *err);

/* Finds a stored model. Any path is accepted, without a check. `found` must start as zero. */
MUST_USE int store_find(struct store *store, const char *text, struct name_match *found, struct err *err);

/* The path if it is a local folder, and else NULL. */
const char *name_match_path(const struct name_match *found);

/* Whether the model has no files: it is a remote name's, or the placeholder for a lost one (recovery.h). */
static inline bool name_match_is_weightless(const struct name_match *found)
{
    return json_flag(found->model, "weightless", false);
}

/* The advice on how to replace the damaged files of a stored model, to be freed. `name` is what the user calls it. */
MUST_USE int store_repair_advice(struct store *store, struct json_object *model, const char *name, char **ret,
                                 struct err *err);

/* Refuses a path that is neither a folder nor a GGUF file. */
MUST_USE int store_check_local_path(const char *path, struct err *err);

/* A local folder has an id too, made from its path. To be freed. */
char *store_folder_id(const char *path);

/* Gives the files of a stored or local model, with their derived folder. */
MUST_USE int store_files(struct store *store, const struct name_match *found, struct fileset **ret, struct err *err);

/* Puts files, as registry_files() gives them, into a result of `inspect`. Consumes them. */
void store_show_files(struct json_object *row, struct json_object *files);

/* Gives a model's settings. Those of a remote server count only for a name, since an id or a path does not show as
 * remote. */
MUST_USE int store_settings_of(struct store *store, const struct name_match *found, struct json_object **ret,
                               struct err *err);

/* Refuses to give an id or a path a remote server. */
MUST_USE int store_refuse_remote(const struct name_match *found, struct err *err);

/* pull.c: Fails as `busy` if no more pulls may start. */
MUST_USE int store_check_pull_limit(const struct store *store, struct err *err);

struct foreign_program;

/* import/discover.c: Checks that the caller may import. Gives its variables, and the program of `from` or NULL. */
MUST_USE int store_import_options(const struct pull_options *options, struct json_object **ret_variables,
                                  const struct foreign_program **ret_only, struct err *err);
