/* fileset.h: a model's files by their published names, whether they lie in a folder or in the blob store. */
#pragma once

#include "base/json.h"

struct fileset;

struct fileset *fileset_of_folder(const char *folder);

/* The files of a folder, or one file and its other parts if it is split (part_name.h). It blocks for a stat(). */
struct fileset *fileset_of_path(const char *path);

struct fileset *fileset_new(void);
void fileset_add(struct fileset *files, const char *name, const char *path);

/* Adds a remote file, of which only the size and the first bytes are known. It has no path. */
void fileset_add_head(struct fileset *files, const char *name, struct str head, uint64_t size);

/* Adds a file that is only a JSON tree in memory, and takes ownership of the tree. Only fileset_json() reads it. */
void fileset_add_json(struct fileset *files, const char *name, struct json_object *tree);

/* Returns a new set with the same source or paths and the same derived folder, in which nothing is tracked. */
struct fileset *fileset_copy(const struct fileset *files);

void fileset_free(struct fileset *files); /* accepts NULL */
DEFINE_AUTO(fileset, fileset_free);

/* The folder or the file that the set was made from, or NULL. */
const char *fileset_source(const struct fileset *files);

/* The name of the file that the set was made from; NULL if it was made from a folder. */
const char *fileset_chosen(const struct fileset *files);

/* Returns a sorted array of the names, to be released. Subfolders of a folder are not listed. */
struct json_object *fileset_names(const struct fileset *files);

/* The folder for files that are derived from these (derived_dir.h), or NULL. */
const char *fileset_derived_dir(const struct fileset *files);
void fileset_set_derived_dir(struct fileset *files, const char *path);

/* Between these two calls, which are for one thread, the state of every file that is looked for is recorded, even if
 * the file is absent. So is the list of a folder's GGUF files, if that is asked for. */
void fileset_begin_tracking(struct fileset *files);
void fileset_end_tracking(struct fileset *files);

/* Whether any tracked file has since been changed, added or removed. It blocks, and is for any thread. */
bool fileset_has_changed(const struct fileset *files);

/* A number that differs if the tracked files are not the same ones, unchanged. */
uint64_t fileset_tracked_stamp(const struct fileset *files);

/* Where a file is, to be freed; NULL if the model has none of that name, or the name would leave its folder. */
char *fileset_path(const struct fileset *files, const char *name);
bool fileset_has(const struct fileset *files, const char *name);

/* As file_open(), by name. For a remote file the descriptor reads only the first bytes. */
MUST_USE int fileset_open(const struct fileset *files, const char *name, uint64_t *ret_size, struct err *err);

/* The totals of some files. Zero it to start. */
struct file_stats {
    uint64_t bytes;
    uint64_t stamp; /* changes with their names and contents */
};

/* Adds one file to the totals, or returns false if it is absent. */
bool fileset_add_stats(const struct fileset *files, const char *name, struct file_stats *facts);

/* Loads a JSON object; errors name the file. An absent one is a bad_checkpoint if `required`, and else NULL. */
MUST_USE int fileset_json(const struct fileset *files, const char *name, bool required, struct json_object **ret,
                          struct err *err);
