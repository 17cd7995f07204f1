/* MiMo's vision tower: Qwen2.5-VL's patches, and attention windows that run along rows or columns. Image sizes and the
 * choice of frames follow SGLang's processor. */
#include "models/builder/rope.h"
#include "models/builder/tower_builder.h"

#include <math.h>

enum { MAX_ASPECT_RATIO = 200 };

static const float EPSILON = 1e-6f;

static struct extent fit(const struct vision_config *vision, struct extent pixels, int frames)
{
    double unit = MERGE_SIZE * vision->patch, patch = vision->patch * vision->patch;
    struct area area = frames ? vision->frame_area : vision->image_area;
    if (frames)
        area.max = fmax(area.min, fmin(area.max, floor(vision->video_area * patch / frames) / patch));
    double height = pixels.height, width = pixels.width, shorter = fmin(height, width);
    if (shorter < unit)
        height = rint(height * (unit / shorter)), width = rint(width * (unit / shorter));
    if (fmax(height, width) > MAX_ASPECT_RATIO * fmin(height, width))
        return (struct extent){ 0 };

    double rows = rint(height / unit), columns = rint(width / unit);
    if (rows * columns * MERGED_PATCHES > area.max) {
        double factor = sqrt(height * width / (area.max * patch));
        rows = floor(height / factor / unit), columns = floor(width / factor / unit);
    } else if (rows * columns * MERGED_PATCHES < area.min) {
        double factor = sqrt(area.min * patch / (height * width));
        rows = ceil(height * factor / unit), columns = ceil(width * factor / unit);
    }
    return (struct extent){ MERGE_SIZE * (int)columns, MERGE_SIZE * (int)rows };
}

static int sample(const struct vision_config *vision, const struct video *video, int *indexes)
{
    double wanted = fmax(video->frames / video->rate * vision->frame_rate, vision->min_frames);
    int count = MAX((int)fmin(wanted, MIN(vision->max_frames, video->frames)) / 2 * 2, 1);
    double step = (double)(video->frames - 1) / MAX(count - 1, 1);
    for (int i = 0; i < count; i++)
        indexes[i] = i > 0 && i == count - 1 ? video->frames - 1 : (int)(i * step);
    return count;
}

static void label(struct buf *text, const struct video *video, const int *indexes, int first, int count)
{
    (void)count;
    double seconds = floor(indexes[first] / video->rate);
    buf_format(text, "%02.0f:%02.0f", floor(seconds / 60), fmod(seconds, 60));
}

static double read_area(struct builder *builder, const char *key, double fallback, int patch, double max)
{
    return fmin(config_positive_in(builder, builder->config, key, fallback) / (patch * patch), max);
}

/* Only the mean and the deviation come from preprocessor_config.json, whose other values are for Qwen's processor. */
static struct vision_config read_vision(struct tower_builder *tower, int patch)
{
    struct builder *builder = &tower->base;
    struct vision_config vision = {
        .patch = patch,
        .repeats_images = true,
        .channel_first = true,
        .filter = FILTER_BILINEAR,
        .image = { "<|vision_start|><|image_pad|><|vision_end|>", "<|vision_start|>", "<|image_pad|>",
                   "<|vision_end|>" },
        .video = { "<|vision_start|><|video_pad|><|vision_end|>", "<|vision_start|>", "<|video_pad|>",
                   "<|vision_end|>" },
        .video_open = "<|mimo_video_start|>",
        .video_close = "<|mimo_video_end|>",
        .fit = fit,
        .sample = sample,
        .label = label,
    };
    AUTO(json_object) *preprocessor = tower_read_file(tower, "preprocessor_config.json");
    tower_read_normalization(builder, preprocessor, "image_mean", "image_std", &vision);
    vision.image_area.min = read_area(builder, "image_min_pixels", 8192, patch, VISION_MAX_PATCHES);
    vision.image_area.max = read_area(builder, "image_max_pixels", 1 << 23, patch, VISION_MAX_PATCHES);
    vision.frame_area.min = read_area(builder, "video_min_pixels", 8192, patch, VISION_MAX_PATCHES);
    vision.frame_area.max = read_area(builder, "video_max_pixels", 1 << 23, patch, VISION_MAX_PATCHES);
    vision.video_area = 2 * read_area(builder, "video_total_max_pixels", 1 << 28, patch, /* counts a pair once */
                                      VISION_MAX_VIDEO_PIXELS / 2.0 / (patch * patch));
    vision.frame_rate = config_positive(builder, "fps", 1);
    vision.min_frames = config_size(builder, "min_frames", 8, VISION_MAX_FRAMES);
    vision.max_frames = MIN(config_size(builder, "max_frames", VISION_MAX_FRAMES, INT_MAX), VISION_MAX_FRAMES);
    return vision;
}

