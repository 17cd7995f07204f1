#include "tests/gpu/targets.h"

// clang-format off
#define F32 { ELEMENT_F32 }
#define F16 { ELEMENT_F16 }
#define BF16 { ELEMENT_BF16 }
#define FP8 { ELEMENT_E4M3, ELEMENT_F32, .row_scales = true }
#define BLOCK_FP8 { ELEMENT_E4M3, ELEMENT_F32, 128 }
#define MXFP4 { ELEMENT_E2M1, ELEMENT_E8M0, 32 }
#define BNB_FP4 { ELEMENT_TABLE4, ELEMENT_F32, 64 }
#define AFFINE5 { ELEMENT_UINT5, ELEMENT_BF16, 32, .offsets = true }
#define Q4_0 { ELEMENT_UINT4, ELEMENT_F16, 32, .zero = 8 }
#define Q8_0 { ELEMENT_UINT8, ELEMENT_F16, 32, .zero = 128 }
#define Q2_K { ELEMENT_UINT2, ELEMENT_NIBBLES, 16, .offsets = true }
#define Q3_K { ELEMENT_UINT3, ELEMENT_INT8, 16, .zero = 4 }
#define Q4_K { ELEMENT_UINT4, ELEMENT_INT8, 32, .offsets = true }
#define Q5_K { ELEMENT_UINT5, ELEMENT_INT8, 32, .offsets = true }
#define Q6_K { ELEMENT_UINT6, ELEMENT_INT8, 16, .zero = 32 }
#define IQ4_XS { ELEMENT_IQ4_NL, ELEMENT_INT8, 32 }
#define IQ3_XXS { ELEMENT_IQ3_XXS, ELEMENT_F16, 256 }
#define IQ3_S { ELEMENT_IQ3_S, ELEMENT_F16, 256 }
#define IQ2_XS { ELEMENT_IQ2_XS, ELEMENT_F16, 256 }
#define IQ1_M { ELEMENT_IQ1_M, ELEMENT_F16, 256 }
#define NVFP4 { ELEMENT_E2M1, ELEMENT_E4M3, 16, .row_scales = true }

#define TYPED(encoding) { #encoding, MATMUL, 2, { { encoding, 14336, 4096 } } }

#define GATED(encoding, width, inner) \
    { { encoding, inner, width }, { encoding, inner, width }, { encoding, width, inner } }

#define INDEXED(n_heads) { n_heads, 2, 256, 256, .index_dim = 128, .index_block = 4 }

#define GPT_OSS(trunk, experts_encoding) {                                                                             \
    { "embed", EMBED, 1, { { trunk, 201088, 2880 } } },                                                                \
    { "qkv", MATMUL, 24, { { trunk, 4096, 2880 }, { trunk, 512, 2880 }, { trunk, 512, 2880 } }, .normed = true,       \
      .biased = true },                                                                                                \
    { "attend-window", ATTEND, 12, .heads = { 64, 8, 64, 64 }, .rotary = 64, .window = 128, .sinks = true },           \
    { "attend", ATTEND, 12, .heads = { 64, 8, 64, 64 }, .rotary = 64, .sinks = true },                                 \
    { "out", MATMUL, 24, { { trunk, 2880, 4096 } }, .biased = true, .add = true },                                    \
    { "route", ROUTE, 24, { { trunk, 32, 2880 } }, .normed = true, .biased = true,                                     \
      .routing = { 4, false, true, 1, 1, 1 } },                                                                        \
    { "experts", EXPERTS, 24,                                                                                          \
      { { experts_encoding, 2880, 2880 }, { experts_encoding, 2880, 2880 }, { experts_encoding, 2880, 2880 } },        \
      .biased = true, .add = true, .activation = { ACTIVATION_CLAMPED, 1.702f, 7 }, .routing = { 4 }, .experts = 32 }, \
    { "gather", GATHER, 1, .width = 2880 },                                                                            \
    { "head", MATMUL, 1, { { trunk, 201088, 2880 } }, .normed = true },                                               \
    { "sample", SAMPLE, 1, .width = 201088 },                                                                          \
}

