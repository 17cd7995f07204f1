/* Nemotron-H Omni's vision tower: one tile of any shape, the RADIO encoder and a projector. Image sizes follow
 * transformers' processors. */
#include "models/builder/tower_builder.h"

#include <math.h>

/* NVIDIA's recipe, since a checkpoint does not say how to sample a video's frames. */
enum { FRAME_RATE = 2, MAX_FRAMES = 256 };

/* The tower's tensors are published under RADIO's own names, and under those of transformers' modules, which ModelOpt's
 * exports keep. Exports rename the tower, its attention and the projector independently, so each is looked for. */
static const struct tower_names {
    const char *embeddings, *patches, *video_patches, *positions, *class_tokens, *blocks;
} tower_names[] = {
    { "vision_model.radio_model.model.patch_generator.", "embedder", "video_embedder", "pos_embed", "cls_token.token",
      "vision_model.radio_model.model.blocks" },
    { "vision_model.embeddings.", "patch_projection", "video_patch_projection", "position_embedding",
      "cls_register_token", "vision_model.encoder.layer" },
};

/* These are for q, k and v as three matrices. RADIO's own attn.qkv is one. */
static const struct attention_names {
    const char *q, *k, *v, *out;
} attention_names[] = {
    { "attention.attention.query", "attention.attention.key", "attention.attention.value", "attention.output.dense" },
    { "attention.q_proj", "attention.k_proj", "attention.v_proj", "attention.o_proj" },
};

static const struct projector_names {
    const char *norm, *up, *down;
} projector_names[] = {
    { "mlp1.0", "mlp1.1", "mlp1.3" },
    { "vision_projector.mlp1.norm", "vision_projector.mlp1.linear1", "vision_projector.mlp1.linear2" },
    { "multi_modal_projector.layer_norm", "multi_modal_projector.linear_1", "multi_modal_projector.linear_2" },
};

static int make_even(int side, int other, double max)
{
    return side % 2 == 0 ? side : (double)(side + 1) * other <= max ? side + 1 : MAX(2, side - 1);
}

static struct extent fit_image(const struct vision_config *vision, struct extent pixels)
{
    struct area area = vision->image_area;
    double height = rint((double)pixels.height / vision->patch + 0.5);
    double width = rint((double)pixels.width / vision->patch + 0.5);
    double factor = fmin(sqrt(area.max / (height * width)), 1);
    height = floor(factor * height), width = floor(factor * width);
    if (height * width == 0)
        return (struct extent){ 0 };
    if (height * width < area.min && area.min < area.max) {
        factor = sqrt(area.min / (height * width));
        height = ceil(factor * height), width = ceil(factor * width);
    }
    int rows = make_even((int)height, (int)width, area.max);
    return (struct extent){ make_even((int)width, rows, area.max), rows };
}

static struct extent fit(const struct vision_config *vision, struct extent pixels, int frames)
{
    if (!frames)
        return fit_image(vision, pixels);
    double aspect = (double)pixels.width / pixels.height, max = vision->frame_area.max;
    int height = (int)fmax(1, rint(sqrt(max / aspect))), width = (int)fmax(1, rint(sqrt(max * aspect)));
    if ((double)roundup(width, 2) * roundup(height, 2) <= max)
        return (struct extent){ roundup(width, 2), roundup(height, 2) };
    return (struct extent){ MAX(2, width / 2 * 2), MAX(2, height / 2 * 2) };
}

static int sample(const struct vision_config *vision, const struct video *video, int *indexes)
{
    int max = MIN(video->frames, vision->max_frames);
    int count = (int)fmax(fmin(video->frames / video->rate * vision->frame_rate, max), 1);
    for (int i = 0; i < count; i++)
        indexes[i] = (int)((int64_t)i * video->frames / count);
    return count;
}

static void label(struct buf *text, const struct video *video, const int *indexes, int first, int count)
{
    for (int i = first; i < MIN(first + 2, count); i++)
        buf_format(text, "%s %d sampled at %.2f seconds",
                   i > first ? " and frame"
                   : i       ? "\nFrame"
                             : "Frame",
                   i + 1, indexes[i] * floor(1000 / video->rate) / 1000);
    buf_add(text, str_of(": "));
}

