/* prompt_cache.h: the files of the prompt cache in a home, with a folder for each model. A file holds a part of a
 * sequence's state and then a SHA-256 of its key and that state, so one that is torn or misplaced is never taken. Its
 * modification time says when it was last used. Calls block, and are for any thread. */
#pragma once

#include "base/json.h"
#include "store/digest.h"

/* What a file's name says. */
struct prompt_file {
    int end;           /* the state is that after so many tokens */
    bool snapshot;     /* otherwise it holds the KV pages that end there */
    struct digest key; /* of all that the state depends on */
};

bool prompt_file_parse_name(const char *name, struct prompt_file *ret);

/* Reads a state of exactly `size` bytes. A file that holds anything else is deleted. */
MUST_USE int prompt_file_read(const char *folder, const struct prompt_file *file, void *into, size_t size,
                              struct err *err);

/* The folder must exist, so that a late write cannot bring back the folder of a model that has been removed. Times are
 * in nanoseconds since the epoch. */
MUST_USE int prompt_file_write(const char *folder, const struct prompt_file *file, struct str state, uint64_t used_at,
                               struct err *err);

/* Marks a file as used. False if there is no such file. */
bool prompt_file_touch(const char *folder, const struct prompt_file *file, uint64_t used_at);

static inline uint64_t prompt_file_bytes(size_t state_bytes)
{
    return state_bytes + DIGEST_SHA256;
}

/* Returns the folder of a model, to be freed. `key` is its id, or its path if it is a local one. */
char *prompt_cache_folder(const char *home, const char *key);

/* Returns how many snapshots the folder has, and an array of them to be freed. */
size_t prompt_cache_snapshots(const char *folder, struct prompt_file **ret);

/* Deletes the least recently used files until at most `limit` bytes are left, but none that was used at `before` or
 * later. Returns the bytes that are left. */
uint64_t prompt_cache_trim(const char *home, uint64_t limit, uint64_t before);

static inline uint64_t prompt_cache_bytes(const char *home)
{
    return prompt_cache_trim(home, UINT64_MAX, 0);
}

/* Adds {id: NULL} for each model that has a folder. */
void prompt_cache_add_ids(const char *home, struct json_object *ids);

/* Deletes a model's folder, and returns the bytes that this frees. A local model's is left unless `even_local`. */
uint64_t prompt_cache_delete(const char *home, const char *id, bool even_local);

/* Whether the local model at this path has a folder. */
bool prompt_cache_has(const char *home, const char *path);
