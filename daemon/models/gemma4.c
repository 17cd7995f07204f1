/* Gemma 4. Its layers with full attention have larger heads than the sliding ones, and may take their values from their
 * keys. The 26B has experts beside each MLP. The E models have a per-layer embedding, and their last layers read the KV
 * caches of earlier ones. */
#include "models/gemma.h"

#include <math.h>

/* transformers gives the last layer full attention, whatever the config says. */
static bool is_sliding(struct builder *builder, const struct decoder *decoder, int layer)
{
    return decoder_is_sliding(builder, layer, (layer + 1) % 6 != 0) && layer < decoder->layers - 1;
}

static bool shares_kv(struct builder *builder, const struct decoder *decoder, int layer)
{
    return layer >= decoder->layers - config_size_or_none(builder, "num_kv_shared_layers", 0, decoder->layers);
}

static bool values_are_keys(struct builder *builder, bool sliding)
{
    return !sliding && config_flag(builder, "attention_k_eq_v", false);
}

/* The layer's entry in per_layer_config, whose keys are numbers, perhaps with zeros before them. */
static struct json_object *layer_overrides(struct builder *builder, struct json_object *all, int layer)
{
    struct json_object *own = NULL;
    json_object_object_foreach (all, number, entry) {
        if (!*number || number[strspn(number, "0123456789")] || !json_is_object(entry))
            config_refuse(builder, "per_layer_config", all, "an object of settings for each layer's number");
        else if (strtol(number, NULL, 10) == layer)
            own = entry;
    }
    if (!own)
        return NULL;
    json_object_object_foreach (own, key, value)
        if (value && strcmp(key, "head_dim") != 0 && strcmp(key, "num_key_value_heads") != 0)
            config_fail(builder, ERR_UNSUPPORTED, "per_layer_config sets %.40s, which is not supported", key);
    return own;
}

/* As published, two keys give the heads of the layers with full attention. */
static struct heads read_global_heads(struct builder *builder, struct heads heads)
{
    heads.head_dim = heads.v_head_dim = config_size(builder, "global_head_dim", 512, MAX_HEAD_DIM);
    if (values_are_keys(builder, false))
        heads.n_kv_heads = config_size(builder, "num_global_key_value_heads", heads.n_kv_heads, heads.n_heads);
    if (heads.head_dim % 2 || heads.n_heads % heads.n_kv_heads)
        config_fail(builder, ERR_BAD_CHECKPOINT,
                    "global_head_dim (%d) must be even, and num_global_key_value_heads (%d) must divide the %d heads",
                    heads.head_dim, heads.n_kv_heads, heads.n_heads);
    return heads;
}

/* transformers saves the heads in per_layer_config. */
static struct heads read_layer_heads(struct builder *builder, const struct decoder *decoder, int layer, bool sliding)
{
    struct json_object *config = builder->config, *all = json_get(config, "per_layer_config");
    struct heads heads = decoder->attention.heads;
    if (!json_is_object(all))
        return sliding ? heads : read_global_heads(builder, heads);
    heads.v_head_dim = 0;
    builder->config = layer_overrides(builder, all, layer);
    heads = config_read_heads(builder, "", heads);
    builder->config = config;
    return heads;
}

/* A layer without a KV cache of its own reads that of the last earlier layer of its kind that has one. */
static int find_kv_owner(struct builder *builder, const struct attention *attention, int layer)
{
    const struct model *model = builder->model;
    for (int back = 1; back <= model->block_count; back++) {
        const struct block *block = &model->blocks[model->block_count - back];
        if (block->mixer != MIXER_ATTENTION || block->attention.window != attention->window)
            continue;
        if (memcmp(&block->attention.heads, &attention->heads, sizeof attention->heads) == 0)
            return back;
        break;
    }
    config_fail(builder, ERR_BAD_CHECKPOINT,
                "num_kv_shared_layers leaves no earlier layer like layer %d, whose KV cache it could read", layer);
    return 0;
}

