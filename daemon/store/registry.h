/* registry.h: which models a home holds, their files and their names, in SQLite. For the loop thread.
 * Each change is one transaction, and is copied to the manifests, from which a damaged database is rebuilt whenever
 * that is noticed (recovery.h). Rows come as JSON, which the caller owns. */
#pragma once

#include "base/json.h"

struct registry;

MUST_USE int registry_open(const char *home, struct registry **ret, struct err *err);
void registry_close(struct registry *registry); /* accepts NULL */
DEFINE_AUTO(registry, registry_close);

/* Waits until all commits are on the disk, which a commit itself does not, since the loop must not block. For any
 * thread. */
void registry_flush(const struct registry *registry);

/* {time, cause} of the last time that the database was rebuilt, or NULL. */
MUST_USE int registry_last_rebuild(struct registry *registry, struct json_object **ret, struct err *err);

/* A model is {id, created, revision or path, and the members of its summary}. These give all models with their names,
 * newest first; at most two whose id starts with `prefix`; and the model with exactly that id, or else NULL. */
MUST_USE int registry_models(struct registry *registry, struct json_object **ret, struct err *err);
MUST_USE int registry_models_by_prefix(struct registry *registry, const char *prefix, struct json_object **ret,
                                       struct err *err);
MUST_USE int registry_model(struct registry *registry, const char *id, struct json_object **ret, struct err *err);

/* Gives a model `names`, and `remotes` as {name: address} if another server answers for any of those. */
MUST_USE int registry_add_names(struct registry *registry, struct json_object *model, struct err *err);

/* The ORG/NAME that a model was pulled from, to be freed. For a model that an older release pulled, it is taken from
 * its oldest Hub name, and is NULL if it has none. For a model from an OCI registry or Ollama's, it is the whole name.
 * `ret_import` is {name, from} if it was imported and may never have been published, and else NULL. */
MUST_USE int registry_repository(struct registry *registry, const char *id, char **ret, struct json_object **ret_import,
                                 struct err *err);

/* Returns how many names a model has, counting no further than 2. */
MUST_USE int registry_count_names(struct registry *registry, const char *id, struct err *err);

/* Gives {name, id}, or NULL. A key is a canonical name in any letter case, and `name` is how to show it. */
MUST_USE int registry_name(struct registry *registry, const char *key, struct json_object **ret, struct err *err);

/* Returns whether `key` is a name, and was one before `other` if that is a name too. */
MUST_USE int registry_came_first(struct registry *registry, const char *key, const char *other, struct err *err);

/* Gives a few of the names that are this key, alone or with a label or a revision, as "A or B", to be freed. */
MUST_USE int registry_variants(struct registry *registry, const char *key, char **ret, struct err *err);

/* [{name, size_bytes, digest}], by name. */
MUST_USE int registry_files(struct registry *registry, const char *id, struct json_object **ret, struct err *err);

/* {digest: size} for every file of every model. */
MUST_USE int registry_blobs(struct registry *registry, struct json_object **ret, struct err *err);

/* The size of a blob that a model lists, or else -1. */
MUST_USE int registry_blob_size(struct registry *registry, const char *digest, int64_t *ret, struct err *err);

/* [{id, model, file}] for each model that lists the blob. `model` is its oldest name, or else the id again. */
MUST_USE int registry_blob_users(struct registry *registry, const char *digest, struct json_object **ret,
                                 struct err *err);

/* The garbage is the blobs that only removed models listed, as [{digest}]. Each stays in it until it is cleared,
 * or a model lists it again. */
MUST_USE int registry_garbage(struct registry *registry, struct json_object **ret, struct err *err);
MUST_USE int registry_clear_garbage(struct registry *registry, struct json_object *digests, struct err *err);

/* {id: one of its names, or else the id again} for every model. */
MUST_USE int registry_ids(struct registry *registry, struct json_object **ret, struct err *err);

struct registration {
    const char *key, *name, *id;
    struct json_object *summary; /* NULL names a model that is there already */
    const char *path;            /* of a local folder; NULL for a pulled model, which has a revision */
    const char *revision;
    struct json_object *files;    /* as registry_files() gives them */
    struct json_object *settings; /* NULL, or those of the tag's source */
};

/* Adds or refreshes the model, and points the name at it. A new name takes all of `settings`. An existing name keeps
 * its own, except those of a remote server, which always come from `settings`. A model that has no weights is removed
 * when its last name leaves it. */
MUST_USE int registry_put(struct registry *registry, const struct registration *registration, struct err *err);

MUST_USE int registry_drop_name(struct registry *registry, const char *key, struct err *err);
MUST_USE int registry_drop_model(struct registry *registry, const char *id, struct err *err); /* and its names */

/* The key of a model's oldest name, to be freed, or NULL. */
MUST_USE int registry_first_key(struct registry *registry, const char *id, char **ret, struct err *err);

/* A name's settings are one map, which is empty for a key that has none, and for NULL. They are removed with the
 * name. */
MUST_USE int registry_settings(struct registry *registry, const char *key, struct json_object **ret, struct err *err);
MUST_USE int registry_put_settings(struct registry *registry, const char *key, struct json_object *settings,
                                   struct err *err);

/* {name: settings} for every name that has any. */
MUST_USE int registry_all_settings(struct registry *registry, struct json_object **ret, struct err *err);
