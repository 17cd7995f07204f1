/* tar.h: reads the regular files of a tar archive, which may be compressed by gzip or zstd, through libarchive. The
 * archive is not trusted, and no name in it ever becomes a path. Everything here blocks. */
#pragma once

#include "base/err.h"
#include "proto/util/mem.h"
#include "proto/util/str.h"

/* An archive's files may come to TAR_MAX_RATIO times its own size, plus TAR_EXTRA_BYTES. */
enum { TAR_MAX_MEMBERS = 4096, TAR_MAX_NAME = 1024, TAR_MAX_RATIO = 100, TAR_EXTRA_BYTES = 256 << 20 };

struct tar;

struct tar_member {
    const char *name; /* safe, in UTF-8, and unique in the archive. It is valid until the next tar_next() */
    uint64_t size;
};

/* Borrows `fd`, a file of `size` bytes whose offset is 0. */
MUST_USE int tar_open(int fd, uint64_t size, struct tar **ret, struct err *err);
void tar_close(struct tar *tar); /* accepts NULL */
DEFINE_AUTO(tar, tar_close);

/* Steps to the next regular file, past any folders. Returns 0 at the end, and else 1. Links and devices are refused. */
MUST_USE int tar_next(struct tar *tar, struct tar_member *ret, struct err *err);

/* Gives the next bytes of that file, which are valid until the next call. Call it only while some are left. */
MUST_USE int tar_read(struct tar *tar, struct str *ret, struct err *err);
