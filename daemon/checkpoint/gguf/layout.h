/* layout.h: how llama.cpp's converter writes one family into a GGUF. Each family's file has a gguf_layout, by which
 * this folder turns a GGUF back into the config.json and the tensor names that it was converted from. Where Ollama's
 * converter has other names, they are more rows of the same layout. */
#pragma once

#include "base/json.h"

/* A value of the metadata that only changes its key. Lists of these end with a zeroed row. */
struct gguf_key {
    const char *from;                                         /* without the architecture's name and the dot */
    const char *to;                                           /* in config.json */
    enum { GGUF_SIZE, GGUF_REQUIRED_SIZE, GGUF_NUMBER } kind; /* unless it is required, a value of 0 is left out */
};

/* A tensor of a layer. Lists of these end with a zeroed row. */
struct gguf_name {
    const char *from; /* after "blk.N.". With a dot at its end, it stands for a module's "weight" */
    const char *to;
    bool biased; /* it stands for the module's "bias" too */
    enum {
        GGUF_AS_IS,
        GGUF_NEGATIVE_EXP, /* the converter stores -exp(x) */
        GGUF_GROUPED,      /* the converter stores a vector with a row for each group */
    } change;
};

struct gguf_module {
    const char *prefix; /* after "model.layers.N.", such as "self_attn." */
    const struct gguf_name *names;
    bool biased; /* the family reads the biases of those names that can have one */
};

/* A flag in the config, for a family whose norms multiply by 1 + their weight: the converter has added the 1. */
#define GGUF_NORMS_INCLUDE_ONE "gguf_norms_include_one"

enum { GGUF_MAX_MODULES = 12 };

struct gguf_model;

struct gguf_layout {
    const char *architectures[3]; /* the values of general.architecture */
    const char *model_type;       /* goes into the config, and so picks the family that describes the model */
    const char *pretokenizer;     /* NULL, or the one that "default" stands for, as Ollama calls any it does not know */
    bool no_space_prefix;         /* its SentencePiece puts no space before a text, which Ollama's files do not say */

    /* For variants that the converter writes under other families' architectures. Such a file has this layout if its
     * metadata has `key`, which is without the architecture's name and the dot. */
    struct {
        const char *architectures[2], *key;
    } also;

    /* Up to two lists of keys beyond those that config.c has for every family. A row replaces a common one with the
     * same `from`, and with no `to` only takes that away. */
    const struct gguf_key *keys[2];

    /* The first row that matches a tensor decides. A tensor that none matches gets the file refused, since the model
     * would run wrongly without it. An attn_qkv that none matches is split into attn_q, attn_k and attn_v. */
    struct gguf_module modules[GGUF_MAX_MODULES];
    const char *embedding, *norm;  /* NULL for model.embed_tokens.weight and model.norm.weight */
    const struct gguf_name *outer; /* NULL, or other tensors outside the layers, by their whole names */

    bool permuted_qk;  /* the rows of q and k are reordered, so that RoPE pairs neighbours and not halves */
    bool partial_rope; /* RoPE may rotate just a part of each head */
    bool no_rope;

    /* NULL, or completes a config that has had its keys copied. architecture.h has what it may call;
     * gguf_number() reads a flag too. */
    void (*fix_config)(struct gguf_model *model, struct json_object *config);
};

/* Names that many families share: Llama's two norms, attention and MLP; a router called `gate` with stacked experts;
 * and Mamba-2. */
extern const struct gguf_name gguf_norms[], gguf_attention[], gguf_mlp[], gguf_experts[], gguf_mamba[];

/* The norms of q and k; Gemma's four norms of a layer; and stacked experts whose gate and up are halves of a tensor. */
extern const struct gguf_name gguf_head_norms[], gguf_post_norms[], gguf_fused_experts[];

/* Keys that several families share: Granite's four multipliers, and those of DeepSeek's sigmoid router. */
extern const struct gguf_key gguf_multiplier_keys[], gguf_sigmoid_router_keys[];
