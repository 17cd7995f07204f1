/* Experts: the reference runs them in one call, and the subject in each of the ways that the engine may divide them. */
#include "tests/gpu/tolerance.h"

#include <math.h>
#include <string.h>

/* Each expert in a table is one of a few distinct ones, chosen at random. */
enum { FEW_EXPERTS = 5, PARTS = 3 };

struct layer {
    const struct op_spec *spec;
    struct rows rows;
    struct weights weights[FEW_EXPERTS][3];
    struct buffer_pair memory[FEW_EXPERTS];
    int sources[MAX_EXPERTS], parts[MAX_EXPERTS]; /* for each expert: its distinct expert, and the call that runs it */
    struct choice *choices;
    float *results, *tolerances; /* computed on the host: each choice's result, and the tolerances of `out` */
    struct experts_op ops[SIDES];
};

static void make_experts(struct rig *rig, struct layer *layer)
{
    for (int i = 0; i < MIN(FEW_EXPERTS, layer->spec->experts); i++) {
        struct mlp_weights mlp = spec_mlp(layer->spec);
        size_t size = mlp_place(&mlp, NULL);
        void *packed = buffer(&rig->bench, size, 1);
        mlp_place(&mlp, packed);
        const struct matrix matrices[] = { mlp.gate, mlp.up, mlp.down };
        for (int j = mlp.gate.rows ? GATE : UP; j <= DOWN; j++)
            layer->weights[i][j] = weights_fill(&rig->bench, matrices[j], FEW_PANELS);
        layer->memory[i] = pair_of_weights(rig, packed, size);
    }
    for (int i = 0; i < layer->spec->experts; i++) {
        layer->sources[i] = i < FEW_EXPERTS ? i : (int)random_below(&rig->bench.seed, FEW_EXPERTS);
        layer->parts[i] = (int)random_below(&rig->bench.seed, PARTS);
    }
}

/* Most rows choose the last expert, so that it has many tokens while others may have none. */
static struct choice *random_choices(struct bench *bench, int rows, int active, int experts)
{
    struct choice *choices = buffer(bench, (size_t)rows * active, sizeof *choices), *next = choices;
    const float *weights = random_floats(bench, (size_t)rows * active);
    for (int row = 0; row < rows; row++) {
        bool taken[MAX_EXPERTS] = { false };
        for (int i = 0; i < active; i++) {
            int expert = i == row % active && row % 4 < 3 ? experts - 1 : (int)random_below(&bench->seed, experts);
            while (taken[expert])
                expert = (expert + 1) % experts;
            taken[expert] = true;
            *next++ = (struct choice){ expert, 0.6f + 0.4f * *weights++ };
        }
    }
    return choices;
}

static void estimate_row(struct rig *rig, struct layer *layer, size_t row)
{
    const struct experts_op *op = &layer->ops[SUBJECT];
    size_t width = op->shape.down.rows, kept = rig->bench.buffer_count;
    const struct estimate *input = estimate_input(rig, &layer->rows, (int)row), *results[FEW_EXPERTS] = { NULL };
    double weights[FEW_EXPERTS] = { 0 }; /* copies of one expert have the same errors, so they count as one */
    for (size_t at = row * op->active; at < (row + 1) * op->active; at++) {
        int source = layer->sources[layer->choices[at].expert];
        if (!results[source])
            results[source] = estimate_mlp(rig, layer->weights[source], op->shape.activation, input);
        weights[source] += layer->choices[at].weight;
        for (size_t i = 0; i < width; i++)
            layer->results[at * width + i] = (float)results[source][i].value;
    }
    for (size_t i = 0; i < width; i++) {
        struct estimate sum = { 0 };
        for (int source = 0; source < FEW_EXPERTS; source++)
            if (results[source])
                estimate_add(&sum, weights[source], results[source][i]);
        layer->tolerances[row * width + i] = estimate_tolerance(sum, op->scale, op->add);
    }
    clear_after(&rig->bench, kept);
}

/* Runs the experts of one part, or with -1 all of them. */
static void run_part(struct rig *rig, const struct layer *layer, enum side side, int part, bool last)
{
    struct backend *backend = rig->backends[side];
    struct experts_op op = layer->ops[side];
    struct devmem *table[MAX_EXPERTS];
    for (int i = 0; i < op.experts; i++)
        table[i] = part < 0 || layer->parts[i] == part ? layer->memory[layer->sources[i]].on[side] : NULL;
    backend->upload(backend, op.table, table, op.experts * sizeof *table);
    op.out = last ? op.out : NULL;
    backend->experts(backend, &op);
}

static void upload_part_and_sum(struct rig *rig, const struct layer *layer, int part)
{
    struct backend *backend = rig->backends[SUBJECT];
    struct experts_op op = layer->ops[SUBJECT];
    size_t width = op.shape.down.rows, size = width * sizeof(float);
    for (int i = 0; i < op.input.rows * op.active; i++)
        if (layer->parts[layer->choices[i].expert] == part)
            backend->upload(backend, devmem_at(op.results, i * size), layer->results + i * width, size);
    op.table = NULL;
    backend->experts(backend, &op);
}

