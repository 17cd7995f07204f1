/* reader.h: reads any box of one zarr array, in bounded memory whatever the size of its chunks. A chunk can only
 * be read from its start, so boxes are cheapest in C order: the next then goes on where the last one ended. */
#pragma once

#include "checkpoint/zarr/zarr.h"

#include <stdatomic.h>

struct box {
    int64_t first[MAX_RANK], size[MAX_RANK];
};

struct zarr_reader;

/* The arguments are borrowed. Once `cancelled` is set, a read soon fails as that. */
struct zarr_reader *zarr_reader_new(const struct zarr_array *array, const struct fileset *files,
                                    const atomic_bool *cancelled);
void zarr_reader_free(struct zarr_reader *reader); /* accepts NULL */
DEFINE_AUTO(zarr_reader, zarr_reader_free);

/* Gives the values in C order. A chunk's length is checked by the read that takes its last value. */
MUST_USE int zarr_read(struct zarr_reader *reader, const struct box *box, void *into, struct err *err);
