/* Blocks with post-norms, parallel branches, gates and several residual streams, against the logits that
 * tests/reference/make_blocks.py took from transformers. */
#include "tests/unit/bench.h"

#include "engine/engine.h"
#include "models/builder/modules.h"
#include "models/builder/rope.h"

#include <math.h>

enum {
    TOKENS = 40,
    VOCABULARY = 32,
    WIDTH = 24,
    LAYERS = 2,
    HEADS = 2,
    HEAD_DIM = 16,
    INNER = 20,
    STREAMS = 4,
    RANK = 6
};

static struct rms_norm norm(struct builder *builder, const char *module, int size)
{
    return builder_norm(builder, module, size, 1e-6f);
}

static void enter(struct builder *builder, int layer, const char *module)
{
    builder_enter(builder, "model.layers.%d.%s", layer, module);
}

/* Starts a block with the norm of that name. */
static struct block block_of(struct builder *builder, int layer, const char *module)
{
    enter(builder, layer, "");
    return (struct block){ norm(builder, module, model_residual_width(builder->model)), .scale = 1 };
}

/* Qwen's q_proj holds each head's query and then its gate. */
static void set_attention(struct builder *builder, int layer, struct block *block, bool qwen)
{
    enter(builder, layer, "self_attn.");
    block->mixer = MIXER_ATTENTION;
    struct attention *attention = &block->attention;
    *attention = (struct attention){
        .heads = { HEADS, 1, HEAD_DIM, HEAD_DIM },
        .q_norm = norm(builder, "q_norm", HEAD_DIM),
        .k_norm = norm(builder, "k_norm", HEAD_DIM),
        .rope = rope_from_section(builder, NULL, HEAD_DIM, 10000, TOKENS),
        .scale = qwen ? 1 / sqrtf(HEAD_DIM) : 1,
    };
    if (qwen) {
        struct source both = builder_source(builder, (struct tensor_spec){ "q_proj", 1, 2 * HEADS * HEAD_DIM, WIDTH });
        attention->q.matrix = builder_add(builder, (struct weight){ source_shards(both, HEADS, 0, HEAD_DIM) });
        attention->gate.matrix =
            builder_add(builder, (struct weight){ source_shards(both, HEADS, HEAD_DIM, HEAD_DIM) });
        attention->k = builder_linear(builder, "k_proj", HEAD_DIM, WIDTH, false);
        attention->v = builder_linear(builder, "v_proj", HEAD_DIM, WIDTH, false);
    }
    build_attention(builder, attention, false, false);
}

static void set_experts(struct builder *builder, struct block *block, enum activation_kind kind, const char *router)
{
    block->mixer = MIXER_MOE;
    block->moe = (struct moe){ .count = 12,
                               .intermediate_size = 8,
                               .hidden_size = WIDTH,
                               .activation = { kind },
                               .routing = { .active = 2, .normalize = true, .scale = 1 } };
    build_experts(builder, &block->moe, false);
    build_router(builder, &block->moe, router, false);
}

static void set_qwen_moe(struct builder *builder, int layer, struct block *block)
{
    enter(builder, layer, "mlp.");
    set_experts(builder, block, ACTIVATION_SWIGLU, "gate");
    block->moe.shared = build_mlp(builder, "shared_expert.", WIDTH, INNER, block->moe.activation, false);
    block->moe.shared_gate = builder_linear(builder, "shared_expert_gate", 1, WIDTH, false);
}

static void describe_gemma4(struct builder *builder)
{
    build_embedding_and_head(builder, "model.embed_tokens", "model.norm", "lm_head", 1e-6f);
    builder->model->embedding_scale = sqrtf(WIDTH);
    builder->model->logit_softcap = 3;
    for (int layer = 0; layer < LAYERS; layer++) {
        enum activation_kind kind = layer ? ACTIVATION_GEGLU : ACTIVATION_GEGLU_TANH;
        struct block block = block_of(builder, layer, "input_layernorm");
        block.post_norm = norm(builder, "post_attention_layernorm", WIDTH);
        set_attention(builder, layer, &block, false);
        builder_add_block(builder, block);

        block = block_of(builder, layer, "pre_feedforward_layernorm");
        block.mixer = MIXER_MLP;
        block.mlp = build_mlp(builder, "mlp.", WIDTH, INNER, (struct activation){ kind }, false);
        block.post_norm = norm(builder, "post_feedforward_layernorm_1", WIDTH);
        block.parallel = true;
        builder_add_block(builder, block);

        block = block_of(builder, layer, "pre_feedforward_layernorm_2");
        set_experts(builder, &block, kind, "router.proj");
        block.moe.router_norm = (struct rms_norm){ builder_vector(builder, "router.scale", WIDTH, 1), 1e-6f };
        block.moe.routing.score_scale = 1 / sqrtf(WIDTH);
        block.moe.expert_scales = builder_vector(builder, "router.per_expert_scale", block.moe.count, 1);
        block.post_norm = norm(builder, "post_feedforward_layernorm_2", WIDTH);
        block.sum_norm = norm(builder, "post_feedforward_layernorm", WIDTH);
        block.stream_scale = builder_vector(builder, "layer_scalar", 1, 1);
        builder_add_block(builder, block);
    }
}

