/* partial.h: a blob on its way in. It is cut into ranges, each of which fills from its start, and a record beside it
 * says how far each has come, so that a download goes on after a kill. The record is only a hint: nothing becomes a
 * blob until its hash is right. Everything here blocks. */
#pragma once

#include "store/blobs.h"
#include "store/hub/listing.h"
#include "store/progress.h"

#include <sys/stat.h>

struct partial;

/* Waits for any other pull that has the same file open, and passes on its progress meanwhile. Gives NULL if the blob
 * is whole by then. `model` is for the record. The digest must be claimed, and the arguments are borrowed. */
MUST_USE int partial_open(struct blobs *blobs, const char *model, const struct repo_file *entry,
                          struct progress *progress, struct partial **ret, struct err *err);
void partial_close(struct partial *partial); /* keeps what has come; accepts NULL */
DEFINE_AUTO(partial, partial_close);

/* Leaves a partial file that has no bytes to the next collection, so that it is not shown as an unfinished download. */
void partial_abandon_if_empty(struct partial *partial);

/* Empties the file, and leaves it to the next collection. */
void partial_discard(struct partial *partial);

/* Says whether a collection keeps a blob that has a record and that no model lists, as it does weights. */
void partial_set_kept(const struct blobs *blobs, const char *digest, bool kept);

uint64_t partial_done(const struct partial *partial); /* bytes */

struct span {
    uint64_t first, end;
};

/* What is missing from the first unfinished range that ends after `from`. If none does: empty, at the file's end. */
struct span partial_gap(const struct partial *partial, uint64_t from);

/* Keeps those of the bytes that continue a range, and so ignores those that it has already. */
MUST_USE int partial_write(struct partial *partial, uint64_t offset, struct str bytes, struct err *err);

/* Call this often between writes. It saves and reports progress, checks for cancellation, and hashes some of what has
 * come while that is still in the page cache. Returns 1 if there is more to hash. */
MUST_USE int partial_poll(struct partial *partial, struct err *err);

/* Returns the complete file's descriptor, which is borrowed. If its hash is wrong it is emptied instead, and that is a
 * bad_checkpoint. */
MUST_USE int partial_verify(struct partial *partial, struct err *err);

/* As partial_verify(), and then makes a blob of the file. */
MUST_USE int partial_finish(struct partial *partial, struct err *err);

/* Makes the blob a hard link to a file that the caller has verified, if the file system allows, and if the file is as
 * it was before it was hashed. */
bool partial_link(struct partial *partial, const char *path, const struct stat *hashed);

/* Renames a file that the caller has written and hashed to the entry's blob, and returns 1; or 0 if that blob is known
 * to be intact. The other arguments are those of partial_open(). */
MUST_USE int partial_adopt(struct blobs *blobs, const char *model, const struct repo_file *entry, const char *path,
                           struct progress *progress, struct err *err);

/* How much of the entry an earlier pull has left. */
uint64_t partial_kept_bytes(const struct blobs *blobs, const struct repo_file *entry);

/* {model, file, done_bytes, total_bytes}, or NULL unless there is a record of weights: no others are worth keeping. */
struct json_object *partial_describe(const struct blobs *blobs, const char *digest);

/* Whether the store has the entry's blob, and no longer the copy that needs repair. */
bool partial_has_blob(const struct blobs *blobs, const struct repo_file *entry);
