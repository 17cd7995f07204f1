#include "checkpoint/ggml_types.h"

#include "proto/cc.h"

#include <string.h>

static const struct ggml_type types[] = {
    [GGML_F32] = { "F32", 1, 4, true },
    [GGML_F16] = { "F16", 1, 2, true },
    [GGML_Q4_0] = { "Q4_0", 32, 18, true },
    [GGML_Q4_1] = { "Q4_1", 32, 20, true },
    [GGML_OLLAMA_MXFP4] = { "OLLAMA_MXFP4", 32, 17, true },
    [GGML_Q5_0] = { "Q5_0", 32, 22, true },
    [GGML_Q5_1] = { "Q5_1", 32, 24, true },
    [GGML_Q8_0] = { "Q8_0", 32, 34, true },
    [9] = { "Q8_1", 32, 36 },
    [GGML_Q2_K] = { "Q2_K", 256, 84, true },
    [GGML_Q3_K] = { "Q3_K", 256, 110, true },
    [GGML_Q4_K] = { "Q4_K", 256, 144, true },
    [GGML_Q5_K] = { "Q5_K", 256, 176, true },
    [GGML_Q6_K] = { "Q6_K", 256, 210, true },
    [15] = { "Q8_K", 256, 292 },
    [GGML_IQ2_XXS] = { "IQ2_XXS", 256, 66, true },
    [GGML_IQ2_XS] = { "IQ2_XS", 256, 74, true },
    [GGML_IQ3_XXS] = { "IQ3_XXS", 256, 98, true },
    [GGML_IQ1_S] = { "IQ1_S", 256, 50, true },
    [GGML_IQ4_NL] = { "IQ4_NL", 32, 18, true },
    [GGML_IQ3_S] = { "IQ3_S", 256, 110, true },
    [GGML_IQ2_S] = { "IQ2_S", 256, 82, true },
    [GGML_IQ4_XS] = { "IQ4_XS", 256, 136, true },
    [24] = { "I8", 1, 1 },
    [25] = { "I16", 1, 2 },
    [26] = { "I32", 1, 4 },
    [27] = { "I64", 1, 8 },
    [28] = { "F64", 1, 8 },
    [GGML_IQ1_M] = { "IQ1_M", 256, 56, true },
    [GGML_BF16] = { "BF16", 1, 2, true },
    [GGML_TQ1_0] = { "TQ1_0", 256, 54, true },
    [GGML_TQ2_0] = { "TQ2_0", 256, 66, true },
    [GGML_MXFP4] = { "MXFP4", 32, 17, true },
    [GGML_NVFP4] = { "NVFP4", 64, 36, true },
    [GGML_Q1_0] = { "Q1_0", 128, 18, true },
    [GGML_Q2_0] = { "Q2_0", 64, 18, true },
    [GGML_F8_E4M3] = { "F8_E4M3", 1, 1, true },
};

const struct ggml_type *ggml_type_numbered(uint32_t number)
{
    return number < COUNT(types) && types[number].name ? &types[number] : NULL;
}

const struct ggml_type *ggml_type_named(const char *name)
{
    for (const struct ggml_type *type = types; type < types + COUNT(types); type++)
        if (type->name && strcmp(type->name, name) == 0)
            return type;
    return NULL;
}

uint32_t ggml_type_number(const struct ggml_type *type)
{
    return (uint32_t)(type - types);
}
