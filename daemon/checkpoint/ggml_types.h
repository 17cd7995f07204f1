/* ggml_types.h: the types that a GGUF file's tensors may have. Each row of a tensor is a whole number of blocks. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The type numbers of those that moed runs. */
enum ggml_number {
    GGML_F32 = 0,
    GGML_F16 = 1,
    GGML_Q4_0 = 2,
    GGML_Q4_1 = 3,
    GGML_OLLAMA_MXFP4 = 4, /* in Ollama's first files of gpt-oss; ggml had dropped this number before GGUF */
    GGML_Q5_0 = 6,
    GGML_Q5_1 = 7,
    GGML_Q8_0 = 8,
    GGML_Q2_K = 10,
    GGML_Q3_K = 11,
    GGML_Q4_K = 12,
    GGML_Q5_K = 13,
    GGML_Q6_K = 14,
    GGML_IQ2_XXS = 16,
    GGML_IQ2_XS = 17,
    GGML_IQ3_XXS = 18,
    GGML_IQ1_S = 19,
    GGML_IQ4_NL = 20,
    GGML_IQ3_S = 21,
    GGML_IQ2_S = 22,
    GGML_IQ4_XS = 23,
    GGML_IQ1_M = 29,
    GGML_BF16 = 30,
    GGML_TQ1_0 = 34,
    GGML_TQ2_0 = 35,
    GGML_MXFP4 = 39,
    GGML_NVFP4 = 40,
    GGML_Q1_0 = 41,
    GGML_Q2_0 = 42,
    GGML_F8_E4M3 = 43,
};

struct ggml_type {
    const char *name; /* "Q4_K": a tensor's dtype */
    int block_values, block_bytes;
    bool runs;
};

/* NULL if ggml has no such type, or has dropped it. */
const struct ggml_type *ggml_type_numbered(uint32_t number);
const struct ggml_type *ggml_type_named(const char *name);

uint32_t ggml_type_number(const struct ggml_type *type);
