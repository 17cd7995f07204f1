#include "kernels/selfcheck.h"

#include <math.h>
#include <string.h>

/* 33 rows and then one: wide and thin tiles. A width of 40 leaves part of a panel, of a step and of a vector. */
enum { ROWS = 34, WIDTH = 40, VALUES = ROWS * WIDTH, SLOT = 32 << 10 };

/* The pieces of one allocation, SLOT bytes each. */
enum { X, NORMED, WORKSPACE, Q, K, V, ATTENDED, GAIN, PAGE, STATE, CHOICES, TABLE, WEIGHTS, SLOTS = WEIGHTS + 3 };

/* The floats, and then enough to use every kernel and every kind of scale. */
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
    { ELEMENT_UINT6, ELEMENT_INT8, 16, .zero = 32 },
};

/* The results: one for each encoding, and these. */
enum { ENCODINGS = sizeof encodings / sizeof *encodings, LAYER = ENCODINGS, SCAN, MIXTURE, TOWER, SAMPLING, RESULTS };

struct trial {
    struct backend *backend;
    struct devmem *at[SLOTS];
    uint32_t seed;
};

static uint8_t next_byte(struct trial *trial)
{
    trial->seed = trial->seed * 1664525 + 1013904223;
    return trial->seed >> 24;
}

