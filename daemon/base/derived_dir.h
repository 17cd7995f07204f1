/* derived_dir.h: a folder in the home for files that were made from a model's own, and can be made again. All calls
 * block.
 *
 *     ANNEX_INDEX   written last, so an annex that lacks it is unfinished
 *     source        the path of the model's folder, if it is a local one
 */
#pragma once

#include "base/err.h"
#include "proto/util/str.h"

#define ANNEX_INDEX "model.safetensors.index.json"

/* Creates or empties it. Returns a descriptor of the folder, which marks it as in use until closed. `source` may be
 * NULL. */
MUST_USE int annex_begin(const char *path, const char *source, struct err *err);

/* Its other files must be on the disk by now. */
MUST_USE int annex_finish(int fd, struct str index, struct err *err);

bool annex_is_finished(const char *path);

/* Whether it is finished, and none of its files has been written to since. */
bool annex_is_unchanged(const char *path);

/* Both are 0 if there is no such annex. Deleting gives the bytes that it frees. */
uint64_t annex_bytes(const char *path);
uint64_t annex_delete(const char *path);

/* Deletes it only if it is unfinished and not in use. */
uint64_t annex_delete_abandoned(const char *path);

/* To be freed, or NULL. */
char *annex_source(const char *path);
