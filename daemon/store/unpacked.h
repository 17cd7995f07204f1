/* unpacked.h: the annexes (base/derived_dir.h) in which a home keeps unpacked copies of weights, as unpacked/ID. They
 * are not in the registry, since a folder with no tag can have one. All but the first of these block. */
#pragma once

#include "base/json.h"

/* To be freed. */
char *unpacked_path(const char *home, const char *id);

/* The ids that have one, as an object's keys. */
struct json_object *unpacked_ids(const char *home);

/* Deletes those that were left unfinished, or have lost their model or folder. `ids` is {id: whether the registry has
 * that model}. Returns the bytes that this frees. */
uint64_t unpacked_collect(const char *home, struct json_object *ids);

/* [{model, size_bytes}]. `models` is {id: what to call it}. */
struct json_object *unpacked_list(const char *home, struct json_object *models);
