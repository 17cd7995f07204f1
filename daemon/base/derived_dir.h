/* derived_dir.h: a folder in the home for files that were made from a model's own, and can be made again. All calls
 * block.
 *
 *     DERIVED_DIR_INDEX   written last, so a folder that lacks it is unfinished
 *     source              the path of the model's folder, if it is a local one
 */
#pragma once

#include "base/err.h"
#include "proto/util/str.h"

#define DERIVED_DIR_INDEX "model.safetensors.index.json"

/* Creates or empties the folder. Returns a descriptor, which marks it as in use until closed. `source` may be NULL. */
MUST_USE int derived_dir_begin(const char *path, const char *source, struct err *err);

/* Writes the index. The folder's other files must be on the disk by now. */
MUST_USE int derived_dir_finish(int fd, struct str index, struct err *err);

bool derived_dir_is_finished(const char *path);

/* Whether the folder is finished, and none of its files has been written to since. */
bool derived_dir_is_unchanged(const char *path);

/* Both return 0 if there is no such folder. Deleting returns the bytes that it frees. */
uint64_t derived_dir_bytes(const char *path);
uint64_t derived_dir_delete(const char *path);

/* Deletes the folder only if it is unfinished and not in use. */
uint64_t derived_dir_delete_abandoned(const char *path);

/* The path of the local model that the files were made from, to be freed, or NULL. */
char *derived_dir_source(const char *path);