static struct buffer_pair make_operations(struct rig *rig, struct layer *layer, struct case_params test)
{
    const struct op_spec *spec = layer->spec;
    struct mlp_weights shape = spec_mlp(spec);
    size_t count = (size_t)test.rows * spec->routing.active;
    layer->rows = rows_new(rig, test, shape.up.cols, false, count * workspace_bytes(shape.up.rows));
    layer->choices = random_choices(&rig->bench, test.rows, spec->routing.active, spec->experts);
    struct buffer_pair table = pair_blank(rig, spec->experts * sizeof(struct devmem *), false);
    struct buffer_pair choices = pair_of(rig, layer->choices, count * sizeof(struct choice), false);
    struct buffer_pair hidden = pair_blank(rig, count * shape.up.rows * sizeof(float), false);
    struct buffer_pair results = pair_blank(rig, count * shape.down.rows * sizeof(float), false);
    struct buffer_pair out = outputs_new(rig, test, shape.down.rows, spec->add);
    for (int side = 0; side < SIDES; side++)
        layer->ops[side] = (struct experts_op){ .input = layer->rows.on[side],
                                                .experts = spec->experts,
                                                .active = spec->routing.active,
                                                .shape = shape,
                                                .table = table.on[side],
                                                .choices = choices.on[side],
                                                .scale = 0.7f,
                                                .add = spec->add,
                                                .hidden = hidden.on[side],
                                                .results = results.on[side],
                                                .out = out.on[side] };
    layer->results = buffer(&rig->bench, results.size, 1);
    layer->tolerances = buffer(&rig->bench, out.size, 1);
    return out;
}

void check_experts(struct rig *rig, const struct op_spec *spec, struct case_params test, enum division division)
{
    struct layer layer = { spec };
    make_experts(rig, &layer);
    struct buffer_pair out = make_operations(rig, &layer, test);
    for (int row = 0; row < test.rows; row++)
        estimate_row(rig, &layer, row);

    run_part(rig, &layer, REFERENCE, -1, true);
    for (int part = 0; part < PARTS - 1 && division != AT_ONCE; part++)
        run_part(rig, &layer, SUBJECT, part, false);
    if (division == SOME_UPLOADED)
        upload_part_and_sum(rig, &layer, PARTS - 1);
    else
        run_part(rig, &layer, SUBJECT, division == AT_ONCE ? -1 : PARTS - 1, true);
    expect_pairs(rig, "out", out, spec->matrices[DOWN].rows, layer.tolerances);
}

struct load {
    int rows, experts, active;
};

static void experts_case(struct rig *rig, const char *group, const struct encoding *encoding, struct load load,
                         enum division division)
{
    static const char *const divisions[] = { "", "-parts", "-uploaded" };
    struct bench *bench = &rig->bench;
    if (division == SOME_UPLOADED && !rig_has_gpu(rig))
        return;
    if (!case_begin(rig, "experts/%s/%dx%dof%d%s", group, load.rows, load.active, load.experts, divisions[division]))
        return;
    enum activation_kind kind = ONE_OF(bench, ACTIVATION_SWIGLU, ACTIVATION_CLAMPED, ACTIVATION_RELU2);
    struct op_spec spec = random_mlp(bench, encoding, kind);
    spec.experts = load.experts;
    spec.routing.active = load.active;
    struct case_params test = random_case_params(bench, load.rows);
    test.poisoned = strcmp(group, "nan") == 0;
    check_experts(rig, &spec, test, division);
    case_end(rig);
}

void small_experts_cases(struct rig *rig)
{
    for (int i = 0; i < ALL_ENCODINGS; i++) {
        struct label label = encoding_label(encodings[i]);
        experts_case(rig, label.text, &encodings[i], (struct load){ 1 + i % 2, 6, 3 }, AT_ONCE);
        experts_case(rig, label.text, &encodings[i], (struct load){ 12 + 4 * i, 3, 2 }, AT_ONCE);
    }

    /* From far less than a row for each expert to more than 128. */
    static const struct load loads[] = { { 1, 1, 1 },  { 1, 32, 4 }, { 2, 8, 8 },  { 8, 16, 2 }, { 9, 40, 3 },
                                         { 32, 8, 2 }, { 33, 7, 2 }, { 64, 4, 2 }, { 65, 2, 1 }, { 65, 2, 2 } };
    for (size_t i = 0; i < COUNT(loads); i++)
        for (enum division division = AT_ONCE; division <= SOME_UPLOADED; division++)
            experts_case(rig, "mixed", NULL, loads[i], division);

    const struct encoding *bf16 = &encodings[2];
    experts_case(rig, "most", bf16, (struct load){ 1, MAX_EXPERTS, MAX_ACTIVE_EXPERTS }, IN_PARTS);
    experts_case(rig, "most", bf16, (struct load){ 9, MAX_EXPERTS, 7 }, AT_ONCE);
    experts_case(rig, "most", bf16, (struct load){ 10, 65, MAX_ACTIVE_EXPERTS }, AT_ONCE);
    experts_case(rig, "most", bf16, (struct load){ BATCH_MAX_ROWS, 5, 2 }, AT_ONCE);
    experts_case(rig, "nan", NULL, (struct load){ 2, 4, 2 }, AT_ONCE);
    experts_case(rig, "nan", NULL, (struct load){ 40, 4, 2 }, AT_ONCE);
}