static struct vision_config read_vision(struct tower_builder *tower, struct json_object *top, int patch)
{
    struct builder *builder = &tower->base;
    AUTO(json_object) *image_config = tower_read_file(tower, "preprocessor_config.json");
    AUTO(json_object) *video_config = tower_read_file(tower, "video_preprocessor_config.json");
    struct vision_config vision = {
        .patch = patch,
        .filter = FILTER_BICUBIC_ANTIALIASED,
        .image = { "<image>", "<img>", "<image>", "</img>" },
        .video = { "<video>", "<img>", "<image>", "</img>" },
        .video_open = "",
        .video_close = "",
        .frame_rate = FRAME_RATE,
        .max_frames = MAX_FRAMES,
        .fit = fit,
        .sample = sample,
        .label = label,
        .pruning = json_object_get_double(json_get(top, "video_pruning_rate")),
    };
    if (!(vision.pruning >= 0 && vision.pruning < 1))
        config_refuse(builder, "video_pruning_rate", json_get(top, "video_pruning_rate"), "from 0, and below 1");
    tower_read_normalization(builder, json_get(image_config, "norm_mean") ? image_config : top, "norm_mean", "norm_std",
                             &vision);

    struct json_object *vision_config = builder->config;
    builder->config = json_get(image_config, "min_num_patches") ? image_config : json_get(vision_config, "args");
    if (!json_get(builder->config, "min_num_patches"))
        builder_fail(builder, ERR_UNSUPPORTED, "it cuts pictures into tiles of one size, which is not supported");
    vision.image_area.min = config_size(builder, "min_num_patches", REQUIRED, VISION_MAX_PATCHES);
    vision.image_area.max = config_size(builder, "max_num_patches", REQUIRED, VISION_MAX_PATCHES);
    builder->config = json_get(video_config, "video_target_num_patches") ? video_config : image_config;
    vision.frame_area.max = config_size(builder, "video_target_num_patches", 1024, VISION_MAX_PATCHES);
    builder->config = vision_config;
    return vision;
}

static const struct tower_names *find_tower_names(struct builder *builder)
{
    for (size_t i = 0; i < COUNT(tower_names); i++)
        if (checkpoint_find_prefixed(builder->checkpoint, tower_names[i].blocks))
            return &tower_names[i];
    const struct tensor *other = checkpoint_find_prefixed(builder->checkpoint, "vision_model.");
    if (other)
        builder_fail(builder, ERR_UNSUPPORTED,
                     "the tower has tensors such as %.100s, and moed reads %s.N or %s.N; use the publisher's weights",
                     other->name, tower_names[0].blocks, tower_names[1].blocks);
    return tower_names;
}

static struct attention read_attention(struct builder *builder, int width, struct heads heads)
{
    for (const struct attention_names *names = attention_names; names < attention_names + COUNT(attention_names);
         names++) {
        if (!builder_has(builder, names->q) && !builder_has(builder, names->out))
            continue;
        int rows = heads.n_heads * heads.head_dim;
        struct attention attention = { heads, .rope.gain = 1, .scale = 1 / sqrtf((float)heads.head_dim) };
        attention.q = builder_linear(builder, names->q, rows, width, true);
        attention.k = builder_linear(builder, names->k, rows, width, true);
        attention.v = builder_linear(builder, names->v, rows, width, true);
        attention.out = builder_linear(builder, names->out, width, rows, true);
        return attention;
    }
    return tower_fused_attention(builder, "attn.qkv", "attn.proj", width, heads);
}

/* Adds the block that the builder's prefix names. LayerScale is transformers' lambda1, and timm's gamma. */
static void add_block(struct tower_builder *tower, int width, float epsilon)
{
    struct builder *builder = &tower->base;
    int count = config_size(builder, "num_attention_heads", 16, MAX_HEADS), size = width / count;
    int inner =
        (int)fmin(fmax(width * config_positive_in(builder, builder->config, "mlp_ratio", 4), 1), MAX_TOWER_WIDTH);
    if (size < 2 || size > MAX_HEAD_DIM)
        config_refuse(builder, "num_attention_heads", json_get(builder->config, "num_attention_heads"), "a fit");
    float scale = config_positive(builder, "layerscale_value", 1);
    struct layer layer = { LAYER_ATTENTION, tower_norm(builder, "norm1", width, epsilon, true), .lookahead = INT_MAX };
    layer.attention = read_attention(builder, width, (struct heads){ count, count, size, size });
    tower_scale_outputs(builder, layer.attention.out, builder_either(builder, "layer_scale1.lambda1", "ls1.gamma"),
                        scale);
    tower_add(tower, layer);

    layer = (struct layer){ LAYER_MLP, tower_norm(builder, "norm2", width, epsilon, true),
                            .mlp = { inner, { ACTIVATION_GELU } } };
    layer.mlp.up = builder_linear(builder, "mlp.fc1", inner, width, true);
    layer.mlp.down = builder_linear(builder, "mlp.fc2", width, inner, true);
    tower_scale_outputs(builder, layer.mlp.down, builder_either(builder, "layer_scale2.lambda1", "ls2.gamma"), scale);
    tower_add(tower, layer);
}

