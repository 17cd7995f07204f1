/* unpacked.h: the folders unpacked/ID (base/derived_dir.h), in which a home keeps unpacked copies of weights. They are
 * not in the registry, since a folder with no tag can have one. All functions but the first block. */
#pragma once

#include "base/json.h"

/* To be freed. */
char *unpacked_path(const char *home, const char *id);

/* The ids that have an unpacked copy, as an object's keys. */
struct json_object *unpacked_ids(const char *home);

/* Deletes the copies that were left unfinished, or have lost their model or folder. `ids` is {id: whether the registry
 * has that model}. Returns the bytes that this frees. */
uint64_t unpacked_collect(const char *home, struct json_object *ids);

/* [{model, size_bytes}]. `models` is {id: what to call it}. */
struct json_object *unpacked_list(const char *home, struct json_object *models);
