#include "kernels/selfcheck.h"

#include <math.h>
#include <string.h>

/* 33 rows and then one run both GEMM and GEMV. A width of 40 leaves a partial panel, step and vector. */
enum { ROWS = 34, WIDTH = 40, VALUES = ROWS * WIDTH, SLOT = 32 << 10 };

/* The pieces of one allocation, SLOT bytes each. */
enum { X, NORMED, WORKSPACE, Q, K, V, ATTENDED, GAIN, PAGE, STATE, CHOICES, TABLE, WEIGHTS, SLOTS = WEIGHTS + 3 };

/* The float types come first. The rest are enough to use every kind of kernel and every type of scale. */
static const struct encoding encodings[] = {
    { ELEMENT_F32 },
    { ELEMENT_F16 },
    { ELEMENT_BF16 },
    { ELEMENT_E4M3, ELEMENT_E8M0, 32, .row_scales = true },
    { ELEMENT_E2M1, ELEMENT_E8M0, 32 },
    { ELEMENT_E2M1, ELEMENT_E4M3, 16, .row_scales = true },
    { ELEMENT_TABLE4, ELEMENT_F32, 64 },
    { ELEMENT_UINT2, ELEMENT_F16, 32, .offsets = true },
    { ELEMENT_UINT3, ELEMENT_BF16, 32, .offsets = true },
    { ELEMENT_UINT4, ELEMENT_F32, 32, .offsets = true },
    { ELEMENT_UINT5, ELEMENT_BF16, 64, .offsets = true },
    { ELEMENT_UINT6, ELEMENT_F16, 32, .offsets = true },
    { ELEMENT_UINT8, .zero = 128, .row_scales = true },
    { ELEMENT_IQ4_NL, ELEMENT_INT8, 32 },
    { ELEMENT_UINT2, ELEMENT_NIBBLES, 16, .offsets = true },
    { ELEMENT_UINT3, ELEMENT_INT8, 16, .zero = 4 },
    { ELEMENT_UINT4, ELEMENT_INT8, 32, .offsets = true },
    { ELEMENT_UINT5, ELEMENT_INT8, 32, .offsets = true },
    { ELEMENT_UINT6, ELEMENT_INT8, 16, .zero = 32 },
    { ELEMENT_UINT8, ELEMENT_F16, 32, .zero = 128 },
    { ELEMENT_IQ1_M, ELEMENT_F16, 256 },
    { ELEMENT_IQ2_XS, ELEMENT_F16, 256 },
    { ELEMENT_IQ3_XXS, ELEMENT_F16, 256 },
};

/* The results: one for each encoding, and these. */
enum {
    ENCODINGS = sizeof encodings / sizeof *encodings,
    LAYER = ENCODINGS,
    SCAN,
    DELTA,
    LATENT,
    SPARSE,
    MOE,
    ENCODER,
    GATES,
    SAMPLING,
    RESULTS
};

struct run {
    struct backend *backend;
    struct devmem *at[SLOTS];
    uint32_t seed;
};

static uint8_t next_byte(struct run *run)
{
    run->seed = run->seed * 1664525 + 1013904223;
    return run->seed >> 24;
}

/* Floats are eighths from -1/2 to 1/2. Other types get bits that stand for small numbers. */
static void *fill(struct run *run, enum element element, int count, void *values)
{
    for (int i = 0; i < count; i++) {
        uint8_t byte = next_byte(run);
        float value = (float)(byte % 9 - 4) / 8;
        if (element == ELEMENT_F32)
            ((float *)values)[i] = value;
        else if (element_is_float(element))
            ((uint16_t *)values)[i] = element == ELEMENT_F16 ? f16_from_float(value) : bf16_from_float(value);
        else
            ((uint8_t *)values)[i] = element == ELEMENT_E8M0   ? 125 + byte % 4
                                     : element == ELEMENT_E4M3 ? byte & 0xbf
                                                               : byte;
    }
    return values;
}

static void upload_random(struct run *run, int slot, float *values)
{
    run->backend->upload(run->backend, run->at[slot], fill(run, ELEMENT_F32, VALUES, values), VALUES * sizeof *values);
}

