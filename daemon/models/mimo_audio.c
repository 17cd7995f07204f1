/* MiMo's audio tower: a codec that is published in its own folder, then a transformer over each group of codes. */
#include "models/builder/rope.h"
#include "models/builder/tower_builder.h"

#include <math.h>

#define CODEC "audio_tokenizer/"

enum { MAX_CODEBOOKS = 64, MAX_BANDS = 1024, MAX_SEGMENT = 1 << 16, MAX_MERGED = 16 };

static const float CODEC_EPSILON = 1e-5f, LOCAL_EPSILON = 1e-6f;
static const struct activation gelu = { ACTIVATION_GELU };

static struct mel read_mel(struct builder *builder)
{
    struct mel mel;
    mel.rate = config_size(builder, "sampling_rate", 24000, AUDIO_MAX_RATE);
    if (mel.rate < AUDIO_MIN_RATE)
        config_refuse(builder, "sampling_rate", json_get(builder->config, "sampling_rate"), "at least 1000");
    mel.fft = config_size(builder, "nfft", 960, MEL_MAX_FFT);
    mel.window = config_size(builder, "window_size", mel.fft, mel.fft);
    mel.hop = config_size(builder, "hop_length", 240, mel.fft);
    mel.bands = config_size(builder, "n_mels", 128, MAX_BANDS);
    mel.lowest = json_object_get_double(json_get(builder->config, "fmin"));
    mel.highest = config_positive_in(builder, builder->config, "fmax", mel.rate / 2.0);
    if (!(mel.lowest >= 0 && mel.lowest < mel.highest))
        config_refuse(builder, "fmin", json_get(builder->config, "fmin"), "from 0, and below fmax");
    return mel;
}

static struct attention read_attention(struct builder *builder, int width, const char *heads_key)
{
    int count = config_size(builder, heads_key, REQUIRED, MAX_HEADS), size = width / count;
    if (size < 2 || size % 2 || size > MAX_HEAD_DIM) {
        config_refuse(builder, heads_key, json_get(builder->config, heads_key), "such that heads have an even size");
        size = 2;
    }
    struct attention attention = { { count, count, size, size }, .scale = 1 / sqrtf((float)size) };
    attention.rope = rope_from_section(builder, NULL, size, config_positive(builder, "rope_theta", 10000), 1);
    attention.q = builder_linear(builder, "self_attn.q_proj", count * size, width, true);
    attention.k =
        builder_linear(builder, "self_attn.k_proj", count * size, width, builder_has(builder, "self_attn.k_proj.bias"));
    attention.v = builder_linear(builder, "self_attn.v_proj", count * size, width, true);
    return attention;
}

static void add_convolution(struct tower_builder *tower, const char *module, int rows, int channels, struct layer layer)
{
    layer.kind = LAYER_CONV1D;
    layer.mlp.activation = gelu;
    layer.mlp.up = tower_kernel(&tower->base, module, rows, channels * layer.taps, layer.padding > 0);
    tower_add(tower, layer);
}

static void add_codec_layer(struct tower_builder *tower, int index, int width)
{
    struct builder *builder = &tower->base;
    builder_enter(builder, "encoder.layers.%d.", index);
    struct layer layer = { LAYER_ATTENTION, tower_norm(builder, "self_attn_layer_norm", width, CODEC_EPSILON, true) };
    layer.attention = read_attention(builder, width, "encoder_attention_heads");
    layer.attention.out = builder_linear(builder, "self_attn.out_proj", width, width, true);
    int period = config_size(builder, "swa_per_block", 2, MAX_LAYERS);
    int64_t before = json_object_get_int64(json_item(json_get(builder->config, "encoder_attn_window_size"), 0));
    if (before > 0 && (!config_flag(builder, "hybrid_attention", false) || index % period < period - 1))
        layer.attention.window = (int)MIN(before, MAX_SEGMENT) + 1;
    tower_add(tower, layer);

    layer = (struct layer){ LAYER_MLP, tower_norm(builder, "final_layer_norm", width, CODEC_EPSILON, true),
                            .mlp = { config_size(builder, "encoder_ffn_dim", REQUIRED, MAX_TOWER_WIDTH), gelu } };
    layer.mlp.up = builder_linear(builder, "fc1", layer.mlp.intermediate_size, width, true);
    layer.mlp.down = builder_linear(builder, "fc2", width, layer.mlp.intermediate_size, true);
    tower_add(tower, layer);
}

