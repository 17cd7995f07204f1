#include "checkpoint/gguf/tensors.h"

#include "checkpoint/ggml_types.h"

#include <ctype.h>

enum {
    ALL = ~0,
    DECODERS = ~GGUF_NEMOTRON_H,
    PAIRED = GGUF_LLAMA | GGUF_GRANITE_MOE, /* llama.cpp turns neighbouring elements of their heads, and not halves */
    QWEN3 = GGUF_QWEN3 | GGUF_QWEN3_MOE,
    DENSE = GGUF_LLAMA | GGUF_QWEN2 | GGUF_QWEN3 | GGUF_MIMO | GGUF_NEMOTRON_H,
    SPARSE = GGUF_QWEN3_MOE | GGUF_GRANITE_MOE | GGUF_GPT_OSS | GGUF_MIMO | GGUF_NEMOTRON_H,
};

/* Where in a layer a tensor is. */
enum module { LAYER, ATTENTION, FEED_FORWARD };

/* A name that ends in a dot stands for the weight, and for the bias in the families that heed one. */
static const struct renaming {
    const char *from, *to;
    enum module module;
    int families, biased;
} renamings[] = {
    { "attn_norm.", "input_layernorm.", LAYER, DECODERS },
    { "ffn_norm.", "post_attention_layernorm.", LAYER, DECODERS & ~GGUF_GPT_OSS },
    { "post_attention_norm.", "post_attention_layernorm.", LAYER, GGUF_GPT_OSS },
    { "attn_norm.", "norm.", LAYER, GGUF_NEMOTRON_H },

    { "attn_q.", "q_proj.", ATTENTION, ALL, ALL },
    { "attn_k.", "k_proj.", ATTENTION, ALL, ALL },
    { "attn_v.", "v_proj.", ATTENTION, ALL, ALL },
    { "attn_output.", "o_proj.", ATTENTION, ALL, ~(GGUF_QWEN2 | GGUF_MIMO) },
    { "attn_q_norm.", "q_norm.", ATTENTION, QWEN3 },
    { "attn_k_norm.", "k_norm.", ATTENTION, QWEN3 },
    { "attn_sinks.weight", "sinks", ATTENTION, GGUF_GPT_OSS | GGUF_MIMO },

    { "ffn_gate.", "gate_proj.", FEED_FORWARD, DENSE &DECODERS, GGUF_LLAMA },
    { "ffn_up.", "up_proj.", FEED_FORWARD, DENSE, GGUF_LLAMA | GGUF_NEMOTRON_H },
    { "ffn_down.", "down_proj.", FEED_FORWARD, DENSE, GGUF_LLAMA | GGUF_NEMOTRON_H },

    { "ffn_gate_inp.", "router.", FEED_FORWARD, GGUF_GRANITE_MOE | GGUF_GPT_OSS, GGUF_GPT_OSS },
    { "ffn_gate_inp.", "gate.", FEED_FORWARD, SPARSE },
    { "exp_probs_b.bias", "gate.e_score_correction_bias", FEED_FORWARD, GGUF_MIMO | GGUF_NEMOTRON_H },
    { "ffn_gate_exps.", "experts.gate_proj.", FEED_FORWARD, SPARSE &DECODERS, GGUF_GPT_OSS },
    { "ffn_up_exps.", "experts.up_proj.", FEED_FORWARD, SPARSE, GGUF_GPT_OSS },
    { "ffn_down_exps.", "experts.down_proj.", FEED_FORWARD, SPARSE, GGUF_GPT_OSS },
    { "ffn_up_shexp.", "shared_experts.up_proj.", FEED_FORWARD, GGUF_NEMOTRON_H },
    { "ffn_down_shexp.", "shared_experts.down_proj.", FEED_FORWARD, GGUF_NEMOTRON_H },
    { "ffn_latent_down.", "fc1_latent_proj.", FEED_FORWARD, GGUF_NEMOTRON_H },
    { "ffn_latent_up.", "fc2_latent_proj.", FEED_FORWARD, GGUF_NEMOTRON_H },

    { "ssm_in.", "in_proj.", ATTENTION, GGUF_NEMOTRON_H, ALL },
    { "ssm_out.", "out_proj.", ATTENTION, GGUF_NEMOTRON_H, ALL },
    { "ssm_conv1d.", "conv1d.", ATTENTION, GGUF_NEMOTRON_H, ALL },
    { "ssm_norm.", "norm.", ATTENTION, GGUF_NEMOTRON_H },
    { "ssm_dt.bias", "dt_bias", ATTENTION, GGUF_NEMOTRON_H },
    { "ssm_a", "A_log", ATTENTION, GGUF_NEMOTRON_H },
    { "ssm_d", "D", ATTENTION, GGUF_NEMOTRON_H },
};

struct listing {
    struct gguf_model *model;
    struct arena *arena;
    struct tensor *tensors;
    size_t count;
};

static const char *module_name(enum gguf_family family, enum module module)
{
    if (module == LAYER)
        return "";
    if (family == GGUF_NEMOTRON_H)
        return "mixer.";
    return module == ATTENTION ? "self_attn." : family == GGUF_GRANITE_MOE ? "block_sparse_moe." : "mlp.";
}

/* What the tensor blk.LAYER.NAME was called, to be freed; NULL if the family has no such tensor. */
static char *rename_in_layer(enum gguf_family family, int layer, const char *name)
{
    for (const struct renaming *row = renamings; row < renamings + COUNT(renamings); row++) {
        if (!(row->families & family) || !starts_with(name, row->from))
            continue;
        const char *rest = name + strlen(row->from);
        bool is_part = strcmp(rest, "weight") == 0 || (row->biased & family && strcmp(rest, "bias") == 0);
        if (ends_with(row->from, ".") ? is_part : !*rest)
            return xformat("model.layers.%d.%s%s%s", layer, module_name(family, row->module), row->to, rest);
    }
    return NULL;
}

