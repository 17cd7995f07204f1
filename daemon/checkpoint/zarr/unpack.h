/* unpack.h: writes a zarr checkpoint's float arrays into its derived folder, as sharded safetensors. A matrix that
 * is exactly MXFP4 is written in MLX's form: `weight` in U32, beside `scales`. */
#pragma once

#include "checkpoint/zarr/zarr.h"

#include <stdatomic.h>

enum { UNPACK_WINDOW = 192 << 20 };

/* The settings of one unpacking, and what another thread uses to follow or cancel it. */
struct unpacking {
    int threads;
    size_t window;                /* bytes of an array that each thread holds at once */
    _Atomic uint64_t done, total; /* bytes, as floats */
    atomic_bool cancelled;
};

/* Replaces the derived folder, or removes it after a failure. `stamp` comes from zarr_stat(). */
MUST_USE int zarr_unpack(const struct zarr *zarr, const struct fileset *files, uint64_t stamp,
                         struct unpacking *unpacking, struct err *err);

/* Whether a derived folder's index was written for this stamp. */
bool zarr_unpacked_from(struct json_object *index, uint64_t stamp);