/* Attention has no order, so the class and register rows can come last. Returns how many they are. */
static int add_embeddings(struct tower_builder *tower, const struct tower_names *names, int width, int patch)
{
    struct builder *builder = &tower->base;
    builder_enter(builder, "%s", names->embeddings);
    struct layer layer = { LAYER_LINEAR,
                           .mlp.up = builder_linear(builder, names->patches, width, 3 * patch * patch, false) };
    layer.paired_up = builder_linear(builder, names->video_patches, width, 6 * patch * patch, false);
    tower_add(tower, layer);

    int side = MAX(config_size(builder, "max_img_size", 2048, 1024 * patch) / patch, 1);
    tower_add(tower, (struct layer){ LAYER_POSITIONS, .count = side,
                                     builder_linear(builder, names->positions, side * side, width, false).matrix });
    int extra = config_size(builder, "num_cls_tokens", 3, 64) +
                (int)MIN(MAX(json_integer(builder->config, "num_registers", 7), 0), 64);
    tower_add(tower, (struct layer){ LAYER_APPEND, .count = extra,
                                     builder_linear(builder, names->class_tokens, extra, width, false).matrix });
    return extra;
}

static void add_projector(struct tower_builder *tower, int width, float epsilon)
{
    struct builder *builder = &tower->base;
    builder->prefix[0] = 0;
    const struct projector_names *names = projector_names;
    for (size_t i = 1; i < COUNT(projector_names); i++)
        if (builder_has(builder, projector_names[i].up))
            names = &projector_names[i];
    const char *final_norm =
        builder_either(builder, "vision_projector.vision_final_layernorm", "vision_final_layernorm");
    if (builder_has(builder, final_norm))
        tower_add(tower, (struct layer){ LAYER_NORM, tower_norm(builder, final_norm, width, epsilon, true) });
    tower_add(tower, (struct layer){ LAYER_MERGE, .count = MERGED_PATCHES });
    tower_add(tower,
              (struct layer){ LAYER_NORM, tower_norm(builder, names->norm, MERGED_PATCHES * width, 1e-5f, false) });

    struct mlp mlp = { config_size(builder, "projector_hidden_size", REQUIRED, MAX_TOWER_WIDTH), { ACTIVATION_RELU2 } };
    mlp.up = builder_linear(builder, names->up, mlp.intermediate_size, MERGED_PATCHES * width, false);
    mlp.down = builder_linear(builder, names->down, builder->model->hidden_size, mlp.intermediate_size, false);
    tower_add(tower, (struct layer){ LAYER_LINEAR, .mlp = mlp });
}

void describe_nemotron_h_vision(struct tower_builder *tower)
{
    struct builder *builder = &tower->base;
    struct json_object *top = builder->config;
    config_expect(builder, "ps_version", (const char *[]){ "v2", NULL });
    if (!tower_enter_section(builder, "vision_config", "vision_model."))
        return;
    config_expect(builder, "hidden_act", (const char *[]){ "gelu", NULL });
    int width = config_size(builder, "hidden_size", 1280, MAX_TOWER_WIDTH / MERGED_PATCHES);
    int depth = config_size(builder, "num_hidden_layers", 32, MAX_LAYERS);
    float epsilon = config_positive(builder, "layer_norm_eps", 1e-6);
    struct vision_config *vision = arena_alloc(&builder->model->arena, 1, sizeof *vision);
    *vision = read_vision(tower, top, config_size(builder, "patch_size", 16, MAX_PATCH));
    tower->multimodal->mm_config.vision = vision;

    const struct tower_names *names = find_tower_names(builder);
    int extra = add_embeddings(tower, names, width, vision->patch);
    for (int i = 0; i < depth && !builder->fault.code; i++) {
        builder_enter(builder, "%s.%d.", names->blocks, i);
        add_block(tower, width, epsilon);
    }
    builder_enter(builder, "%s.%d.", names->blocks, depth);
    builder_refuse_extra_layer(builder, "norm1", "num_hidden_layers", depth);
    tower_add(tower, (struct layer){ LAYER_DROP, .count = extra });
    builder->config = top;
    add_projector(tower, width, epsilon);
}