static void attend(struct builder *builder, const struct decoder *decoder, int layer, struct block *block)
{
    bool sliding = is_sliding(builder, decoder, layer), biased = decoder->qkv_bias;
    struct attention *attention = &block->attention;
    struct heads heads = attention->heads = read_layer_heads(builder, decoder, layer, sliding);
    int size = heads.head_dim, cols = builder->model->hidden_size;
    attention->rope = gemma_rope(builder, sliding, size);
    attention->window = sliding ? config_size(builder, "sliding_window", REQUIRED, MAX_CONTEXT) : 0;
    attention->scale = 1;
    attention->q = builder_linear(builder, "q_proj", heads.n_heads * size, cols, biased);
    attention->q_norm = builder_norm(builder, "q_norm", size, decoder->epsilon);
    build_attention(builder, attention, biased, biased);
    if (shares_kv(builder, decoder, layer)) {
        block->mixer = MIXER_SHARED_KV;
        attention->kv_blocks_back = find_kv_owner(builder, attention, layer);
        return;
    }
    block->mixer = MIXER_ATTENTION;
    attention->k = builder_linear(builder, "k_proj", heads.n_kv_heads * size, cols, biased);
    if (!values_are_keys(builder, sliding))
        attention->v = builder_linear(builder, "v_proj", heads.n_kv_heads * size, cols, biased);
    attention->k_norm = builder_norm(builder, "k_norm", size, decoder->epsilon);
    attention->v_norm = builder_weightless_norm(builder, size, decoder->epsilon);
}

static void mlp(struct builder *builder, const struct decoder *decoder, int layer, struct block *block)
{
    bool doubled = config_flag(builder, "use_double_wide_mlp", false) && shares_kv(builder, decoder, layer);
    int width = config_size(builder, "intermediate_size", REQUIRED, MAX_WIDTH / 2) << doubled;
    block->mixer = MIXER_MLP;
    block->mlp = build_mlp(builder, "", builder->model->hidden_size, width, decoder->activation, false);
}

/* The experts are a branch beside the MLP, and the layer's usual norm of the output is on their sum. */
static struct block experts_block(struct builder *builder, const struct decoder *decoder)
{
    int size = builder->model->hidden_size;
    struct block block = { builder_norm(builder, "pre_feedforward_layernorm_2", size, decoder->epsilon), 1,
                           .mixer = MIXER_MOE };
    block.post_norm = builder_norm(builder, "post_feedforward_layernorm_2", size, decoder->epsilon);
    block.sum_norm = builder_norm(builder, "post_feedforward_layernorm", size, decoder->epsilon);
    struct moe *moe = &block.moe;
    *moe = config_read_moe(builder, "num_experts",
                           config_key(builder, "moe_intermediate_size", "expert_intermediate_size"), REQUIRED, 1);
    moe->activation = decoder->activation;
    moe->routing.active = config_size(builder, "top_k_experts", REQUIRED, MIN(moe->count, MAX_ACTIVE_EXPERTS));
    moe->routing.score_scale = 1 / sqrtf((float)size);
    build_experts(builder, moe, false);
    build_router(builder, moe, "router.proj", false);
    moe->router_norm = (struct rms_norm){ builder_vector(builder, "router.scale", size, 1), decoder->epsilon };
    moe->expert_scales = builder_vector(builder, "router.per_expert_scale", moe->count, 1);
    return block;
}

static int per_layer_size(struct builder *builder, const struct decoder *decoder)
{
    return config_size_or_none(builder, "hidden_size_per_layer_input", 0, MAX_WIDTH / decoder->layers);
}

/* The table and the projection have a part for each layer. */
static struct block per_layer_block(struct builder *builder, const struct decoder *decoder, int layer)
{
    int size = per_layer_size(builder, decoder), hidden_size = builder->model->hidden_size;
    struct block block = { .scale = 1,
                           .mixer = MIXER_PER_LAYER_EMBEDDING,
                           .per_layer = { .first = layer * size, size } };
    block.post_norm = builder_norm(builder, "post_per_layer_input_norm", hidden_size, decoder->epsilon);
    block.per_layer.gate = builder_linear(builder, "per_layer_input_gate", size, hidden_size, false);
    block.per_layer.out = builder_linear(builder, "per_layer_projection", hidden_size, size, false);
    builder_enter(builder, "%s", decoder->prefix);
    struct source all = builder_source(
        builder, (struct tensor_spec){ "per_layer_model_projection", 1, decoder->layers * size, hidden_size });
    block.per_layer.projection = builder_view(builder, source_rows(all, layer * size, size));
    block.per_layer.norm = builder_norm(builder, "per_layer_projection_norm", size, decoder->epsilon);
    return block;
}

