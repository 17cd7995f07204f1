/* Matrices in every storage format, sound and damaged. */
#include "tests/fuzz/stored_matrix.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try_stored_matrix((struct dice){ data, size });
    return 0;
}
