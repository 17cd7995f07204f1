/* unpacked.h: the annexes (base/annex.h) in which a home keeps unpacked copies of weights, as unpacked/ID. They are not
 * in the registry, since a folder with no tag can have one. All but the first of these block. */
#pragma once

#include "base/json.h"

/* To be freed. */
char *unpacked_path(const char *home, const char *id);

/* These take the registry's models as {id: what to call it}. */

/* Deletes what was left unfinished, or has lost its model or folder. Returns the bytes that this frees. */
uint64_t unpacked_sweep(const char *home, struct json_object *models);

/* [{model, size_bytes}] */
struct json_object *unpacked_list(const char *home, struct json_object *models);