static const char *rename_outside_layers(enum gguf_family family, const char *name)
{
    if (strcmp(name, "token_embd.weight") == 0)
        return family == GGUF_NEMOTRON_H ? "model.embeddings.weight" : "model.embed_tokens.weight";
    if (strcmp(name, "output_norm.weight") == 0)
        return family == GGUF_NEMOTRON_H ? "model.norm_f.weight" : "model.norm.weight";
    return strcmp(name, "output.weight") == 0 ? "lm_head.weight" : NULL;
}

static void add(struct listing *listing, struct tensor tensor, const char *name)
{
    struct gguf_model *model = listing->model;
    if (!name) {
        gguf_fail(model, ERR_UNSUPPORTED, "it has a tensor %.100s, so it is a kind of %s that moed does not run",
                  tensor.name, model->architecture);
        return;
    }
    if (!ggml_type_named(tensor.dtype)->runs)
        gguf_fail(model, ERR_UNSUPPORTED,
                  "tensor %s is %s, a type that moed does not run; use another quantization, such as Q4_K_M or IQ4_XS",
                  tensor.name, tensor.dtype);
    tensor.name = arena_strndup(listing->arena, name, strlen(name));
    listing->tensors[listing->count++] = tensor;
}

static void add_to_layer(struct listing *listing, struct tensor tensor, int layer, const char *name)
{
    struct gguf_model *model = listing->model;
    if (model->family & PAIRED && (starts_with(name, "attn_q.") || starts_with(name, "attn_k."))) {
        tensor.paired_rows = model->head_dim;
        if (model->head_dim < 2 || model->head_dim % 2 || tensor.rank > 2 || tensor.shape[0] % model->head_dim ||
            tensor.size % (uint64_t)tensor.shape[0])
            gguf_fail(model, ERR_BAD_CHECKPOINT, "tensor %s is not made of heads of %d rows; convert the model again",
                      tensor.name, model->head_dim);
    } else if (strcmp(name, "ssm_a") == 0) {
        tensor.exponentiated = true;
        if (strcmp(tensor.dtype, "F32") != 0)
            gguf_fail(model, ERR_UNSUPPORTED, "tensor %s is %s, and must be F32", tensor.name, tensor.dtype);
    } else if (starts_with(name, "ssm_norm.") && tensor.rank == 2) { /* a row for each group */
        tensor.shape[0] *= tensor.shape[--tensor.rank];
    }
    AUTO_FREE char *original = rename_in_layer(model->family, layer, name);
    add(listing, tensor, original);
}

/* Its rows are all the queries, then the keys, then the values. */
static void add_fused(struct listing *listing, struct tensor fused, int layer, const char *suffix)
{
    struct gguf_model *model = listing->model;
    int64_t keys = gguf_layer_size(model, "attention.head_count_kv", layer, model->heads);
    const int64_t rows[] = { (int64_t)model->heads * model->head_dim, keys * model->head_dim,
                             keys * model->v_head_dim };
    if (fused.rank > 2 || fused.shape[0] != rows[0] + rows[1] + rows[2] || !rows[0] || !rows[1] || !rows[2] ||
        fused.size % (uint64_t)fused.shape[0]) {
        gguf_fail(model, ERR_BAD_CHECKPOINT, "tensor %s does not have a row for each query, key and value", fused.name);
        return;
    }
    struct tensor part = fused;
    for (size_t i = 0; i < COUNT(rows); i++, part.offset += part.size) {
        AUTO_FREE char *name = xformat("attn_%c.%s", "qkv"[i], suffix);
        part.shape[0] = rows[i];
        part.size = fused.size / (uint64_t)fused.shape[0] * (uint64_t)rows[i];
        add_to_layer(listing, part, layer, name);
    }
}

/* The layer of a tensor blk.LAYER.NAME, and where NAME starts; or -1. */
static int layer_of(const struct gguf_model *model, const char *whole, const char **ret_name)
{
    if (!starts_with(whole, "blk.") || !isdigit((uint8_t)whole[strlen("blk.")]))
        return -1;
    char *end;
    long layer = strtol(whole + strlen("blk."), &end, 10);
    *ret_name = end + 1;
    return *end == '.' && layer < model->all_layers ? (int)layer : -1;
}

/* RoPE's divisors are in the config, and scales for activations and for an FP8 cache are not needed. */
static bool is_passed_over(const char *name)
{
    return strcmp(name, "rope_freqs.weight") == 0 || ends_with(name, ".input_scale") || ends_with(name, ".k_scale") ||
           ends_with(name, ".v_scale");
}

struct tensor *gguf_tensors(struct gguf_model *model, struct arena *arena, size_t *ret_count)
{
    const struct gguf_parts *parts = model->parts;
    struct listing listing = { model, arena, arena_alloc(arena, 3 * parts->count + 1, sizeof *listing.tensors) };
    for (const struct tensor *tensor = parts->tensors; tensor < parts->tensors + parts->count; tensor++) {
        const char *name = "";
        int layer = layer_of(model, tensor->name, &name);
        if (layer >= model->layers || is_passed_over(tensor->name))
            continue;
        if (layer < 0)
            add(&listing, *tensor, rename_outside_layers(model->family, tensor->name));
        else if (starts_with(name, "attn_qkv."))
            add_fused(&listing, *tensor, layer, name + strlen("attn_qkv."));
        else
            add_to_layer(&listing, *tensor, layer, name);
    }
    *ret_count = listing.count;
    return listing.tensors;
}
