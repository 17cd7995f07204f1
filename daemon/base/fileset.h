/* fileset.h: a model's files by their published names, whether they lie in a folder or in the blob store. */
#pragma once

#include "base/json.h"

struct fileset;

struct fileset *fileset_of_folder(const char *folder);

/* A folder, or one file and any others of which it is a part (part_name.h). Blocks for a stat(). */
struct fileset *fileset_of_path(const char *path);

struct fileset *fileset_new(void);
void fileset_add(struct fileset *files, const char *name, const char *path);

/* Adds a file that is elsewhere, of which only the size and the first bytes are at hand. It has no path. */
void fileset_add_head(struct fileset *files, const char *name, struct str head, uint64_t size);

/* Adds a file that is only a tree in memory, which it takes over. Only fileset_json() reads it. */
void fileset_add_json(struct fileset *files, const char *name, struct json_object *tree);

/* A new set of the same place or the same paths, and the same annex, with nothing tracked. */
struct fileset *fileset_copy(const struct fileset *files);

void fileset_free(struct fileset *files); /* accepts NULL */
DEFINE_AUTO(fileset, fileset_free);

/* The folder or the file that they were made from, or NULL. */
const char *fileset_source(const struct fileset *files);

/* The name of that file; NULL if it is a folder. */
const char *fileset_chosen(const struct fileset *files);

/* A sorted array of the names, to be released. Of a folder, those at its top. */
struct json_object *fileset_names(const struct fileset *files);

/* Where files that are made from these belong (annex.h), or NULL. */
const char *fileset_derived_dir(const struct fileset *files);
void fileset_set_derived_dir(struct fileset *files, const char *path); /* which may be NULL */

/* Between these two, which are for one thread, every file that is looked for is noted as it is then, even if it is
 * absent. So is the list of a folder's GGUF files, if that is asked for. */
void fileset_begin_tracking(struct fileset *files);
void fileset_end_tracking(struct fileset *files);

/* Whether any of those has since been changed, added or removed. It blocks, and is for any thread. */
bool fileset_has_changed(const struct fileset *files);

/* Where a file is, to be freed; NULL if the model has none of that name, or the name would leave its folder. */
char *fileset_path(const struct fileset *files, const char *name);
bool fileset_has(const struct fileset *files, const char *name);

/* As file_open(), by name. Of a file that is elsewhere, the descriptor reads the head alone. */
MUST_USE int fileset_open(const struct fileset *files, const char *name, uint64_t *ret_size, struct err *err);

/* Of some files. Zero it to start. */
struct file_stats {
    uint64_t bytes;
    uint64_t stamp; /* changes with their names and contents */
};

/* Takes in one more file, or returns false if that is not there. */
bool fileset_add_stats(const struct fileset *files, const char *name, struct file_stats *facts);

/* Loads a JSON object; errors name the file. An absent one is a bad_checkpoint if `required`, and else NULL. */
MUST_USE int fileset_json(const struct fileset *files, const char *name, bool required, struct json_object **ret,
                          struct err *err);
