/* rows.h: converts between the registry's rows and manifests (manifests.h). Failures are as in database.h.
 *
 *     a model   {id, position, created, summary, revision or path, files: [{name, size_bytes, digest}]}
 *     a name    {key, position, name, model, map}; a folder's settings have only key and map
 *
 * `position` orders them by age. `summary` and `map` are JSON as text, as the tables hold them. */
#pragma once

#include "store/database.h"
#include "store/manifests.h"

/* The summaries of the models that have no files: a remote name's, and the placeholder for one that a rebuild lost. */
#define SUMMARY_REMOTE \
    "{\"architecture\":\"remote\",\"weightless\":true,\"size_bytes\":0,\"capabilities\":[\"completion\",\"chat\"]}"
#define SUMMARY_LOST \
    "{\"architecture\":\"lost\",\"weightless\":true,\"size_bytes\":0,\"capabilities\":[\"completion\",\"chat\"]}"

/* The manifest of one model's id or one name's key, or NULL if the registry has no such rows. */
MUST_USE int rows_export(sqlite3 *db, enum manifest_kind kind, const char *key, struct json_object **ret,
                         struct err *err);

/* Gives {hash: manifest} for all of one kind. */
MUST_USE int rows_export_all(sqlite3 *db, enum manifest_kind kind, struct json_object **ret, struct err *err);

/* Replaces all rows, within the caller's transaction. Each name's model must be among them. */
MUST_USE int rows_import_all(sqlite3 *db, struct json_object *const manifests[MANIFEST_KINDS], struct err *err);

/* Adds [{name, size_bytes, digest}] to a model. */
MUST_USE int rows_add_files(sqlite3 *db, const char *id, struct json_object *files, struct err *err);
