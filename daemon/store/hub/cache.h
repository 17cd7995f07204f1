/* cache.h: the cache that huggingface_hub keeps, as a source of files. It is only ever read, and never trusted: its
 * owner checks no hashes. `cache` is its folder, and may be NULL. The functions that take an entry
 * serve an import too. Everything here blocks. */
#pragma once

#include "store/hub/partial.h"
#include "store/name.h"

/* Says in each entry of the Hub's listing where the cache would have that file. */
void hub_cache_locate(const char *cache, const struct name *name, struct listing *listing);

/* Lists the cache's snapshot of that revision, or fails as not_found. The name takes on the cache's letter case. */
MUST_USE int hub_cache_list(const char *cache, struct name *name, struct listing *listing, struct err *err);

/* Whether a repository's folder in the cache knows the commit of a revision. */
bool hub_cache_read_commit(const char *folder, const char *revision, struct digest *ret);

/* Lists a snapshot, or any other folder of a repository's files, and finishes the listing. */
MUST_USE int hub_cache_list_folder(const char *folder, struct listing *listing, struct err *err);

/* Computes the digest of a file that a snapshot holds directly, with no link whose target would give it. */
MUST_USE int hub_cache_identify(struct repo_file *entry, struct progress *progress, struct err *err);

/* Whether the cache has the file, with the right size. */
bool hub_cache_has(const struct repo_file *entry);

/* Whether the file can be hard-linked into the store. */
bool hub_cache_can_link(const struct repo_file *entry, const struct blobs *blobs);

enum { CACHE_UNUSABLE, CACHE_LINKED, CACHE_COPIED };

/* Makes the blob from the cache's file, and returns how. CACHE_UNUSABLE means that the file is absent or damaged. */
MUST_USE int hub_cache_import(const struct repo_file *entry, const struct blobs *blobs, struct partial *partial,
                              struct progress *progress, struct err *err);