static struct matrix make_matrix(struct run *run, struct encoding encoding, struct devmem *panels)
{
    uint16_t blocks[2 * WIDTH]; /* small, because integer scales multiply them */
    for (int i = 0; i < 2 * WIDTH; i++)
        blocks[i] = f16_from_float((float)(next_byte(run) % 9 - 4) / 1024);
    float values[WIDTH * WIDTH], scales[4 * WIDTH], offsets[4 * WIDTH], row_scales[WIDTH],
        packed[(WIDTH + PANEL) * WIDTH];
    int per_row = (int)unpacked_value_bytes(encoding.values, WIDTH, true);
    struct unpacked unpacked = { fill(run, encoding.values, WIDTH * per_row, values),
                                 fill(run, encoding.scales, 4 * WIDTH, scales),
                                 fill(run, encoding.scales, 4 * WIDTH, offsets),
                                 fill(run, ELEMENT_F32, WIDTH, row_scales),
                                 row_scales,
                                 blocks,
                                 blocks + WIDTH };
    encoding_pack(encoding, &unpacked, WIDTH, WIDTH, packed);
    run->backend->upload(run->backend, panels, packed, encoding_packed_bytes(encoding, WIDTH, WIDTH));
    return (struct matrix){ encoding, WIDTH, WIDTH, panels };
}

/* Multiplies each encoding by inputs that are integers up to 127, over 128, which quantize to int8 without loss. */
static void run_matmuls(struct run *run, float results[ENCODINGS][VALUES])
{
    struct backend *backend = run->backend;
    struct devmem **at = run->at;
    float x[VALUES];
    for (int i = 0; i < VALUES; i++)
        x[i] = (float)(i % 8 ? next_byte(run) % 255 - 127 : 127) / 128;
    backend->upload(backend, at[X], x, sizeof x);
    for (int i = 0; i < ENCODINGS; i++) {
        struct matrix w = make_matrix(run, encodings[i], at[WEIGHTS]);
        backend->matmul(backend, &(struct matmul_op){ { at[X], ROWS, at[WORKSPACE] }, 1, { w }, { at[Q] }, 1 });
        backend->matmul(backend, &(struct matmul_op){ { at[X], 1, at[WORKSPACE] }, 1, { w }, { at[Q] }, 1, true });
        backend->download(backend, results[i], at[Q], sizeof x);
    }
}

static void run_layer(struct run *run, float *x)
{
    struct backend *backend = run->backend;
    struct devmem **at = run->at;
    struct matrix w[3];
    for (int i = 0; i < 3; i++)
        w[i] = make_matrix(run, encodings[i], at[WEIGHTS + i]);
    upload_random(run, X, x);
    backend->upload(backend, at[GAIN], x, VALUES * sizeof *x);

    static const float frequencies[] = { 1, 0.1f };
    struct norm norm = { at[GAIN], 1e-6f };
    for (int position = 0, rows = ROWS - 1; position < ROWS; position += rows, rows = 1) {
        struct devmem *rest = devmem_at(at[X], sizeof *x * position * WIDTH);
        struct input input = { rest, rows, at[WORKSPACE], norm, at[NORMED] };
        struct span span = { rows, position, &at[PAGE] };
        backend->matmul(backend, &(struct matmul_op){ input, 3, { w[0], w[1], w[2] }, { at[Q], at[K], at[V] }, 1 });
        backend->attend(backend, &(struct attend_op){ { 1, 1, WIDTH, WIDTH },
                                                      .q = at[Q],
                                                      at[K],
                                                      at[V],
                                                      at[ATTENDED],
                                                      &span,
                                                      1,
                                                      .frequencies = frequencies,
                                                      .rotary = 4,
                                                      .rotary_gain = 1,
                                                      .scale = 0.25f });
        input.x = at[ATTENDED];
        backend->mlp(backend, &(struct mlp_op){ input, { w[0], w[1], w[2], { ACTIVATION_SWIGLU } }, 1, at[Q], rest });
    }
}

