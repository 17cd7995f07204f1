/* unpack.h: writes a zarr checkpoint's float arrays into its annex, as sharded safetensors. A matrix that is
 * exactly MXFP4 is written as MLX writes that: `weight` in U32, beside `scales`. */
#pragma once

#include "checkpoint/zarr/zarr.h"

#include <stdatomic.h>

enum { UNPACK_WINDOW = 192 << 20 };

/* How to go about it, and how another thread follows it and stops it. */
struct unpacking {
    int threads;
    size_t window;                /* bytes of an array that each of them holds at once */
    _Atomic uint64_t done, total; /* bytes, as floats */
    atomic_bool cancelled;
};

/* Replaces what the annex holds. `stamp` is zarr_stat()'s. After a failure the annex is gone. */
MUST_USE int zarr_unpack(const struct zarr *zarr, const struct fileset *files, uint64_t stamp,
                         struct unpacking *unpacking, struct err *err);

/* Whether an index in an annex was written for this stamp. */
bool zarr_unpacked_from(struct json_object *index, uint64_t stamp);
