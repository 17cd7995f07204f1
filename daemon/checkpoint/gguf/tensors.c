/* tensors.c: a GGUF's tensors as they were before the converter: their names, their shapes and the order of rows. */
#include "checkpoint/gguf/architecture.h"

#include "checkpoint/ggml_types.h"

#include <ctype.h>

struct listing {
    struct gguf_model *model;
    struct arena *arena;
    struct tensor *tensors;
    size_t count;
};

/* The first row for the tensor blk.LAYER.NAME, and its module; or NULL. */
static const struct gguf_name *find_row(const struct gguf_layout *layout, const char *name,
                                        const struct gguf_module **ret_module)
{
    for (const struct gguf_module *module = layout->modules; module < layout->modules + GGUF_MAX_MODULES; module++) {
        for (const struct gguf_name *row = module->names; row && row->from; row++) {
            *ret_module = module;
            if (ends_with(row->from, ".") ? starts_with(name, row->from) : strcmp(name, row->from) == 0)
                return row;
        }
    }
    return NULL;
}

static const char *rename_outside_layers(const struct gguf_layout *layout, const char *name)
{
    for (const struct gguf_name *row = layout->outer; row && row->from; row++)
        if (strcmp(name, row->from) == 0)
            return row->to;
    if (strcmp(name, "token_embd.weight") == 0)
        return layout->embedding ?: "model.embed_tokens.weight";
    if (strcmp(name, "output_norm.weight") == 0)
        return layout->norm ?: "model.norm.weight";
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
                  "tensor %s is %s, a type that moed does not run; use another quantization, such as Q4_K_M or Q8_0",
                  tensor.name, tensor.dtype);
    tensor.name = arena_strdup(listing->arena, name);
    listing->tensors[listing->count++] = tensor;
}

static void add_to_layer(struct listing *listing, struct tensor tensor, int layer, const char *name)
{
    struct gguf_model *model = listing->model;
    const struct gguf_module *module;
    const struct gguf_name *row = find_row(model->layout, name, &module);
    const char *rest = row ? name + strlen(row->from) : "";
    if (!row ||
        (*rest && strcmp(rest, "weight") != 0 && !(row->biased && module->biased && strcmp(rest, "bias") == 0))) {
        add(listing, tensor, NULL);
        return;
    }
    if (model->layout->permuted_qk && (starts_with(name, "attn_q.") || starts_with(name, "attn_k."))) {
        tensor.paired_rows = model->head_dim;
        if (model->head_dim < 2 || model->head_dim % 2 || tensor.rank > 2 || tensor.shape[0] % model->head_dim ||
            tensor.size % (uint64_t)tensor.shape[0])
            gguf_fail(model, ERR_BAD_CHECKPOINT, "tensor %s is not made of heads of %d rows; convert the model again",
                      tensor.name, model->head_dim);
    } else if (row->change == GGUF_NEGATIVE_EXP) {
        tensor.exponentiated = true;
        if (strcmp(tensor.dtype, "F32") != 0)
            gguf_fail(model, ERR_UNSUPPORTED, "tensor %s is %s, and must be F32", tensor.name, tensor.dtype);
    } else if (row->change == GGUF_GROUPED && tensor.rank == 2) {
        tensor.shape[0] *= tensor.shape[--tensor.rank];
    }
    AUTO_FREE char *original = xformat("model.layers.%d.%s%s%s", layer, module->prefix, row->to, rest);
    add(listing, tensor, original);
}

/* Its rows are all the queries, then the keys, then the values. */
static void add_fused(struct listing *listing, struct tensor fused, int layer, const char *suffix)
{
    struct gguf_model *model = listing->model;
    int64_t keys = gguf_layer_size(model, "attention.head_count_kv", layer, model->heads);
    int64_t size = model->head_dim, v_size = model->v_head_dim;
    if (gguf_layer_flag(model, "attention.sliding_window_pattern", layer, false)) {
        size = gguf_size(model, "attention.key_length_swa", model->head_dim);
        v_size = gguf_size(model, "attention.value_length_swa", model->v_head_dim);
    }
    const int64_t rows[] = { model->heads * size, keys * size, keys * v_size };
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

/* RoPE's divisors are in the config, and scales for activations and for an FP8 cache are not needed. Nor are
 * the towers and MTP heads, which Ollama and some publishers put in the model's own file. */
static bool is_ignored(const char *name)
{
    return strcmp(name, "rope_freqs.weight") == 0 || ends_with(name, ".input_scale") || ends_with(name, ".k_scale") ||
           ends_with(name, ".v_scale") || starts_with(name, "v.") || starts_with(name, "a.") ||
           starts_with(name, "mm.") || starts_with(name, "model.vision_tower.") || starts_with(name, "mtp.");
}

/* The tensor whose name has `to` in place of this one's ending `from`, or NULL. */
static const struct tensor *sibling(const struct gguf_model *model, const char *name, const char *from, const char *to)
{
    if (!ends_with(name, from))
        return NULL;
    AUTO_FREE char *other = xformat("%.*s%s", (int)(strlen(name) - strlen(from)), name, to);
    return gguf_shards_find(model->shards, other);
}

/* X.scale multiplies an X.weight of NVFP4 or FP8, unless the family has a use of its own for that name. */
static const struct tensor *scale_of(const struct gguf_model *model, const struct tensor *weight)
{
    if (!weight || (strcmp(weight->dtype, "NVFP4") != 0 && strcmp(weight->dtype, "F8_E4M3") != 0))
        return NULL;
    const struct tensor *scale = sibling(model, weight->name, ".weight", ".scale");
    const struct gguf_module *module;
    const char *name = "";
    const struct gguf_name *row =
        scale && layer_of(model, scale->name, &name) >= 0 ? find_row(model->layout, name, &module) : NULL;
    return row && strcmp(row->from, name) == 0 ? NULL : scale;
}

/* Gives the scale to each tensor that has been listed since `first`. */
static void add_scales(struct listing *listing, size_t first, const struct tensor *scale)
{
    for (size_t i = first, end = listing->count; i < end; i++) {
        if ((listing->tensors[i].scale_omitted = !scale))
            continue;
        AUTO_FREE char *name = xformat("%s_scale", listing->tensors[i].name);
        add(listing, *scale, name);
    }
}

struct tensor *gguf_tensors(struct gguf_model *model, struct arena *arena, size_t *ret_count)
{
    const struct gguf_shards *shards = model->shards;
    struct listing listing = { model, arena, arena_alloc(arena, 3 * shards->count + 1, sizeof *listing.tensors) };
    for (const struct tensor *tensor = shards->tensors; tensor < shards->tensors + shards->count; tensor++) {
        const char *name = "";
        const struct gguf_module *module;
        int layer = layer_of(model, tensor->name, &name);
        if (layer >= model->layers || is_ignored(tensor->name) ||
            scale_of(model, sibling(model, tensor->name, ".scale", ".weight")))
            continue;
        size_t first = listing.count;
        if (layer < 0)
            add(&listing, *tensor, rename_outside_layers(model->layout, tensor->name));
        else if (starts_with(name, "attn_qkv.") && !find_row(model->layout, name, &module))
            add_fused(&listing, *tensor, layer, name + strlen("attn_qkv."));
        else
            add_to_layer(&listing, *tensor, layer, name);
        add_scales(&listing, first, scale_of(model, tensor));
    }
    *ret_count = listing.count;
    return listing.tensors;
}
