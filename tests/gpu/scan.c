/* Mamba-2. A state's layout is private to each backend, so a state is checked through the outputs of later rows. */
#include "tests/gpu/operands.h"

#include <float.h>
#include <math.h>

enum { STATES = 4, ZEROS = -1, MAX_SEGMENTS = 4 };

/* A segment, with its states given by index. One with no rows ends a call. */
struct segment_spec {
    int rows, from, to;
};

struct mixer {
    struct case_params test;
    struct scan_op ops[SIDES];
    struct buffer_pair states[STATES];
    int rows; /* so far */
};

static struct buffer_pair random_between(struct rig *rig, size_t count, float least, float most)
{
    float *values = random_floats(&rig->bench, count);
    for (size_t i = 0; i < count; i++)
        values[i] = least + (most - least) * (values[i] + 1) / 2;
    return pair_of_weights(rig, values, count * sizeof *values);
}

/* Some heads forget within a row, and some remember for hundreds. */
static struct mixer mixer_new(struct rig *rig, const struct op_spec *spec, struct case_params test)
{
    const struct scan_shape *shape = &spec->scan;
    size_t convolved = scan_convolved(shape), sizes[SIDES];
    struct buffer_pair kernel = pair_random(rig, convolved * shape->d_conv), D = pair_random(rig, shape->heads);
    struct buffer_pair bias = spec->biased ? pair_random(rig, convolved) : (struct buffer_pair){ 0 };
    struct buffer_pair A_log = random_between(rig, shape->heads, -4, 1);
    struct buffer_pair dt_bias = random_between(rig, shape->heads, -2, 1), gain = pair_random(rig, scan_width(shape));
    bool limited = random_bool(&rig->bench);

    struct mixer mixer = { test };
    for (int side = 0; side < SIDES; side++) {
        sizes[side] = rig->backends[side]->scan_bytes(rig->backends[side], shape);
        mixer.ops[side] = (struct scan_op){ .shape = *shape,
                                            .kernel = kernel.on[side],
                                            .kernel_bias = bias.on[side],
                                            .A_log = A_log.on[side],
                                            .D = D.on[side],
                                            .dt_bias = dt_bias.on[side],
                                            .dt_min = limited ? 0.2f : 0,
                                            .dt_max = limited ? 0.8f : INFINITY,
                                            .norm = { gain.on[side], 0.01f } };
    }
    for (int i = 0; i < STATES; i++)
        mixer.states[i] = pair_opaque(rig, sizes);
    return mixer;
}

/* The scan is all F32. A result has been through a rounding or two for each tap, each state and each earlier row, and
 * through a few exponentials. Its terms may cancel, but the norm leaves them no larger than a few times 1. */
static void expect_rows(struct rig *rig, const struct mixer *mixer, struct buffer_pair out)
{
    const struct scan_shape *shape = &mixer->ops[SUBJECT].shape;
    float share = 2 * FLT_EPSILON * (float)(shape->d_conv + shape->d_state + mixer->rows + 16);
    float *tolerances = pair_download(rig, out, REFERENCE);
    for (size_t i = 0; i < out.size / sizeof *tolerances; i++)
        tolerances[i] = share * (4 + fabsf(tolerances[i]));
    expect_pairs(rig, "out", out, scan_width(shape), tolerances);
}

static void run_call(struct rig *rig, struct mixer *mixer, const struct segment_spec segment_specs[MAX_SEGMENTS])
{
    const struct scan_shape *shape = &mixer->ops[SUBJECT].shape;
    int count = 0;
    size_t rows = 0, width = scan_width(shape), stride = width + scan_convolved(shape) + shape->heads;
    while (count < MAX_SEGMENTS && segment_specs[count].rows)
        rows += segment_specs[count++].rows;
    float *values = random_floats(&rig->bench, rows * stride);
    values[stride - 1] = 100; /* a time step whose exponential overflows */
    if (mixer->test.poisoned)
        values[rows / 2 * stride + width] = NAN;
    struct buffer_pair x = pair_of(rig, values, rows * stride * sizeof(float), mixer->test.skewed);
    struct buffer_pair out = pair_blank(rig, rows * width * sizeof(float), mixer->test.skewed);

    for (int side = 0; side < SIDES; side++) {
        struct segment segments[MAX_SEGMENTS];
        for (int i = 0; i < count; i++)
            segments[i] =
                (struct segment){ segment_specs[i].rows,
                                  segment_specs[i].from == ZEROS ? NULL : mixer->states[segment_specs[i].from].on[side],
                                  mixer->states[segment_specs[i].to].on[side] };
        struct scan_op op = mixer->ops[side];
        op.x = x.on[side];
        op.out = out.on[side];
        op.segments = segments;
        op.segment_count = count;
        rig->backends[side]->scan(rig->backends[side], &op);
    }
    mixer->rows += (int)rows;
    expect_rows(rig, mixer, out);
}

