/* members.h: the saved list of the files in a tar layer, by which a pull knows them once the archive has gone. It is
 * only a cache: without it, the layer is fetched again. Any thread may call these, and all of them block.
 *
 *     archives/DIGEST   the SHA-256 of the rest, and then {files: [{name, size_bytes, digest}], kept_with} */
#pragma once

#include "store/blobs.h"
#include "store/hub/listing.h"

/* Fills an empty listing and finishes it, or returns false if there is no intact list. */
bool members_load(const struct blobs *blobs, const char *digest, struct listing *ret);

/* The list is kept while one of its files is stored, or the blob `kept_with`, which may be NULL. */
MUST_USE int members_save(const struct blobs *blobs, const char *digest, const struct listing *members,
                          const char *kept_with, struct err *err);

/* Deletes the lists that nothing keeps. */
void members_collect(struct blobs *blobs);