/* The shape is chosen so that its input rows are WIDTH wide. */
static void run_scan(struct run *run)
{
    struct devmem **at = run->at;
    struct scan_op op = { { .heads = 2, .head_dim = 6, .groups = 1, .d_state = 7, .d_conv = 4 },
                          at[X],
                          at[Q],
                          &(struct segment){ ROWS, NULL, at[STATE] },
                          1,
                          .dt_max = 1,
                          .norm = { at[GAIN], 0.1f } };
    op.kernel = op.A_log = op.D = op.dt_bias = at[GAIN];
    run->backend->scan(run->backend, &op);
}

/* DeltaNet takes chunks and then a single row, and its result passes a dilated convolution. */
static void run_delta(struct run *run, float *x)
{
    enum { INPUTS = 32, OUTPUTS = 16 }; /* of a row */
    struct backend *backend = run->backend;
    struct devmem **at = run->at;
    upload_random(run, X, x);
    upload_random(run, K, x);
    struct delta_op op = { { .key_heads = 1, .value_heads = 2, .key_dim = 8, .value_dim = 8, .d_conv = 4 },
                           .b = at[GAIN],
                           .a = at[GAIN],
                           .segment_count = 1,
                           .norm = { at[GAIN], 1e-4f } };
    op.kernel = op.A_log = op.dt_bias = at[GAIN];
    for (int row = 0, rows = ROWS - 1; row < ROWS; row += rows, rows = 1) {
        op.qkv = devmem_at(at[X], sizeof *x * row * INPUTS);
        op.z = devmem_at(at[K], sizeof *x * row * OUTPUTS);
        op.out = devmem_at(at[Q], sizeof *x * row * OUTPUTS);
        op.segments = &(struct segment){ rows, row ? at[STATE] : NULL, at[STATE] };
        backend->delta(backend, &op);
    }
    backend->conv(backend,
                  &(struct conv_op){
                      { OUTPUTS, 3, 2 }, { at[Q], OUTPUTS }, &(struct segment){ ROWS, NULL, at[STATE] }, 1, at[GAIN] });
    backend->download(backend, x, at[Q], sizeof *x * ROWS * OUTPUTS);
}

/* Two heads, whose queries come from a matmul with a matrix for each. */
static void run_latent(struct run *run, float *x)
{
    struct backend *backend = run->backend;
    struct devmem **at = run->at;
    struct matrix w = make_matrix(run, encodings[2], at[WEIGHTS]);
    make_matrix(run, w.encoding, devmem_at(w.panels, encoding_packed_bytes(w.encoding, WIDTH, WIDTH)));
    upload_random(run, X, x);
    upload_random(run, K, x);
    backend->head_matmul(backend, &(struct head_matmul_op){ { at[X], ROWS, at[WORKSPACE] }, w, 2, { at[Q], WIDTH } });
    backend->attend(backend, &(struct attend_op){ { 2, 1, WIDTH, WIDTH - 8, .latent = true },
                                                  at[Q],
                                                  at[K],
                                                  .out = at[ATTENDED],
                                                  &(struct span){ ROWS / 2, 0, &at[PAGE] },
                                                  1,
                                                  .scale = 1,
                                                  .temperature_beta = 0.1f,
                                                  .temperature_length = 4 });
    backend->download(backend, x, at[ATTENDED], sizeof *x * ROWS * (WIDTH - 8));
}

/* The last few rows are sparse. The indexer's scores are exact, so ties break alike. */
static void run_sparse(struct run *run, float *x)
{
    enum { TOP_K = 14 };
    struct backend *backend = run->backend;
    struct devmem **at = run->at;
    struct heads heads = { 1, 1, 8, 8, .index_dim = 8, .index_block = 2 };
    struct span span = { ROWS, 0, &at[PAGE] };
    for (int slot = Q; slot <= V; slot++)
        upload_random(run, slot, x);
    upload_random(run, X, x);
    backend->select(backend, &(struct select_op){ heads, 2, TOP_K, at[X], at[V], &span, 1, .selected = at[CHOICES] });
    backend->attend(backend, &(struct attend_op){ heads, at[Q], at[K], at[V], at[X], &span, 1, .scale = 2,
                                                  .selected = at[CHOICES], .top_k = TOP_K });
    backend->download(backend, x, at[X], sizeof *x * ROWS * heads.v_head_dim);
}