void check_scan(struct rig *rig, const struct op_spec *spec, struct case_params test)
{
    const struct segment_spec calls[][MAX_SEGMENTS] = { { { test.rows, ZEROS, 0 } }, { { 1, 0, 0 } }, { { 1, 0, 1 } } };
    struct mixer mixer = mixer_new(rig, spec, test);
    rig->nan_expected = test.poisoned;
    for (size_t i = 0; i < COUNT(calls); i++)
        run_call(rig, &mixer, calls[i]);
}

/* States are advanced in place, kept as snapshots, read again later, and started from zero over old ones. */
static void segments_case(struct rig *rig, const struct op_spec *spec)
{
    static const struct segment_spec calls[][MAX_SEGMENTS] = {
        { { 1, ZEROS, 0 } },
        { { 1, 0, 0 }, { 2, ZEROS, 1 } },
        { { 5, 0, 2 }, { 1, 2, 3 }, { 18, 3, 0 }, { 1, 1, 1 } },
        { { 1, 0, 0 }, { 1, 1, 1 }, { 1, 2, 2 }, { 1, 3, 3 } },
        { { 3, ZEROS, 0 }, { 2, 2, 1 }, { 4, 2, 3 } },
        { { 2, 3, 3 }, { 1, 2, 2 }, { 1, 1, 1 }, { 1, 0, 0 } },
    };
    if (!case_begin(rig, "scan/%s/segments", spec->name))
        return;
    struct mixer mixer = mixer_new(rig, spec, (struct case_params){ .skewed = random_bool(&rig->bench) });
    for (size_t i = 0; i < COUNT(calls); i++)
        run_call(rig, &mixer, calls[i]);
    case_end(rig);
}

/* Draft tokens are verified in one call that leaves a state after each. They must get the bits that they would
 * alone. */
static void drafts_case(struct rig *rig, const struct op_spec *spec)
{
    enum { ROWS = 16 };
    if (!case_begin(rig, "scan/%s/drafts", spec->name))
        return;
    struct backend *backend = rig->backends[SUBJECT];
    struct mixer mixer = mixer_new(rig, spec, (struct case_params){ 0 });
    struct scan_op op = mixer.ops[SUBJECT];
    size_t width = scan_width(&op.shape), stride = width + scan_convolved(&op.shape) + op.shape.heads;
    struct segment segments[ROWS];
    for (int i = 0; i < ROWS; i++)
        segments[i] = (struct segment){ 1, i ? segments[i - 1].to : NULL, mixer.states[i % STATES].on[SUBJECT] };

    const float *values = random_floats(&rig->bench, ROWS * stride), *results[2];
    for (int together = 0; together < 2; together++) {
        struct buffer_pair x = pair_of(rig, values, ROWS * stride * sizeof(float), false);
        struct buffer_pair out = pair_blank(rig, ROWS * width * sizeof(float), false);
        op.segment_count = together ? ROWS : 1;
        for (int row = 0; row < ROWS; row += op.segment_count) {
            op.x = devmem_at(x.on[SUBJECT], row * stride * sizeof(float));
            op.out = devmem_at(out.on[SUBJECT], row * width * sizeof(float));
            op.segments = segments + row;
            backend->scan(backend, &op);
        }
        results[together] = pair_download(rig, out, SUBJECT);
    }
    for (size_t i = 0; i < ROWS * width; i++)
        expect_near(rig, "out", i / width, i % width, results[1][i], results[0][i], 0);
    case_end(rig);
}

static void prompt_case(struct rig *rig, const struct op_spec *spec, struct case_params test)
{
    if (!case_begin(rig, "scan/%s/%d%s", spec->name, test.rows, test.poisoned ? "-nan" : ""))
        return;
    check_scan(rig, spec, test);
    case_end(rig);
}

void small_scan_cases(struct rig *rig)
{
    static const struct op_spec mixers[] = {
        { "least", .scan = { 1, 1, 1, 1, 1 } },
        { "ragged", .scan = { 6, 5, 3, 7, 3 }, .biased = true },
        { "miniature", .scan = { 4, 16, 2, 16, 4 }, .biased = true },
        { "comet", .scan = { 2, 64, 1, 128, 4 }, .biased = true },
        { "most-taps", .scan = { 2, 33, 2, 40, MAX_D_CONV } },
        { "deep", .scan = { 1, 9, 1, 300, 2 } },
        { "broad", .scan = { 2, 150, 1, 8, 4 } },
    };
    for (size_t i = 0; i < COUNT(mixers); i++) {
        segments_case(rig, &mixers[i]);
        drafts_case(rig, &mixers[i]);
        prompt_case(rig, &mixers[i], (struct case_params){ i == 1 ? BATCH_MAX_ROWS : 67 });
    }
    prompt_case(rig, &mixers[2], (struct case_params){ 9, .poisoned = true });
}