/* Floats are eighths from -1/2 to 1/2, and all else is bits that make a modest number. */
static void *fill(struct trial *trial, enum element element, int count, void *values)
{
    for (int i = 0; i < count; i++) {
        uint8_t byte = next_byte(trial);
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

static struct matrix make_matrix(struct trial *trial, struct encoding encoding, struct devmem *panels)
{
    uint16_t blocks[2 * WIDTH]; /* small, since their multiples are not */
    for (int i = 0; i < 2 * WIDTH; i++)
        blocks[i] = f16_from_float((float)(next_byte(trial) % 9 - 4) / 1024);
    float values[WIDTH * WIDTH], scales[4 * WIDTH], offsets[4 * WIDTH], row_scales[WIDTH],
        packed[(WIDTH + PANEL) * WIDTH];
    struct unpacked plain = { fill(trial, encoding.values, WIDTH * WIDTH, values),
                              fill(trial, encoding.scales, 4 * WIDTH, scales),
                              fill(trial, encoding.scales, 4 * WIDTH, offsets),
                              fill(trial, ELEMENT_F32, WIDTH, row_scales),
                              row_scales,
                              blocks,
                              blocks + WIDTH };
    encoding_pack(encoding, &plain, WIDTH, WIDTH, packed);
    trial->backend->upload(trial->backend, panels, packed, encoding_packed_bytes(encoding, WIDTH, WIDTH));
    return (struct matrix){ encoding, WIDTH, WIDTH, panels };
}

/* Each encoding's product with whole numbers that peak at 127, which lose nothing by being rounded to bytes. */
static void run_matmuls(struct trial *trial, float results[ENCODINGS][VALUES])
{
    struct backend *backend = trial->backend;
    struct devmem **at = trial->at;
    float x[VALUES];
    for (int i = 0; i < VALUES; i++)
        x[i] = (float)(i % 8 ? next_byte(trial) % 255 - 127 : 127) / 128;
    backend->upload(backend, at[X], x, sizeof x);
    for (int i = 0; i < ENCODINGS; i++) {
        struct matrix w = make_matrix(trial, encodings[i], at[WEIGHTS]);
        backend->matmul(backend, &(struct matmul_op){ { at[X], ROWS, at[WORKSPACE] }, 1, { w }, { at[Q] }, 1 });
        backend->matmul(backend, &(struct matmul_op){ { at[X], 1, at[WORKSPACE] }, 1, { w }, { at[Q] }, 1, true });
        backend->download(backend, results[i], at[Q], sizeof x);
    }
}

static void run_layer(struct trial *trial, float *x)
{
    struct backend *backend = trial->backend;
    struct devmem **at = trial->at;
    struct matrix w[3];
    for (int i = 0; i < 3; i++)
        w[i] = make_matrix(trial, encodings[i], at[WEIGHTS + i]);
    backend->upload(backend, at[X], fill(trial, ELEMENT_F32, VALUES, x), VALUES * sizeof *x);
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

/* The stream's rows are as wide as this shape's input. */
static void run_scan(struct trial *trial)
{
    struct devmem **at = trial->at;
    struct scan_op op = { { .heads = 2, .size = 6, .groups = 1, .states = 7, .taps = 4 },
                          at[X],
                          at[Q],
                          &(struct segment){ ROWS, NULL, at[STATE] },
                          1,
                          .dt_max = 1,
                          .norm = { at[GAIN], 0.1f } };
    op.kernel = op.A_log = op.D = op.dt_bias = at[GAIN];
    trial->backend->scan(trial->backend, &op);
}

/* Embeds rows and sends each to two of many experts, which are two in truth. The scores are exact, and so tie alike. */
static void run_mixture(struct trial *trial)
{
    struct backend *backend = trial->backend;
    struct devmem **at = trial->at, *table[WIDTH];
    struct matrix router = make_matrix(trial, encodings[2], at[WEIGHTS + 2]);
    struct mlp mlp = { .up = router, router, { ACTIVATION_RELU2 } };
    for (int i = 0; i < 2; i++) {
        mlp_place(&mlp, at[WEIGHTS + i]);
        make_matrix(trial, router.encoding, mlp.up.panels);
        make_matrix(trial, router.encoding, mlp.down.panels);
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
        backend->route(backend,
                       &(struct route_op){
                           input, router, { .active = 2, .normalize = true, .scale = 1 }, NULL, at[K], at[CHOICES] });
        backend->experts(backend, &(struct experts_op){ input, WIDTH, 2, mlp, at[TABLE], at[CHOICES], 1, rows == 1,
                                                        at[K], at[V], at[Q] });
    }
}

/* LayerNorm, GELU, and a picture that is stored and then sees ahead. */
static void run_tower(struct trial *trial, float *x)
{
    struct backend *backend = trial->backend;
    struct devmem **at = trial->at;
    struct matrix w = make_matrix(trial, encodings[2], at[WEIGHTS]);
    backend->upload(backend, at[X], fill(trial, ELEMENT_F32, VALUES, x), VALUES * sizeof *x);
    backend->normalize(backend,
                       &(struct normalize_op){ at[X], at[X], ROWS, WIDTH, { at[GAIN], 1e-6f }, at[GAIN], true });
    backend->matmul(backend, &(struct matmul_op){ { at[X], ROWS, at[WORKSPACE] },
                                                  3,
                                                  { w, w, w },
                                                  { at[Q], at[K], at[V] },
                                                  1,
                                                  .activation = { ACTIVATION_GELU } });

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

/* A backend with no `sample` draws as its callers do. */
static void run_sampling(struct trial *trial, float *results)
{
    enum { COUNT = 3, VOCABULARY = VALUES / COUNT };
    static const struct sample_params row_params[COUNT] = { { 0, 1, 0, 0, 0, VOCABULARY },
                                                            { 1, 1, 0, 0.4, 0, VOCABULARY },
                                                            { 0.5, 0.8, 0.1, 0.7, 50, VOCABULARY } };
    struct backend *backend = trial->backend;
    float logits[VALUES];
    struct scored candidates[VOCABULARY];
    int32_t tokens[COUNT];
    fill(trial, ELEMENT_F32, VALUES, logits);
    if (backend->sample) {
        backend->upload(backend, trial->at[X], logits, sizeof logits);
        backend->sample(backend, &(struct sample_op){ trial->at[X], COUNT, VOCABULARY, row_params, trial->at[Q] });
        backend->download(backend, tokens, trial->at[Q], sizeof tokens);
    }
    for (int i = 0; i < COUNT; i++)
        results[i] =
            (float)(backend->sample ? tokens[i] : sample_token(&row_params[i], logits + i * VOCABULARY, candidates));
}

static bool run_all(struct backend *backend, float results[RESULTS][VALUES])
{
    struct trial trial = { backend, { backend->allocate(backend, SLOTS * SLOT) }, 1 };
    if (!trial.at[0])
        return false;
    for (int i = 1; i < SLOTS; i++)
        trial.at[i] = devmem_at(trial.at[0], i * SLOT);
    run_matmuls(&trial, results);
    run_layer(&trial, results[LAYER]);
    backend->download(backend, results[LAYER], trial.at[X], sizeof *results);
    run_scan(&trial);
    backend->download(backend, results[SCAN], trial.at[Q], sizeof *results);
    run_mixture(&trial);
    backend->download(backend, results[MIXTURE], trial.at[Q], sizeof *results);
    run_tower(&trial, results[TOWER]);
    run_sampling(&trial, results[SAMPLING]);
    backend->release(backend, trial.at[0], SLOTS * SLOT);
    return true;
}

enum selfcheck selfcheck_run(struct backend *backend, struct backend *reference)
{
    float got[RESULTS][VALUES] = { { 0 } }, wanted[RESULTS][VALUES] = { { 0 } };
    if (!run_all(backend, got) || !run_all(reference, wanted))
        return SELFCHECK_NO_MEMORY;
    for (int test = 0; test < RESULTS; test++) {
        /* Pages may be F16. A GPU also rounds inputs to BF16, which through a whole layer comes to 0.01 or 0.02. */
        float slack = !backend_is_host(backend) && (test == LAYER || test == SCAN || test == TOWER) ? 0.05f : 0.01f;
        for (int i = 0; i < VALUES; i++)
            if (!(fabsf(got[test][i] - wanted[test][i]) <= slack)) /* so that NaN fails */
                return SELFCHECK_DIFFERS;
    }
    return SELFCHECK_AGREES;
}