static void add_layer(struct builder *builder, const struct decoder *decoder, int layer)
{
    builder_add_block(builder, decoder_block(builder, decoder, layer, FIRST_BLOCK));
    struct block last = decoder_block(builder, decoder, layer, SECOND_BLOCK);
    decoder_enter(builder, decoder, layer, NULL);
    if (config_flag(builder, "enable_moe_block", false)) {
        last.parallel = true;
        builder_add_block(builder, last);
        last = experts_block(builder, decoder);
    } else {
        builder_refuse_unused(builder, "router.proj", "enable_moe_block");
    }
    if (per_layer_size(builder, decoder)) {
        builder_add_block(builder, last);
        last = per_layer_block(builder, decoder, layer);
    } else {
        builder_refuse_unused(builder, "per_layer_input_gate", "hidden_size_per_layer_input");
    }
    decoder_enter(builder, decoder, layer, NULL);
    last.stream_scale = builder_vector(builder, "layer_scalar", 1, 1);
    builder_add_block(builder, last);
}

static void add_table(struct builder *builder, const struct decoder *decoder)
{
    struct model *model = builder->model;
    int rows = config_size(builder, "vocab_size_per_layer_input", 262144, MAX_VOCABULARY);
    if (rows < model->vocab_size)
        config_fail(builder, ERR_UNSUPPORTED, "vocab_size_per_layer_input (%d) must be at least vocab_size (%d)", rows,
                    model->vocab_size);
    int width = decoder->layers * per_layer_size(builder, decoder);
    struct source *whole = arena_alloc(&model->arena, 1, sizeof *whole);
    builder_enter(builder, "%s", decoder->prefix);
    *whole = builder_source(builder, (struct tensor_spec){ "embed_tokens_per_layer", 1, rows, width });
    model->tables[model->table_count++] = (struct lookup_table){ whole, 1, width };
}

static void describe_gemma4(struct builder *builder)
{
    struct decoder decoder = gemma_read(builder, true);
    decoder.attend = attend;
    decoder.feed_forward = mlp;
    decoder.add_layer = add_layer;
    config_expect(builder, "use_bidirectional_attention", (const char *[]){ "vision", NULL });
    if (config_flag(builder, "enable_moe_block", false))
        decoder.post_norms[SECOND_BLOCK] = "post_feedforward_layernorm_1";
    if (per_layer_size(builder, &decoder))
        add_table(builder, &decoder);
    decoder_build(builder, &decoder);
}

static const struct gguf_key keys[] = {
    { "feed_forward_length" },
    { "attention.head_count_kv" },
    { "attention.sliding_window", "sliding_window", GGUF_REQUIRED_SIZE },
    { "attention.shared_kv_layers", "num_kv_shared_layers" },
    { "expert_count", "num_experts" },
    { "expert_used_count", "top_k_experts" },
    { 0 },
};

static const struct gguf_name layer_names[] = {
    { "layer_output_scale.weight", "layer_scalar" },
    { "ffn_gate_inp.scale", "router.scale" },
    { "ffn_down_exps.scale", "router.per_expert_scale" },
    { "ffn_gate_inp.per_expert_scale", "router.per_expert_scale" }, /* Ollama's name in its first files */
    { "ffn_gate_inp.", "router.proj." },
    { "pre_ffw_norm_2.", "pre_feedforward_layernorm_2." },
    { "post_ffw_norm_1.", "post_feedforward_layernorm_1." },
    { "post_ffw_norm_2.", "post_feedforward_layernorm_2." },
    { "inp_gate.", "per_layer_input_gate." },
    { "proj.", "per_layer_projection." },
    { "post_norm.", "post_per_layer_input_norm." },
    { 0 },
};

static const struct gguf_name outer[] = {
    { "per_layer_token_embd.weight", "model.embed_tokens_per_layer.weight" },
    { "per_layer_model_proj.weight", "model.per_layer_model_projection.weight" },
    { "per_layer_proj_norm.weight", "model.per_layer_projection_norm.weight" },
    { 0 },
};

