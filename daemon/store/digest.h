/* digest.h: the two hashes by which the Hub names a file's content, in lower-case hex. Their lengths tell them apart:
 * SHA-256 for a file in Git LFS, and for any other Git's SHA-1, which covers the size too. */
#pragma once

#include "base/err.h"
#include "proto/util/str.h"

enum { DIGEST_GIT = 40, DIGEST_SHA256 = 64 };

struct digest {
    char hex[DIGEST_SHA256 + 1];
};

/* Whether the text is a digest. If so it is copied. */
bool digest_parse(struct str text, struct digest *ret);

/* As digest_parse(), for the "sha256:HEX" by which a registry names a blob. */
bool digest_parse_oci(struct str text, struct digest *ret);

struct digest digest_sha256(struct str bytes);

/* Hashes a file from its start, a slice at a time, so that the caller can do other things in between. */
struct hasher {
    struct evp_md_ctx_st *context;
    uint64_t done; /* bytes */
};

/* `digits` is DIGEST_GIT or DIGEST_SHA256, and `size` the whole file's. */
struct hasher *hasher_new(size_t digits, uint64_t size);
void hasher_free(struct hasher *hasher); /* accepts NULL */
DEFINE_AUTO(hasher, hasher_free);

void hasher_add(struct hasher *hasher, struct str bytes);

/* Hashes one more slice towards the offset `end`, which takes some milliseconds at most. */
MUST_USE int hasher_step(struct hasher *hasher, int fd, uint64_t end, struct err *err);
struct digest hasher_end(struct hasher *hasher);