/* Routes each row to two of WIDTH experts, which alias two real ones. The scores are exact, so ties break alike. */
static void run_moe(struct run *run)
{
    struct backend *backend = run->backend;
    struct devmem **at = run->at, *table[WIDTH];
    struct matrix router = make_matrix(run, encodings[2], at[WEIGHTS + 2]);
    struct mlp_weights mlp = { .up = router, router, { ACTIVATION_RELU2 } };
    for (int i = 0; i < 2; i++) {
        mlp_place(&mlp, at[WEIGHTS + i]);
        make_matrix(run, router.encoding, mlp.up.panels);
        make_matrix(run, router.encoding, mlp.down.panels);
    }
    int32_t tokens[WIDTH];
    for (int i = 0; i < WIDTH; i++) {
        table[i] = at[WEIGHTS + i % 2];
        tokens[i] = i * 7 % WIDTH;
    }
    backend->upload(backend, at[TABLE], table, sizeof table);
    backend->embed(backend, &(struct embed_op){ router, tokens, ROWS, 0.5f, at[X] });
    for (int rows = ROWS; rows > 0; rows -= ROWS - 1) {
        struct input input = { at[X], rows, at[WORKSPACE] };
        struct routing routing = { .active = 2, .normalize = true, .scale = 1 };
        backend->route(backend, &(struct route_op){ input, router, routing, .scores = at[K], .choices = at[CHOICES] });
        backend->experts(backend, &(struct experts_op){ input, WIDTH, 2, mlp, at[TABLE], at[CHOICES], 1, rows == 1,
                                                        at[K], at[V], at[Q] });
    }
}

/* LayerNorm, GELU, and an image's patches, which are stored first and then attend with lookahead. */
static void run_encoder(struct run *run, float *x)
{
    struct backend *backend = run->backend;
    struct devmem **at = run->at;
    struct matrix w = make_matrix(run, encodings[2], at[WEIGHTS]);
    upload_random(run, X, x);
    backend->normalize(backend,
                       &(struct normalize_op){ at[X], at[X], ROWS, WIDTH, { at[GAIN], 1e-6f }, at[GAIN], true });
    struct matmul_op qkv = { { at[X], ROWS, at[WORKSPACE] }, 3, { w, w, w }, { at[Q], at[K], at[V] }, .scale = 1 };
    qkv.activation.kind = ACTIVATION_GELU;
    backend->matmul(backend, &qkv);

    static const float frequencies[] = { 1, 0.5f };
    struct pos2d pos2d[ROWS];
    for (int i = 0; i < ROWS; i++)
        pos2d[i] = (struct pos2d){ i / 6, i % 6 };
    struct span span = { ROWS, 0, &at[PAGE], ROWS };
    struct attend_op op = { { 1, 1, WIDTH, WIDTH },
                            .k = at[K],
                            at[V],
                            .spans = &span,
                            1,
                            .frequencies = frequencies,
                            .rotary = 4,
                            .rotary_gain = 1,
                            .scale = 0.03f,
                            .lookahead = 5,
                            .pos2d = pos2d };
    backend->attend(backend, &op);
    op.k = op.v = NULL;
    op.q = at[Q];
    op.out = at[ATTENDED];
    backend->attend(backend, &op);
    backend->download(backend, x, at[ATTENDED], VALUES * sizeof *x);
}