const struct target targets[TARGET_COUNT] = {
    { "granite-bnb", {
        { "embed", EMBED, 1, { { F16, 49152, 1536 } } },
        { "qkv", MATMUL, 32, { { BNB_FP4, 1536, 1536 }, { BNB_FP4, 512, 1536 }, { BNB_FP4, 512, 1536 } },
          .normed = true },
        { "attend", ATTEND, 32, .heads = { 24, 8, 64, 64 }, .rotary = 64 },
        { "out", MATMUL, 32, { { BNB_FP4, 1536, 1536 } }, .add = true },
        { "route", ROUTE, 32, { { BNB_FP4, 40, 1536 } }, .normed = true, .routing = { 8, false, true, 1, 1, 1 } },
        { "experts", EXPERTS, 32, GATED(F16, 1536, 512), .add = true, .activation = { ACTIVATION_SWIGLU },
          .routing = { 8 }, .experts = 40 },
        { "gather", GATHER, 1, .width = 1536 },
        { "head", MATMUL, 1, { { F16, 49152, 1536 } }, .normed = true },
        { "sample", SAMPLE, 1, .width = 49152 },
    } },
    { "gpt-oss-mlx", GPT_OSS(AFFINE5, AFFINE5) },
    { "gpt-oss-zarr", GPT_OSS(BF16, BF16) },
    { "comet-fp8", {
        { "embed", EMBED, 1, { { BF16, 131072, 4096 } } },
        { "mamba-in", MATMUL, 40, { { FP8, 18560, 4096 } }, .normed = true },
        { "scan", SCAN, 40, .biased = true, .scan = { 128, 64, 8, 128, 4 } },
        { "mamba-out", MATMUL, 40, { { FP8, 4096, 8192 } }, .add = true },
        { "qkv", MATMUL, 8, { { BF16, 4096, 4096 }, { BF16, 256, 4096 }, { BF16, 256, 4096 } }, .normed = true },
        { "attend", ATTEND, 8, .heads = { 32, 2, 128, 128 } },
        { "out", MATMUL, 8, { { BF16, 4096, 4096 } }, .add = true },
        { "route", ROUTE, 40, { { F32, 256, 4096 } }, .normed = true, .routing = { 22, true, true, 1, 1, 5 },
          .has_score_bias = true },
        { "shared", MLP, 40, { [UP] = { FP8, 5376, 4096 }, [DOWN] = { FP8, 4096, 5376 } },
          .activation = { ACTIVATION_RELU2 } },
        { "latent-in", MATMUL, 40, { { BF16, 1024, 4096 } } },
        { "experts", EXPERTS, 40, { [UP] = { FP8, 2432, 1024 }, [DOWN] = { FP8, 1024, 2432 } },
          .activation = { ACTIVATION_RELU2 }, .routing = { 22 }, .experts = 256 },
        { "latent-out", MATMUL, 40, { { BF16, 4096, 1024 } }, .add = true },
        { "gather", GATHER, 1, .width = 4096 },
        { "head", MATMUL, 1, { { BF16, 131072, 4096 } }, .normed = true },
        { "sample", SAMPLE, 1, .width = 131072 },
    } },
    { "mimo", {
        { "embed", EMBED, 1, { { BF16, 152576, 4096 } } },
        { "qkv-window", MATMUL, 39,
          { { BLOCK_FP8, 12288, 4096 }, { BLOCK_FP8, 1536, 4096 }, { BLOCK_FP8, 1024, 4096 } }, .normed = true },
        { "attend-window", ATTEND, 39, .heads = { 64, 8, 192, 128 }, .rotary = 64, .window = 128, .sinks = true },
        { "qkv", MATMUL, 9, { { BLOCK_FP8, 12288, 4096 }, { BLOCK_FP8, 768, 4096 }, { BLOCK_FP8, 512, 4096 } },
          .normed = true },
        { "attend", ATTEND, 9, .heads = { 64, 4, 192, 128 }, .rotary = 64 },
        { "out", MATMUL, 48, { { BF16, 4096, 8192 } }, .add = true },
        { "dense", MLP, 1, GATED(BLOCK_FP8, 4096, 16384), .normed = true, .activation = { ACTIVATION_SWIGLU } },
        { "route", ROUTE, 47, { { BF16, 128, 4096 } }, .normed = true, .routing = { 8, true, true, 1, 1, 1 },
          .has_score_bias = true },
        { "experts", EXPERTS, 47, GATED(MXFP4, 4096, 2048), .add = true, .activation = { ACTIVATION_SWIGLU },
          .routing = { 8 }, .experts = 128 },
        { "gather", GATHER, 1, .width = 4096 },
        { "head", MATMUL, 1, { { BF16, 152576, 4096 } }, .normed = true },
        { "sample", SAMPLE, 1, .width = 152576 },
    } },
    { "gpt-oss-20b", GPT_OSS(BF16, MXFP4) },
    { "qwen3.5-gguf", {
        { "embed", EMBED, 1, { { Q8_0, 248320, 2048 } } },
        { "delta-in", MATMUL, 30, { { Q8_0, 8192, 2048 }, { Q8_0, 4096, 2048 }, { Q8_0, 64, 2048 } },
          .normed = true },
        { "delta", DELTA, 30, .delta = { 16, 32, 128, 128, 4, .tiled = true } },
        { "qkv", MATMUL, 10, { { Q8_0, 8192, 2048 }, { Q8_0, 512, 2048 }, { Q8_0, 512, 2048 } },
          .normed = true },
        { "attend", ATTEND, 10, .normed = true, .heads = { 16, 2, 256, 256 }, .rotary = 64 },
        { "out", MATMUL, 40, { { Q8_0, 2048, 4096 } }, .add = true },
        { "route", ROUTE, 40, { { F32, 256, 2048 } }, .normed = true, .routing = { 8, false, true, 1, 1, 1 } },
        { "shared", MLP, 40, GATED(Q8_0, 2048, 512), .activation = { ACTIVATION_SWIGLU } },
        { "experts", EXPERTS, 40, GATED(Q4_K, 2048, 512), .add = true, .activation = { ACTIVATION_SWIGLU },
          .routing = { 8 }, .experts = 256 },
        { "gather", GATHER, 1, .width = 2048 },
        { "head", MATMUL, 1, { { Q8_0, 248320, 2048 } }, .normed = true },
        { "sample", SAMPLE, 1, .width = 248320 },
    } },
    { "encodings", {
        TYPED(BF16), TYPED(BLOCK_FP8), TYPED(MXFP4), TYPED(NVFP4), TYPED(Q8_0), TYPED(Q6_K), TYPED(Q5_K), TYPED(Q4_K),
        TYPED(Q4_0), TYPED(IQ4_XS), TYPED(Q3_K), TYPED(Q2_K), TYPED(IQ3_S), TYPED(IQ3_XXS), TYPED(IQ2_XS), TYPED(IQ1_M),
    } },
    { "mixers", {
        { "delta-32", DELTA, 1, .delta = { 16, 32, 128, 128, 4 } },
        { "delta-48", DELTA, 1, .delta = { 16, 48, 128, 128, 4, .tiled = true } },
        { "short-conv", CONV, 1, .conv = { 2048, 3, 1 } },
        { "ngram-conv", CONV, 1, .conv = { 10240, 4, 3 } },
        { "ngram-dot", DOT, 1, .width = 2560 },
        { "select-16k", SELECT, 1, .heads = INDEXED(16), .rotary = 64, .index_heads = 4, .top_k = 512, .context = 16384 },
        { "sparse-16k", ATTEND, 1, .heads = INDEXED(16), .rotary = 64, .top_k = 512, .context = 16384 },
        { "dense-16k", ATTEND, 1, .heads = INDEXED(16), .rotary = 64, .context = 16384 },
        { "select-256k", SELECT, 1, .heads = INDEXED(24), .rotary = 64, .index_heads = 4, .top_k = 512,
          .context = 261632 },
        { "sparse-256k", ATTEND, 1, .heads = INDEXED(24), .rotary = 64, .top_k = 512, .context = 261632 },
        { "latent-q", HEAD_MATMUL, 1, { { BF16, 512, 192 } }, .heads = { 20 } },
        { "latent", ATTEND, 1, .heads = { 20, 1, 576, 512, .latent = true }, .rotary = 64 },
        { "latent-v", HEAD_MATMUL, 1, { { AFFINE5, 256, 512 } }, .heads = { 20 } },
        { "gemma-window", ATTEND, 1, .heads = { 16, 8, 256, 256 }, .rotary = 256, .window = 1024 },
        { "gemma", ATTEND, 1, .heads = { 16, 2, 512, 512 }, .rotary = 128 },
    } },
};
// clang-format on
