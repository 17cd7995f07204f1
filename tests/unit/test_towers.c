/* Each stage of the towers, and the MTP heads' logits, against tests/reference/make_multimodal.py. */
#include "tests/unit/support.h"

#include "base/file.h"
#include "engine/encoder/encoder_pass.h"
#include "engine/mtp.h"
#include "kernels/cpu/cpu.h"
#include "models/model_info.h"

#include <math.h>

#define FOLDER "tests/fixtures/multimodal/"

static struct {
    const char *family;
    struct memory_budget budget;
    struct account account;
    struct model_info *info;
    struct checkpoint *stages;
    struct mm_input mm_input;
} rig;

static int set_up(void **state)
{
    rig = (typeof(rig)){ *state, { cpu_open("reference", 2), UINT64_MAX }, { &rig.budget } };
    AUTO_FREE char *path = xformat(FOLDER "%s", rig.family);
    AUTO_FREE char *model = xformat("%s/model", path);
    AUTO(fileset) *files = fileset_of_folder(model);
    AUTO(fileset) *beside = fileset_of_folder(path);
    struct err err;
    assert_ok(model_info_open(files, MODEL_INFO_WHOLE, &rig.info, &err), err);
    assert_ok(checkpoint_open_file(beside, "stages.safetensors", &rig.stages, &err), err);
    return 0;
}

static int tear_down(__attribute__((unused)) void **state)
{
    mm_input_done(&rig.mm_input);
    checkpoint_free(rig.stages);
    model_info_free(rig.info);
    rig.budget.backend->close(rig.budget.backend);
    return rig.account.used != 0;
}

/* To be freed. Its values are of four bytes. */
static void *read_stage(const char *name, size_t *ret_count)
{
    const struct tensor *tensor = checkpoint_find(rig.stages, name);
    assert_non_null(tensor);
    *ret_count = 1;
    for (int i = 0; i < tensor->rank; i++)
        *ret_count *= tensor->shape[i];
    float *values = xcalloc(*ret_count, sizeof *values);
    struct err err;
    assert_ok(tensor_read(tensor, 0, *ret_count * sizeof *values, values, &err), err);
    return values;
}

static void assert_stage(const char *name, struct buf got)
{
    size_t count;
    AUTO_FREE float *wanted = read_stage(name, &count);
    const float *values = (const float *)buf_str(&got).at;
    assert_int_equal(got.size, count * sizeof *wanted);
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(values[i] - wanted[i]) <= 2e-4f * fmaxf(1, fabsf(wanted[i]))))
            fail_msg("%s[%zu] is %g, and should be %g", name, i, values[i], wanted[i]);
    buf_done(&got);
}

static void add_floats(struct buf *all, const float *values, size_t count)
{
    buf_add(all, (struct str){ (const char *)values, count * sizeof *values });
}

/* Returns the values of all its chunks. */
static struct buf take_in(enum medium medium, const char *name)
{
    AUTO_FREE char *path = xformat(FOLDER "%s/%s", rig.family, name);
    AUTO_BUF struct buf file = { 0 };
    static atomic_bool cancelled;
    struct mm_options options = { rig.info->multimodal->mm_config, INT_MAX, &cancelled };
    struct err err;
    assert_ok(file_read(path, 1 << 20, &file, &err), err);
    assert_ok(mm_input_make(&options, medium, buf_str(&file), &rig.mm_input, &err), err);
    struct buf all = { 0 };
    for (const struct mm_chunk *chunk = rig.mm_input.chunks; chunk < rig.mm_input.chunks + rig.mm_input.chunk_count;
         chunk++)
        add_floats(&all, chunk->values, (size_t)chunk->count * chunk->width);
    return all;
}

/* What all its chunks are just before the last layer of that kind, or else at the top. */
static struct buf encoder_pass_to(enum layer_kind kind, int earlier)
{
    struct tower tower = rig.info->multimodal->towers[rig.mm_input.chunks->modality];
    while (kind < LAYER_KINDS && tower.layers[--tower.layer_count].kind != kind)
        continue;
    tower.layer_count -= earlier;
    AUTO(weights) *weights = NULL;
    struct err err;
    assert_ok(weights_begin(layer_range_from(tower.model, 0), &rig.account, NULL, 0, NULL, &weights, &err), err);
    assert_ok(weights_await(weights, -1, &err), err);

    struct buf all = { 0 };
    for (size_t i = 0; i < rig.mm_input.chunk_count; i++) {
        struct encoder_pass *encoder;
        assert_ok(encoder_pass_new(&tower, weights, &rig.mm_input.chunks[i], &encoder, &err), err);
        while (encoder_pass_advance(encoder))
            continue;
        static float rows[1 << 16];
        add_floats(&all, rows, encoder_pass_read(encoder, rows));
        encoder_pass_free(encoder);
    }
    return all;
}

TEST(a_picture_is_right_at_each_stage)
{
    assert_stage("image.patches", take_in(MEDIUM_IMAGE, "wide.png"));
    assert_stage("image.tower", encoder_pass_to(LAYER_MERGE, 1));
    assert_stage("image.rows", encoder_pass_to(LAYER_KINDS, 0));
}