/* Both forms of GeGLU, each unary function as a gate, and dot products. */
static void run_gates(struct run *run, float *x)
{
    struct backend *backend = run->backend;
    struct devmem **at = run->at;
    struct matrix w = make_matrix(run, encodings[2], at[WEIGHTS]);
    upload_random(run, X, x);
    backend->upload(backend, at[Q], x, VALUES * sizeof *x);
    struct input input = { at[X], ROWS, at[WORKSPACE] };
    for (enum activation_kind kind = ACTIVATION_GEGLU; kind <= ACTIVATION_GEGLU_TANH; kind++)
        backend->mlp(backend, &(struct mlp_op){ input, { w, w, w, { kind } }, 0.125f, at[K], at[Q] });
    struct elementwise_op op = { ROWS,          WIDTH,      { at[X], WIDTH }, { at[Q], WIDTH }, { at[Q], WIDTH },
                                 .scale = 0.5f, .add = true };
    for (; op.unary <= UNARY_SIGNED_SQRT; op.unary++)
        backend->elementwise(backend, &op);
    backend->dot(backend, &(struct dot_op){ at[X], at[X], at[Q], ROWS, WIDTH, 0.25f });
    backend->download(backend, x, at[Q], VALUES * sizeof *x);
}

/* A backend without sample() is sampled on the host, as the engine does. */
static void run_sampling(struct run *run, float *results)
{
    enum { COUNT = 3, VOCABULARY = VALUES / COUNT };
    static const struct sample_params row_params[COUNT] = { { 0, 1, 0, 0, 0, VOCABULARY },
                                                            { 1, 1, 0, 0.4, 0, VOCABULARY },
                                                            { 0.5, 0.8, 0.1, 0.7, 50, VOCABULARY } };
    struct backend *backend = run->backend;
    float logits[VALUES];
    struct scored candidates[VOCABULARY];
    int32_t tokens[COUNT];
    fill(run, ELEMENT_F32, VALUES, logits);
    if (backend->sample) {
        backend->upload(backend, run->at[X], logits, sizeof logits);
        backend->sample(backend, &(struct sample_op){ run->at[X], COUNT, VOCABULARY, row_params, run->at[Q] });
        backend->download(backend, tokens, run->at[Q], sizeof tokens);
    }
    for (int i = 0; i < COUNT; i++)
        results[i] =
            (float)(backend->sample ? tokens[i] : sample_token(&row_params[i], logits + i * VOCABULARY, candidates));
}

static bool run_all(struct backend *backend, float results[RESULTS][VALUES])
{
    struct run run = { backend, { backend->allocate(backend, SLOTS * SLOT) }, 1 };
    if (!run.at[0])
        return false;
    for (int i = 1; i < SLOTS; i++)
        run.at[i] = devmem_at(run.at[0], i * SLOT);
    run_matmuls(&run, results);
    run_layer(&run, results[LAYER]);
    backend->download(backend, results[LAYER], run.at[X], sizeof *results);
    run_scan(&run);
    backend->download(backend, results[SCAN], run.at[Q], sizeof *results);
    run_delta(&run, results[DELTA]);
    run_latent(&run, results[LATENT]);
    run_sparse(&run, results[SPARSE]);
    run_moe(&run);
    backend->download(backend, results[MOE], run.at[Q], sizeof *results);
    run_encoder(&run, results[ENCODER]);
    run_gates(&run, results[GATES]);
    run_sampling(&run, results[SAMPLING]);
    backend->release(backend, run.at[0], SLOTS * SLOT);
    return true;
}

enum selfcheck selfcheck_run(struct backend *backend, struct backend *reference)
{
    float got[RESULTS][VALUES] = { { 0 } }, wanted[RESULTS][VALUES] = { { 0 } };
    if (!run_all(backend, got) || !run_all(reference, wanted))
        return SELFCHECK_NO_MEMORY;
    for (int test = 0; test < RESULTS; test++) {
        /* Pages may be F16. A GPU also rounds inputs to BF16, which through a whole layer comes to 0.01 or 0.02. */
        float tolerance =
            !backend_is_host(backend) && (test == LAYER || test == SCAN || test == ENCODER) ? 0.05f : 0.01f;
        for (int i = 0; i < VALUES; i++)
            if (!(fabsf(got[test][i] - wanted[test][i]) <= tolerance)) /* so that NaN fails */
                return SELFCHECK_DIFFERS;
    }
    return SELFCHECK_AGREES;
}