/* A GGUF's key_length is that of full attention, and it may give the KV heads and the MLP's width for each layer. */
static void set_layers(struct gguf_model *model, struct json_object *config)
{
    int sliding_size = gguf_size(model, "attention.key_length_swa", GGUF_REQUIRED);
    if (gguf_size(model, "rope.dimension_count_swa", sliding_size) != sliding_size)
        gguf_fail(model, ERR_UNSUPPORTED, "%s.rope.dimension_count_swa is less than a head, which is not supported",
                  model->architecture);
    gguf_set_sliding_layers(model, config, 6);
    struct json_object *all = json_add_object(config, "per_layer_config");
    int first_shared = model->layers - gguf_size(model, "attention.shared_kv_layers", 0);
    for (int layer = 0; layer < model->layers; layer++) {
        bool sliding = str_is(json_str(json_item(json_get(config, "layer_types"), layer)), "sliding_attention");
        AUTO_FREE char *number = xformat("%d", layer);
        struct json_object *own = json_add_object(all, number);
        json_set_integer(own, "head_dim", sliding ? sliding_size : model->head_dim);
        json_set_integer(own, "num_key_value_heads",
                         gguf_layer_size(model, "attention.head_count_kv", layer, model->heads));
        if (!sliding && layer < first_shared && gguf_layer_has(model, layer, "attn_k.weight"))
            json_set_flag(config, "attention_k_eq_v", !gguf_layer_has(model, layer, "attn_v.weight"));
    }
    json_set_integer(config, "num_key_value_heads", 1); /* each layer replaces it, and the default may be too many */
    int width = gguf_layer_size(model, "feed_forward_length", 0, GGUF_REQUIRED);
    json_set_integer(config, "intermediate_size", width);
    json_set_flag(config, "use_double_wide_mlp",
                  gguf_layer_size(model, "feed_forward_length", model->layers - 1, 0) > width);
}

/* The pairs that full attention does not turn have huge divisors in rope_freqs, which rope_scaling holds by now. */
static void fix_config(struct gguf_model *model, struct json_object *config)
{
    const struct tensor *table = gguf_shards_find(model->shards, "per_layer_token_embd.weight");
    set_layers(model, config);
    json_set(config, "rope_parameters", NULL);
    json_set_flag(config, "enable_moe_block", json_get(config, "num_experts") != NULL);
    json_set_integer(config, "hidden_size_per_layer_input", gguf_size(model, "embedding_length_per_layer_input", 0));
    json_set_integer(config, "vocab_size_per_layer_input",
                     table ? table->shape[0] : json_integer(config, "vocab_size", 0));
    if (!gguf_shards_find(model->shards, "rope_freqs.weight"))
        gguf_fail(model, ERR_BAD_CHECKPOINT, "it lacks the tensor rope_freqs.weight; convert the model again");
}

// clang-format off
#define DEFAULTS(...) JSON_TEXT({                                                                                  \
    "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,                 \
    "num_attention_heads": 8, "num_key_value_heads": 4, "tie_word_embeddings": true,                               \
    "rope_parameters": { "full_attention": { "rope_type": "proportional", "partial_rotary_factor": 0.25 } },       \
    __VA_ARGS__                                                                                                    \
})

const struct family family_gemma4_unified = {
    .model_types = { "gemma4_unified", "gemma4_unified_text" },
    .defaults = DEFAULTS("sliding_window": 1024, "max_position_embeddings": 262144),
    .describe = describe_gemma4,
};

const struct family family_gemma4 = {
    .model_types = { "gemma4", "gemma4_text" },
    .defaults = DEFAULTS("sliding_window": 512, "hidden_size_per_layer_input": 256),
    // clang-format on
    .describe = describe_gemma4,
    .gguf.architectures = { "gemma4" },
    .gguf.model_type = "gemma4",
    .gguf.modules = { { "", layer_names },
                      { "", gguf_post_norms },
                      { "self_attn.", gguf_attention, .biased = true },
                      { "self_attn.", gguf_head_norms },
                      { "mlp.", gguf_mlp },
                      { "", gguf_experts },
                      { "", gguf_fused_experts } },
    .gguf.outer = outer,
    .gguf.keys = { gemma_gguf_keys, keys },
    .gguf.fix_config = fix_config,
};