TEST(a_video_keeps_the_right_rows)
{
    free(take_in(MEDIUM_VIDEO, "clip.mkv").at);
    struct buf rows = encoder_pass_to(LAYER_KINDS, 0);
    if (rig.mm_input.pruned)
        mm_input_prune(&rig.mm_input, (float *)rows.at, rig.info->model->hidden_size);
    rows.size = sizeof(float) * rig.mm_input.kept * rig.info->model->hidden_size;
    assert_stage("video.rows", rows);
}

TEST(a_sound_is_right_at_each_stage)
{
    assert_stage("sound.mel", take_in(MEDIUM_SOUND, "chords.wav"));
    assert_stage("sound.features", encoder_pass_to(LAYER_RVQ, 0));
    assert_stage("sound.rows", encoder_pass_to(LAYER_KINDS, 0));
}

struct fitting {
    struct extent pixels;
    int frames;
    struct extent patches;
};

/* Those that the publishers' processors give with the published settings. */
TEST(pictures_take_the_published_sizes)
{
    static const struct fitting comet[] = {
        { { 512, 512 }, 0, { 32, 32 } },   { { 528, 528 }, 0, { 34, 34 } },    { { 100, 80 }, 0, { 36, 30 } },
        { { 640, 480 }, 0, { 40, 30 } },   { { 1920, 1080 }, 0, { 120, 68 } }, { { 4000, 3000 }, 0, { 132, 100 } },
        { { 1920, 1080 }, 8, { 42, 24 } }, { { 640, 480 }, 8, { 36, 28 } },    { { 0 } },
    };
    static const struct fitting mimo[] = {
        { { 1280, 720 }, 0, { 80, 44 } },
        { { 1920, 1080 }, 0, { 120, 68 } },
        { { 10, 10 }, 0, { 6, 6 } },
        { { 8040, 40 }, 0, { 0, 0 } },
        { { 0 } },
    };
    bool is_comet = strcmp(rig.family, "comet") == 0;
    struct vision_config vision = *rig.info->multimodal->mm_config.vision;
    vision.patch = 16;
    vision.image_area = is_comet ? (struct area){ 1024, 13312 } : (struct area){ 32, 32768 };
    vision.frame_area.max = 1024;
    for (const struct fitting *each = is_comet ? comet : mimo; each->pixels.width; each++) {
        struct extent got = vision.fit(&vision, each->pixels, each->frames);
        assert_int_equal(got.width, each->patches.width);
        assert_int_equal(got.height, each->patches.height);
    }
}

static void run(struct pass *pass, struct batch_entry entry)
{
    struct err err;
    assert_ok(sequence_reserve(entry.sequence, entry.count, &err), err);
    pass_begin(pass, &entry, 1);
    for (enum pass_status status; (status = pass_advance(pass, &err)) != PASS_FINISHED;)
        assert_int_not_equal(status, PASS_FAILED);
}

/* The prompt overflows their queue, and each step leaves drafts to be taken back. */
TEST(mtp_heads_give_the_right_logits_at_each_depth)
{
    enum { PROMPT = 73, STEPS = 4, DEPTH = 3 };
    const struct model *model = rig.info->model;
    size_t count;
    AUTO_FREE int32_t *tokens = read_stage("mtp.tokens", &count);
    AUTO(engine) *engine = NULL;
    struct pass *pass = NULL;
    struct mtp *mtp = NULL;
    struct err err;
    assert_ok(engine_load(model, &(struct placement){ &rig.account, UINT64_MAX }, NULL, &engine, &err), err);
    assert_ok(pass_new(engine, BATCH_MAX_ROWS, &pass, &err), err);
    uint64_t before = rig.account.used;
    assert_ok(mtp_begin(engine, &rig.account, &mtp, &err), err);
    assert_ok(mtp_await(mtp, -1, &err), err);
    assert_true(rig.account.used - before <= mtp_bytes(model));
    struct state_pool *pool = state_pool_new(model, &rig.account);
    struct sequence *sequence = sequence_new(pool);

    struct buf logits[DEPTH] = { 0 };
    for (int end = PROMPT; end < PROMPT + STEPS; end++) {
        int first = sequence->length;
        run(pass, (struct batch_entry){ sequence, tokens + first, end - first });
        mtp_follow(mtp, pass, 0, end - first, tokens + first + 1);
        for (int depth = 0; depth < DEPTH; depth++)
            add_floats(&logits[depth], mtp_predict(mtp, tokens + end + 1, depth), model->vocab_size);
    }
    for (int depth = 0; depth < DEPTH; depth++) {
        AUTO_FREE char *name = xformat("mtp.%d.logits", depth);
        assert_stage(name, logits[depth]);
    }
    sequence_free(sequence);
    state_pool_free(pool);
    mtp_free(mtp);
    pass_free(pass);
}

#define FOR(family, test) cmocka_unit_test_prestate_setup_teardown(test, set_up, tear_down, family)
#define FOR_BOTH(test) FOR("comet", test), FOR("mimo", test)

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOR_BOTH(a_picture_is_right_at_each_stage),
        FOR_BOTH(a_video_keeps_the_right_rows),
        FOR("mimo", a_sound_is_right_at_each_stage),
        FOR_BOTH(pictures_take_the_published_sizes),
        FOR_BOTH(mtp_heads_give_the_right_logits_at_each_depth),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
