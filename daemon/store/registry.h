/* registry.h: which models a home holds, their files and their names, in SQLite. For the loop thread.
 * Each change is one transaction. Rows come as JSON, which the caller owns. */
#pragma once

#include "base/json.h"

struct registry;

MUST_USE int registry_open(const char *path, struct registry **ret, struct err *err);
void registry_close(struct registry *registry); /* accepts NULL */
DEFINE_AUTO(registry, registry_close);

/* A commit does not wait for the disk, since the loop must not. This does wait, on any thread. */
void registry_flush(const struct registry *registry);

/* A model is {id, names, created, revision or path, and the members of its summary}. These give the models whose id
 * starts with `prefix`, newest first, and the model with exactly that id or else NULL. */
MUST_USE int registry_models(struct registry *registry, const char *prefix, struct json_object **ret, struct err *err);
MUST_USE int registry_model(struct registry *registry, const char *id, struct json_object **ret, struct err *err);

/* {name, id}, or NULL. A key is a name's usual spelling in any letter case; `name` is how to show it. */
MUST_USE int registry_name(struct registry *registry, const char *key, struct json_object **ret, struct err *err);

/* A few of the names that are this key, alone or with a label or a revision, as "A or B", to be freed. */
MUST_USE int registry_variants(struct registry *registry, const char *key, char **ret, struct err *err);

/* [{name, size_bytes, digest}], by name. */
MUST_USE int registry_files(struct registry *registry, const char *id, struct json_object **ret, struct err *err);

/* {digest: size} for every file of every model. */
MUST_USE int registry_blobs(struct registry *registry, struct json_object **ret, struct err *err);

/* {id: one of its names, or else the id again} for every model. */
MUST_USE int registry_ids(struct registry *registry, struct json_object **ret, struct err *err);

struct registration {
    const char *key, *name, *id;
    struct json_object *summary; /* NULL names a model that is there already */
    const char *path;            /* of a local folder, or else: */
    const char *revision;
    struct json_object *files; /* as registry_files() gives them */
    const char *settings_from; /* NULL, or the key whose settings a new name starts with */
};

/* Adds or refreshes the model, and points the name at it. */
MUST_USE int registry_put(struct registry *registry, const struct registration *registration, struct err *err);

MUST_USE int registry_drop_name(struct registry *registry, const char *key, struct err *err);
MUST_USE int registry_drop_model(struct registry *registry, const char *id, struct err *err); /* and its names */

/* The key of a model's oldest name, to be freed, or NULL. */
MUST_USE int registry_first_key(struct registry *registry, const char *id, char **ret, struct err *err);

/* Settings are one map, which is empty for a key that has none, and for NULL. They go when their name does. */
MUST_USE int registry_settings(struct registry *registry, const char *key, struct json_object **ret, struct err *err);
MUST_USE int registry_put_settings(struct registry *registry, const char *key, struct json_object *settings,
                                   struct err *err);
