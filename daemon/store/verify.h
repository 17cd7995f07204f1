/* verify.h: whether a blob still holds what its digest says. Any thread may call these, and all of them block.
 *
 * A blob can change after it is stored, above all through a hard link in the Hugging Face cache. So the result of
 * hashing it is kept in verified/DIGEST, with its size and times. While those are the same, it is not hashed again. */
#pragma once

#include "store/blobs.h"

#include <sys/stat.h>

enum blob_state {
    BLOB_MISSING,
    BLOB_UNVERIFIED,
    BLOB_INTACT,
    BLOB_DAMAGED,    /* it does not match its digest */
    BLOB_UNREADABLE, /* a read failed. That may pass, so it is never saved */
};

/* What is known without hashing. `ret_size` may be NULL. */
enum blob_state verify_saved_state(const struct blobs *blobs, const char *digest, uint64_t *ret_size);

/* Whether the blob was intact, and only its change time has moved since, as when another link to it is removed. */
bool verify_only_ctime_differs(const struct blobs *blobs, const char *digest);

/* Whether the blob is there, with this size, and is not known to be damaged. */
bool verify_is_usable(const struct blobs *blobs, const char *digest, uint64_t size);

/* Notes what hashing showed of the file with this status, which is the blob or has just become it. */
void verify_save_state(const struct blobs *blobs, const char *digest, enum blob_state state, const struct stat *status);

/* `advance` is called after each slice of `bytes` has been hashed, and stops the hashing by failing. */
struct verify_observer {
    int (*advance)(void *context, uint64_t bytes, struct err *err);
    void *context;
};

/* Hashes the blob, whatever is known of it. Returns its state, which is not BLOB_UNVERIFIED, or -1. For BLOB_UNREADABLE
 * it fills `err`. */
MUST_USE int verify_blob(const struct blobs *blobs, const char *digest, struct verify_observer observer,
                         struct err *err);
