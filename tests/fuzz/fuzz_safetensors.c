/* Any file, as safetensors. Whatever is listed must lie inside it. */
#include "checkpoint/safetensors.h"

#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_CLOSE int fd = memfd_create("fuzz", 0);
    struct arena arena = { 0 };
    struct tensor *tensors;
    size_t count;
    struct err err;
    if (write(fd, data, size) == (ssize_t)size && safetensors_list(fd, size, &arena, &tensors, &count, &err) == 0)
        for (size_t i = 0; i < count; i++)
            if (tensors[i].offset > size || tensors[i].size > size - tensors[i].offset)
                abort();
    arena_done(&arena);
    return 0;
}
