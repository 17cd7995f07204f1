/* Any text, as config.json. */
#include "models/family.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(json_object) *config = NULL;
    AUTO(model) *model = NULL;
    struct err err;
    if (json_parse((struct str){ (const char *)data, size }, &config, &err) == 0 &&
        family_describe(config, NULL, &model, &err) == 0 && model->block_count == 0)
        abort();
    return 0;
}
