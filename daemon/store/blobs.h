/* blobs.h: a home's files, each named by its digest. Any thread may call these, and all but the claims block.
 *
 *     verified/DIGEST         what hashing the blob last showed (verify.h)
 *     blobs/DIGEST            whole, and verified when it came
 *     partial/DIGEST          on its way
 *     partial/DIGEST.record   what it is and how much has come (partial.h); it stays until a model lists the blob
 *     partial/DIGEST.link     about to be renamed to a blob: a hard link to another program's file, or a member of
 *                             the archive DIGEST
 *     archives/DIGEST         the members of an archive that has been unpacked (oci/members.h)
 *
 * Only garbage collection (gc.h) deletes them; a pull renames a good file over a damaged one. A pull claims a digest
 * before it looks for it, and a collection skips what is claimed. */
#pragma once

#include "base/json.h"

struct blobs;

enum blob_part { BLOB_MEMBERS, BLOB_HASH_RESULT, BLOB_WHOLE, BLOB_PARTIAL, BLOB_RECORD, BLOB_STAGED, BLOB_PARTS };

MUST_USE int blobs_open(const char *home, struct blobs **ret, struct err *err);
void blobs_close(struct blobs *blobs); /* accepts NULL */

char *blobs_path(const struct blobs *blobs, const char *digest, enum blob_part part);
const char *blobs_folder(const struct blobs *blobs);

bool blobs_exists(const struct blobs *blobs, const char *digest, enum blob_part part);
bool blobs_has(const struct blobs *blobs, const char *digest, uint64_t size);

/* Makes the names of new blobs outlast a power cut. */
void blobs_flush(const struct blobs *blobs);

/* Adds the digests in that part's folder to an object's keys. Partial files and records share a folder. */
void blobs_list(const struct blobs *blobs, enum blob_part part, struct json_object *digests);

/* {digest: size} for the blobs that are not among the keys of `listed`, and that no unfinished pull has brought. */
struct json_object *blobs_unlisted(const struct blobs *blobs, struct json_object *listed);

void blobs_claim(struct blobs *blobs, const void *owner, const char *digest);
void blobs_release(struct blobs *blobs, const void *owner); /* all of that owner's */

/* Deletes the parts from `first` on, unless the digest is claimed. Returns the bytes of data that this frees. */
uint64_t blobs_delete(struct blobs *blobs, const char *digest, enum blob_part first);

/* Deletes BLOB_MEMBERS alone, unless the digest is claimed. */
void blobs_delete_members(struct blobs *blobs, const char *digest);