/* Adds the codec's encoder, and finds the entries of its codebooks. */
static void add_codec(struct tower_builder *tower, struct audio_config *audio, struct codebook *codebooks,
                      int codebook_count)
{
    struct builder *builder = &tower->base;
    config_expect(builder, "activation_function", (const char *[]){ "gelu", NULL });
    config_expect(builder, "ln_type", (const char *[]){ "LayerNorm", NULL });
    if (!config_flag(builder, "encoder_causal", true) || config_flag(builder, "scale_embedding", false))
        config_fail(builder, ERR_UNSUPPORTED, "the encoder must be causal, and not scale its embedding");
    audio->mel = read_mel(builder);
    int width = config_size(builder, "d_model", REQUIRED, MAX_TOWER_WIDTH / MAX_MERGED);
    int depth = config_size(builder, "encoder_layers", REQUIRED, MAX_LAYERS);
    int skipped = config_size(builder, "encoder_skip_layer_id", 0, depth);
    int stride = config_size(builder, "stride_size", 2, MAX_MERGED),
        pool = config_size(builder, "avg_pooler", 2, MAX_MERGED);
    audio->frames_per_row *= stride * pool;

    add_convolution(tower, "encoder.conv1", width, audio->mel.bands, (struct layer){ .taps = 3, 1, 1 });
    add_convolution(tower, "encoder.conv2", width, width, (struct layer){ .taps = 3, stride, 1 });
    for (int i = 0; i < depth && !builder->fault.code; i++) {
        add_codec_layer(tower, i, width);
        if (i + 1 == skipped)
            tower_add(tower, (struct layer){ LAYER_SAVE_SKIP });
    }
    if (skipped)
        tower_add(tower, (struct layer){ LAYER_ADD_SKIP });
    builder_enter(builder, "encoder.");
    tower_add(tower, (struct layer){ LAYER_NORM, tower_norm(builder, "layer_norm", width, CODEC_EPSILON, true) });
    add_convolution(tower, "down_sample_layer.0", width, width, (struct layer){ .taps = pool, pool, 0 });
    tower_add(tower, (struct layer){ LAYER_NORM, tower_norm(builder, "down_sample_norm", width, CODEC_EPSILON, true) });

    struct json_object *sizes = json_get(builder->config, "codebook_size");
    for (int i = 0; i < codebook_count; i++) {
        int64_t size = json_object_get_int64(json_item(sizes, i));
        if (size < 1 || size > MAX_TOWER_WIDTH)
            config_refuse(builder, "codebook_size", sizes, "a size for each of the model's audio_channels");
        builder_enter(builder, "encoder.quantizer.vq.layers.%d.", i);
        codebooks[i].entries = builder_linear(builder, "_codebook.embed", (int)size, width, false).matrix;
    }
}

static void open_codec(struct tower_builder *tower, struct audio_config *audio, struct codebook *codebooks,
                       int codebook_count)
{
    struct builder *builder = &tower->base;
    struct json_object *config = builder->config;
    const struct checkpoint *checkpoint = builder->checkpoint;
    AUTO(json_object) *own = tower_read_file(tower, CODEC "config.json");
    if (!own)
        builder_fail(builder, ERR_BAD_CHECKPOINT, "the folder " CODEC " is missing; download it");
    if (builder->fault.code ||
        checkpoint_open_file(tower->files, CODEC "model.safetensors", &tower->multimodal->codec, &builder->fault) < 0)
        return;
    builder->config = own;
    builder->checkpoint = tower->multimodal->codec;
    add_codec(tower, audio, codebooks, codebook_count);
    if (builder->fault.code)
        err_prefix(&builder->fault, "in " CODEC);
    builder->config = config;
    builder->checkpoint = checkpoint;
}

