/* fileset.h: a model's files by their published names, whether they lie in a folder or in the blob store. */
#pragma once

#include "base/json.h"

struct fileset;

struct fileset *fileset_of_folder(const char *folder);
struct fileset *fileset_new(void);
void fileset_add(struct fileset *files, const char *name, const char *path);
void fileset_free(struct fileset *files); /* accepts NULL */
DEFINE_AUTO(fileset, fileset_free);

/* A number that changes whenever one of a folder's model files does. Stored files never change. */
uint64_t fileset_stamp(const struct fileset *files);

/* Where a file is, to be freed; NULL if the model has none of that name, or the name would leave its folder. */
char *fileset_path(const struct fileset *files, const char *name);
bool fileset_has(const struct fileset *files, const char *name);

/* Loads a JSON object; errors name the file. An absent one is a bad_checkpoint if `required`, and else NULL. */
MUST_USE int fileset_json(const struct fileset *files, const char *name, bool required, struct json_object **ret,
                          struct err *err);
