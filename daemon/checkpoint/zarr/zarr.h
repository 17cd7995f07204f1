/* zarr.h: a checkpoint of zarr v2 arrays, as EasyDeL saves one through TensorStore: its index, and each array's layout.
 * The pickles in model_structure.json are never looked at. Immutable once open. */
#pragma once

#include "base/fileset.h"
#include "checkpoint/tensor.h"
#include "proto/util/mem.h"

enum zarr_type { ZARR_BF16, ZARR_F16, ZARR_F32, ZARR_OTHER };

struct zarr_array {
    /* The array with transformers' name and orientation. It cannot be read, and its `file` is the array's folder. */
    struct tensor tensor;

    /* An array of ZARR_OTHER is only listed: it has no cells. */
    enum zarr_type type;
    int item_size;
    bool is_matrix;

    /* The stored shape; a scalar has one axis. The tensor is this with the axis `input` and the last exchanged. */
    int rank, input;
    int64_t shape[MAX_RANK], chunk[MAX_RANK], grid[MAX_RANK];
    int64_t cells; /* of the chunk grid, counted in C order. Each cell is a file */
    uint64_t chunk_bytes;
    bool compressed;
    char separator;
};

struct zarr {
    struct arena arena;
    struct zarr_array *arrays; /* sorted by the tensors' names */
    size_t count;
    int64_t cells; /* in all arrays */
};

bool zarr_is_present(const struct fileset *files);

/* Reads the index and each .zarray, and looks at no chunk. */
MUST_USE int zarr_open(const struct fileset *files, struct zarr **ret, struct err *err);
void zarr_free(struct zarr *zarr); /* accepts NULL */
DEFINE_AUTO(zarr, zarr_free);

/* Returns a borrowed array, or NULL. */
const struct zarr_array *zarr_find(const struct zarr *zarr, const char *name);

/* The name of a cell's file, to be freed. */
char *zarr_chunk_name(const struct zarr_array *array, int64_t cell);

/* Checks that every chunk is there. Gives their size, and a stamp that changes whenever an array does. */
MUST_USE int zarr_stat(const struct zarr *zarr, const struct fileset *files, struct file_stats *ret, struct err *err);

/* List the files that a checkpoint needs: each .zarray that its index names, and each chunk that those describe. */
MUST_USE int zarr_list_layouts(const struct fileset *files, struct json_object **ret, struct err *err);
MUST_USE int zarr_list_chunks(const struct fileset *files, struct json_object **ret, struct err *err);