/* speech_vocab_size is text: one size for all codebooks, or one for each with dashes between. */
static void add_code_embeddings(struct builder *builder, struct codebook *codebooks, int codebook_count, int width)
{
    struct json_object *sizes = json_get(builder->config, "speech_vocab_size");
    const char *next = json_object_get_string(sizes) ?: "";
    for (int i = 0; i < codebook_count && !builder->fault.code; i++) {
        char *end;
        long size = strtol(next, &end, 10);
        next = *end == '-' ? end + 1 : next;
        if (size < builder->model->weights[codebooks[i].entries].source.rows || size > MAX_WIDTH)
            config_refuse(builder, "speech_vocab_size", sizes, "at least the size of each codebook");
        builder_enter(builder, "speech_embeddings.%d", i);
        codebooks[i].embeddings = builder_linear(builder, "", (int)size, width, false).matrix;
    }
}

static void add_local_layer(struct tower_builder *tower, int index, int width, int group)
{
    struct builder *builder = &tower->base;
    builder_enter(builder, "audio_encoder.input_local_transformer.layers.%d.", index);
    struct layer layer = { LAYER_ATTENTION, tower_norm(builder, "input_layernorm", width, LOCAL_EPSILON, false), group,
                           .lookahead = config_flag(builder, "input_full_attention", true) ? INT_MAX : 0 };
    layer.attention = read_attention(builder, width, "input_local_attn_heads");
    layer.attention.out = builder_linear(builder, "self_attn.o_proj", width, width, false);
    tower_add(tower, layer);

    layer = (struct layer){ LAYER_MLP, tower_norm(builder, "post_attention_layernorm", width, LOCAL_EPSILON, false) };
    layer.mlp = build_mlp(builder, "mlp.", width,
                          config_size(builder, "input_local_intermediate_size", REQUIRED, MAX_TOWER_WIDTH),
                          (struct activation){ ACTIVATION_SWIGLU }, false);
    tower_add(tower, layer);
}

static void add_local(struct tower_builder *tower, int width, int group)
{
    struct builder *builder = &tower->base;
    int depth = config_size(builder, "input_local_layers", REQUIRED, MAX_LAYERS);
    for (int i = 0; i < depth && !builder->fault.code; i++)
        add_local_layer(tower, i, width, group);
    builder_enter(builder, "audio_encoder.");
    if (config_flag(builder, "add_post_norm", true))
        tower_add(tower, (struct layer){ LAYER_NORM, tower_norm(builder, "input_local_transformer.norm", width,
                                                                LOCAL_EPSILON, false) });
    tower_add(tower, (struct layer){ LAYER_MERGE, .count = group });
    struct mlp mlp = { 4 * group * width, gelu };
    mlp.up = builder_linear(builder, "projection.mlp.0", mlp.intermediate_size, group * width, false);
    mlp.down = builder_linear(builder, "projection.mlp.2", builder->model->hidden_size, mlp.intermediate_size, false);
    tower_add(tower, (struct layer){ LAYER_LINEAR, .mlp = mlp });
}

void describe_mimo_audio(struct tower_builder *tower)
{
    struct builder *builder = &tower->base;
    if (!tower_enter_section(builder, "audio_config", "audio_encoder."))
        return;
    int group = config_size(builder, "group_size", 4, MAX_MERGED);
    int width = config_size(builder, "input_local_dim", REQUIRED, MAX_TOWER_WIDTH / MAX_MERGED);
    int codebook_count = config_size(builder, "audio_channels", REQUIRED, MAX_CODEBOOKS);
    struct codebook *codebooks = arena_alloc(&builder->model->arena, codebook_count, sizeof *codebooks);
    struct audio_config *audio = arena_alloc(&builder->model->arena, 1, sizeof *audio);
    *audio = (struct audio_config){
        .segment = config_size(builder, "audio_segment_size", 6000, MAX_SEGMENT),
        .frames_per_row = group,
        .markers = { "<|mimo_audio_start|><|audio_pad|><|mimo_audio_end|>", "<|mimo_audio_start|>", "<|audio_pad|>",
                     "<|mimo_audio_end|>" },
    };
    tower->multimodal->mm_config.audio = audio;

    open_codec(tower, audio, codebooks, codebook_count);
    if (MAX_MERGED % group || audio->segment % audio->frames_per_row)
        config_fail(builder, ERR_UNSUPPORTED, "group_size must divide %d, and %d must divide audio_segment_size",
                    MAX_MERGED, audio->frames_per_row);
    add_code_embeddings(builder, codebooks, codebook_count, width);
    tower_add(tower, (struct layer){ LAYER_RVQ, .count = group, .codebooks = codebooks, codebook_count });
    add_local(tower, width, group);
}
