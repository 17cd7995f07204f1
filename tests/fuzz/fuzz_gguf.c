/* Any file, as GGUF. */
#include "tests/fuzz/gguf_trial.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try_gguf((struct str){ (const char *)data, size });
    return 0;
}