static void add_qwen3_5_layers(struct builder *builder, bool parallel)
{
    build_embedding_and_head(builder, "model.embed_tokens", "model.norm", "lm_head", 1e-6f);
    for (int layer = 0; layer < LAYERS; layer++) {
        struct block block = block_of(builder, layer, "input_layernorm");
        set_attention(builder, layer, &block, true);
        block.parallel = parallel;
        block.scale = parallel ? 0.75f : 1;
        builder_add_block(builder, block);

        block = block_of(builder, layer, "post_attention_layernorm");
        if (parallel) {
            block.gate = builder_linear(builder, "branch_gate", 1, WIDTH, false);
            block.scale = 1.5f;
        }
        set_qwen_moe(builder, layer, &block);
        builder_add_block(builder, block);
    }
}

static void describe_qwen3_5(struct builder *builder)
{
    add_qwen3_5_layers(builder, false);
}

static void describe_branches(struct builder *builder)
{
    add_qwen3_5_layers(builder, true);
}

static struct stream_mix mix(struct builder *builder)
{
    return (struct stream_mix){
        .rank = RANK,
        .down = builder_linear(builder, "input_mix_weight_down", RANK, STREAMS * WIDTH, false),
        .up = builder_linear(builder, "input_mix_weight_up", STREAMS * WIDTH, RANK, false),
    };
}

static void describe_qwen4(struct builder *builder)
{
    struct model *model = builder->model;
    model->streams = STREAMS;
    model->embedding = builder_linear(builder, "model.embed_tokens", VOCABULARY, WIDTH, false).matrix;
    model->head = builder_linear(builder, "lm_head", VOCABULARY, WIDTH, false);
    builder_enter(builder, "model.hyper_connection_mixer.");
    model->norm = norm(builder, "hc_norm", STREAMS * WIDTH);
    model->mix = mix(builder);
    for (int i = 0; i < 2 * LAYERS; i++) {
        enter(builder, i / 2, i % 2 ? "mlp_hyper_connection." : "attn_hyper_connection.");
        struct block block = { norm(builder, "hc_norm", STREAMS * WIDTH), .scale = 2, .mix = mix(builder) };
        block.gate = builder_linear(builder, "block_inject_weight", STREAMS, STREAMS * WIDTH, false);
        if (i % 2)
            set_qwen_moe(builder, i / 2, &block);
        else
            set_attention(builder, i / 2, &block, true);
        builder_add_block(builder, block);
    }
}

struct subject {
    struct model *model;
    struct account account;
    int32_t tokens[TOKENS];
    float logits[TOKENS][VOCABULARY];
};

/* One sequence, which has a pass of its own and takes its tokens `piece` at a time. */
struct reader {
    int piece;
    struct pass *pass;
    struct batch_entry entry;
};

static void assert_logits(const struct subject *subject, const struct reader *reader)
{
    /* All but the reference keep the KV cache in F16. */
    double tolerance = strcmp(subject->account.budget->backend->kernels, "reference") == 0 ? 5e-5 : 2e-2;
    int first = reader->entry.sequence->length - reader->entry.count;
    for (int row = 0; row < reader->entry.count; row += 2) {
        int32_t rows[] = { MIN(row + 1, reader->entry.count - 1), row };
        pass_predict(reader->pass, rows, COUNT(rows));
        for (size_t i = 0; i < COUNT(rows); i++) {
            const float *logits = pass_logits(reader->pass, (int)i);
            for (int token = 0; token < VOCABULARY; token++)
                assert_near(logits[token], subject->logits[first + rows[i]][token], tolerance);
        }
    }
}

/* Takes one step. Returns false if the whole prompt has been read. */
static bool advance(const struct subject *subject, struct reader *reader)
{
    struct batch_entry *entry = &reader->entry;
    struct err err;
    int length = entry->sequence->length;
    if (length == TOKENS)
        return false;
    if (!entry->count) {
        *entry = (struct batch_entry){ entry->sequence, subject->tokens + length, MIN(reader->piece, TOKENS - length) };
        assert_ok(sequence_reserve(entry->sequence, entry->count, &err), err);
        pass_begin(reader->pass, entry, 1);
    }
    enum pass_status status = pass_advance(reader->pass, &err);
    assert_int_not_equal(status, PASS_FAILED);
    if (status == PASS_FINISHED) {
        assert_logits(subject, reader);
        entry->count = 0;
    }
    return true;
}

