/* tensor.h: an array in a file, as a container lists it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MAX_RANK = 8 };

struct tensor {
    const char *name, *file, *dtype; /* the type is spelt as in safetensors */
    int fd;
    int rank;
    int64_t shape[MAX_RANK];
    uint64_t offset, size; /* bytes, in the file */
    uint64_t written_at;   /* the file's modification time when it was listed */

    /* Changes by llama.cpp's converter, which tensor_read() undoes. */
    int paired_rows;    /* the two halves of each run of so many rows lie interleaved */
    bool exponentiated; /* it is F32, and holds -exp() of its values */
    bool scale_omitted; /* it has no scale tensor, which the converter leaves out if the scale is 1 */
};