/* 2D RoPE uses the same frequencies for a patch's row and for its column. */
static struct rope read_rope(struct builder *builder, int size)
{
    struct rope half = rope_from_section(builder, NULL, size / 2, 10000, 1);
    float *frequencies = arena_alloc(&builder->model->arena, size / 2, sizeof *frequencies);
    for (int i = 0; i < size / 2; i++)
        frequencies[i] = half.frequencies[i % (size / 4)];
    return (struct rope){ size, 1, frequencies };
}

static struct heads read_heads(struct builder *builder)
{
    int queries = config_size(builder, "num_heads", REQUIRED, MAX_HEADS);
    int keys = config_size(builder, "num_key_value_heads", queries, queries);
    int size = config_size(builder, "qk_channels", 64, MAX_HEAD_DIM);
    if (queries % keys || size % 4)
        config_fail(builder, ERR_BAD_CHECKPOINT,
                    "num_key_value_heads must divide num_heads, and 4 must divide qk_channels");
    return (struct heads){ queries, keys, roundup(size, 4), roundup(size, 4) };
}

static void add_block(struct tower_builder *tower, int index, int width)
{
    struct builder *builder = &tower->base;
    builder_enter(builder, "visual.blocks.%d.", index);
    struct layer layer = { LAYER_ATTENTION, tower_norm(builder, "norm1", width, EPSILON, false), .lookahead = INT_MAX,
                           .rope_2d = true };
    layer.attention = tower_fused_attention(builder, "attn.qkv", "attn.proj", width, read_heads(builder));
    layer.attention.rope = read_rope(builder, layer.attention.heads.head_dim);
    if (!config_lists(builder, "fullatt_block_indexes", index)) {
        layer.lookahead = config_size(builder, "visual_token_window_size", REQUIRED, VISION_MAX_PATCHES);
        layer.attention.window = layer.lookahead + 1;
        if (config_flag(builder, "use_sink", false))
            layer.attention.sinks = builder_vector(builder, "attn.sinks", layer.attention.heads.n_heads, 1);
    }
    tower_add(tower, layer);

    layer = (struct layer){ LAYER_MLP, tower_norm(builder, "norm2", width, EPSILON, false) };
    layer.mlp = build_mlp(builder, "mlp.", width, config_size(builder, "intermediate_size", REQUIRED, MAX_TOWER_WIDTH),
                          (struct activation){ ACTIVATION_SWIGLU }, true);
    tower_add(tower, layer);
}

static void add_merger(struct tower_builder *tower, int width)
{
    struct builder *builder = &tower->base;
    builder_enter(builder, "visual.merger.");
    tower_add(tower, (struct layer){ LAYER_NORM, tower_norm(builder, "ln_q", width, EPSILON, false) });
    tower_add(tower, (struct layer){ LAYER_MERGE, .count = MERGED_PATCHES });
    struct mlp mlp = { MERGED_PATCHES * width, { ACTIVATION_GELU } };
    mlp.up = builder_linear(builder, "mlp.0", mlp.intermediate_size, mlp.intermediate_size,
                            builder_has(builder, "mlp.0.bias"));
    mlp.down = builder_linear(builder, "mlp.2", builder->model->hidden_size, mlp.intermediate_size,
                              builder_has(builder, "mlp.2.bias"));
    tower_add(tower, (struct layer){ LAYER_LINEAR, .mlp = mlp });
}

void describe_mimo_vision(struct tower_builder *tower)
{
    struct builder *builder = &tower->base;
    struct json_object *top = builder->config, *vision_config = json_get(top, "vision_config");
    if (!tower_enter_section(builder, "vision_config", "visual."))
        return;
    config_expect(builder, "hidden_act", (const char *[]){ "silu", NULL });
    int patch = config_size(builder, "patch_size", 16, MAX_PATCH);
    int width = config_size(builder, "hidden_size", REQUIRED, MAX_TOWER_WIDTH / MERGED_PATCHES);
    int depth = config_size(builder, "depth", REQUIRED, MAX_LAYERS);
    struct vision_config *vision = arena_alloc(&builder->model->arena, 1, sizeof *vision);
    builder->config = json_get(top, "processor_config");
    *vision = read_vision(tower, patch);
    tower->multimodal->mm_config.vision = vision;
    builder->config = vision_config;

    struct linear embed = tower_kernel(builder, "visual.patch_embed.proj", width, 6 * patch * patch, false);
    tower_add(tower, (struct layer){ LAYER_LINEAR, .mlp.up = embed });
    struct json_object *kinds = json_get(vision_config, "vit_window_attn_types");
    bool by_columns = false;
    for (int i = 0; i <= depth && !builder->fault.code; i++) {
        if (by_columns != (i < depth && json_object_get_int64(json_item(kinds, i)) == 1)) {
            tower_add(tower, (struct layer){ LAYER_TRANSPOSE });
            by_columns = !by_columns;
        }
        if (i < depth)
            add_block(tower, i, width);
    }
    builder_enter(builder, "visual.blocks.%d.", depth);
    builder_refuse_extra_layer(builder, "norm1", "depth", depth);
    add_merger(tower, width);
}