/* Reads the prompt whole, in pieces, and token by token. The passes take turns at every step, so nothing that one
 * leaves in the engine's scratch survives. */
static void run(struct subject *subject, int cpu_stages, bool all_experts)
{
    const struct model *model = subject->model;
    struct placement placement = {
        .account = &subject->account,
        .room = all_experts ? UINT64_MAX : engine_bytes(layer_range_from(model, cpu_stages)).min,
        .host = &subject->account,
        .cpu_stages = cpu_stages,
        .host_capacity = UINT64_MAX,
    };
    struct err err;
    AUTO(engine) *engine = NULL;
    assert_ok(engine_load(model, &placement, &(struct load_progress){ 0 }, &engine, &err), err);
    struct state_pool *pool = state_pool_new(model, &subject->account);
    struct reader readers[] = { { TOKENS }, { 17 }, { 1 } };
    for (size_t i = 0; i < COUNT(readers); i++) {
        assert_ok(pass_new(engine, roundup(readers[i].piece, 16), &readers[i].pass, &err), err);
        readers[i].entry.sequence = sequence_new(pool);
    }
    for (bool more = true; more;) {
        more = false;
        for (size_t i = 0; i < COUNT(readers); i++)
            more |= advance(subject, &readers[i]);
    }
    assert_true(all_experts || engine_experts(engine).misses > 0);
    for (size_t i = 0; i < COUNT(readers); i++) {
        pass_free(readers[i].pass);
        sequence_free(readers[i].entry.sequence);
    }
    state_pool_free(pool);
}

static void read_floats(struct builder *builder, const char *name, int count, float *out)
{
    struct source source = builder_source(builder, (struct tensor_spec){ name, 1, count, 1, .vector = true });
    struct staging staging = { 0 };
    const float *values = builder->fault.code ? NULL : source_widen(&source, &staging, &builder->fault);
    if (values)
        memcpy(out, values, count * sizeof *out);
    staging_done(&staging);
}

static void check(struct bench *bench, const char *name, void (*describe)(struct builder *))
{
    AUTO_FREE char *folder = xformat("tests/fixtures/blocks/%s", name);
    AUTO(fileset) *files = fileset_of_folder(folder);
    AUTO(checkpoint) *checkpoint = NULL;
    struct err err;
    assert_ok(checkpoint_open(files, &checkpoint, &err), err);
    AUTO(model) *model = xcalloc(1, sizeof *model);
    *model = (struct model){ name, WIDTH, VOCABULARY, TOKENS, .embedding_scale = 1, .logit_scale = 1 };
    struct builder builder = { .model = model, .checkpoint = checkpoint, .block = { 128, 128 } };
    struct memory_budget budget = { bench->backend, UINT64_MAX };
    struct subject subject = { model, { .budget = &budget } };
    float tokens[TOKENS] = { 0 };
    read_floats(&builder, "tokens", TOKENS, tokens);
    read_floats(&builder, "logits", TOKENS * VOCABULARY, (float *)subject.logits);
    for (int i = 0; i < TOKENS; i++)
        subject.tokens[i] = (int32_t)tokens[i];
    builder_add(&builder, (struct weight){ 0 });
    describe(&builder);
    if (builder.fault.code)
        fail_msg("%s", builder.fault.msg);

    for (int cpu_stages = 0; cpu_stages <= stage_count(model); cpu_stages++) /* every split between two engines */
        run(&subject, cpu_stages, true);
    uint64_t slice_macs = bench->backend->slice_macs;
    bench->backend->slice_macs = 1; /* attention yields after every 16 rows */
    run(&subject, 0, false);
    bench->backend->slice_macs = slice_macs;
    assert_int_equal(budget.used, 0);
}

TEST(post_norms_a_parallel_moe_a_layer_scalar_geglu_and_a_softcap)
{
    check(*state, "gemma4", describe_gemma4);
}

TEST(gates_on_attention_and_on_the_shared_expert)
{
    check(*state, "qwen3_5", describe_qwen3_5);
}

TEST(a_fused_branch_beside_a_gated_one)
{
    check(*state, "branches", describe_branches);
}

TEST(four_residual_streams)
{
    check(*state, "qwen4", describe_qwen4);
}

int main(void)
{
    struct CMUnitTest tests[] = {
        cmocka_unit_test(post_norms_a_parallel_moe_a_layer_scalar_geglu_and_a_softcap),
        cmocka_unit_test(gates_on_attention_and_on_the_shared_expert),
        cmocka_unit_test(a_fused_branch_beside_a_gated_one),
        cmocka_unit_test(four_residual_streams),
    };
    return run_on_each_isa(tests, COUNT(tests));
}
