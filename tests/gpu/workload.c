#include "tests/gpu/workload.h"

#include "tests/gpu/operands.h"

#include <math.h>
#include <string.h>

enum { SEED_BYTES = 1 << 20, MAX_PAGES = 4096 };

static struct devmem *allocate(struct workload *load, size_t size)
{
    struct devmem *memory = load->backend->allocate(load->backend, MAX(size, 1));
    load->out_of_memory |= !memory;
    if (memory) {
        load->allocations[load->allocation_count].memory = memory;
        load->allocations[load->allocation_count++].size = MAX(size, 1);
    }
    return memory;
}

/* Memory of `size` bytes, in which the pattern repeats. */
static struct devmem *tiled(struct workload *load, const void *pattern, size_t pattern_size, size_t size)
{
    struct devmem *memory = allocate(load, size);
    if (!memory)
        return NULL;
    load->backend->upload_weights(load->backend, memory, pattern, MIN(pattern_size, size));
    for (size_t done = pattern_size; done < size; done *= 2)
        load->backend->copy(load->backend, devmem_at(memory, done), memory, MIN(done, size - done));
    return memory;
}

/* Small numbers, whether they are read as F32 or as F16. A GPU draws less power for zeros, and so runs faster. */
static struct devmem *numbers(struct workload *load, size_t size)
{
    size_t count = MIN(howmany(size, sizeof(float)), SEED_BYTES / sizeof(float));
    uint32_t *words = (uint32_t *)random_floats(&load->bench, count);
    for (size_t i = 0; i < count; i++)
        words[i] &= ~UINT32_C(0x4000);
    return tiled(load, words, count * sizeof *words, size);
}

static struct devmem *rows_of(struct workload *load, size_t width)
{
    return numbers(load, load->rows * width * sizeof(float));
}

static void count_turns(struct workload *load)
{
    load->turns = (int)fmax(fmin(ceil((double)load->cycle_bytes / load->bytes), load->most_turns), 1);
}

/* A matmul's matrices are laid out as an MLP's are. */
static void copy_weights(struct workload *load, size_t count)
{
    struct mlp_weights mlp = spec_mlp(&load->spec);
    void *packed = buffer(&load->bench, load->stride, 1);
    mlp_place(&mlp, packed);
    const struct matrix matrices[] = { mlp.gate, mlp.up, mlp.down };
    for (int i = 0; i < 3; i++)
        if (matrices[i].rows)
            weights_fill(&load->bench, matrices[i], 1);
    load->copies = tiled(load, packed, load->stride, count * load->stride);
}

/* Each turn starts the table at a later entry. The rows take the experts in rotation. */
static void prepare_experts(struct workload *load)
{
    int experts = load->spec.experts, count = load->rows * load->spec.routing.active, used = MIN(count, experts);
    load->bytes *= used;
    load->operations *= load->spec.routing.active;
    count_turns(load);
    size_t copies = (size_t)load->turns * used;
    copy_weights(load, copies);
    struct devmem **table = buffer(&load->bench, copies + experts, sizeof *table);
    for (size_t i = 0; i < copies + experts && load->copies; i++)
        table[i] = devmem_at(load->copies, i % copies * load->stride);
    struct choice *choices = buffer(&load->bench, count, sizeof *choices);
    for (int i = 0; i < count; i++)
        choices[i] = (struct choice){ i % experts, 0.1f };
    load->table = tiled(load, table, (copies + experts) * sizeof *table, (copies + experts) * sizeof *table);
    load->choices = tiled(load, choices, count * sizeof *choices, count * sizeof *choices);
    load->results = rows_of(load, (size_t)load->spec.routing.active * load->spec.matrices[DOWN].rows);
}

static void prepare_matmuls(struct workload *load)
{
    const struct op_spec *spec = &load->spec;
    struct mlp_weights mlp = spec_mlp(spec);
    size_t cols = MAX(mlp.gate.cols, mlp.up.cols), outputs = 0, active = MAX(spec->routing.active, 1);
    for (const struct matrix *matrix = spec->matrices; matrix < spec->matrices + 3; matrix++) {
        load->operations += 2.0 * load->rows * matrix->rows * matrix->cols;
        outputs += matrix->rows;
    }
    load->bytes = (double)(load->stride = mlp_place(&mlp, NULL));
    load->x = rows_of(load, cols);
    load->vector = numbers(load, MAX(cols, MAX_EXPERTS) * sizeof(float));
    load->normed = rows_of(load, cols);
    load->workspace =
        allocate(load, load->rows * MAX(workspace_bytes((int)cols), active * workspace_bytes(mlp.up.rows)));
    load->hidden = rows_of(load, active * MAX(mlp.up.rows, 2));
    load->out = rows_of(load, spec->kind == EMBED ? cols : outputs);
    if (spec->kind == EXPERTS) {
        prepare_experts(load);
        return;
    }
    count_turns(load);
    copy_weights(load, spec->kind == EMBED ? 1 : load->turns);
    if (spec->kind == EMBED) {
        load->bytes *= (double)load->rows / mlp.gate.rows;
        load->operations = 0;
        count_turns(load);
    }
}

static int first_page(const struct workload *load)
{
    return load->spec.window ? MAX(load->context + 1 - load->spec.window, 0) / PAGE_POSITIONS : 0;
}

/* Sparse attention reads little of its pages, so there is no room for all the turns that it would take. */
static void count_page_turns(struct workload *load)
{
    count_turns(load);
    if (load->spec.top_k)
        load->turns = (int)MIN((size_t)load->turns, howmany(4 * load->cycle_bytes, load->stride) + 1);
}

/* Each row's blocks are spread evenly over the context, and differ from those of the rows near it. */
static void prepare_selection(struct workload *load)
{
    int top_k = load->spec.top_k, apart = index_blocks(&load->spec.heads, load->context) / top_k;
    size_t size = sizeof(int32_t) * load->rows * top_k;
    int32_t *blocks = buffer(&load->bench, size, 1);
    for (int i = 0; i < load->rows * top_k; i++)
        blocks[i] = i % top_k * apart + (int)random_below(&load->bench.seed, apart);
    load->choices = tiled(load, blocks, size, size);
}

static void prepare_select(struct workload *load)
{
    const struct op_spec *spec = &load->spec;
    int end = load->context + load->rows;
    load->bytes = 2.0 * index_blocks(&spec->heads, end - 1) * spec->heads.index_dim;
    load->operations = load->bytes * load->rows * spec->index_heads;
    load->stride = load->backend->page_bytes(load->backend, &spec->heads) * howmany(end, PAGE_POSITIONS);
    count_page_turns(load);
    load->copies = numbers(load, load->turns * load->stride);
    load->x = rows_of(load, (size_t)spec->index_heads * spec->heads.index_dim);
    load->hidden = rows_of(load, spec->heads.index_dim);
    load->choices = rows_of(load, spec->top_k);
}

static void prepare_attention(struct workload *load)
{
    struct heads heads = load->spec.heads;
    int end = load->context + load->rows, window = load->spec.window ?: load->spec.top_k * heads.index_block ?: end;
    size_t page = load->backend->page_bytes(load->backend, &heads);
    for (int position = load->context; position < end; position++)
        load->operations += 2.0 * heads.n_heads * (heads.head_dim + heads.v_head_dim) * MIN(position + 1, window);
    load->bytes = 2.0 * heads.n_kv_heads * (heads.head_dim + (heads.latent ? 0 : heads.v_head_dim)) *
                  MIN(end, window + load->rows - 1);
    load->stride = page * (howmany(end, PAGE_POSITIONS) - first_page(load));
    count_page_turns(load);
    load->copies = numbers(load, load->turns * load->stride);
    load->x = rows_of(load, (size_t)heads.n_heads * heads.head_dim);
    load->hidden = rows_of(load, (size_t)heads.n_kv_heads * heads.head_dim);
    load->results = rows_of(load, (size_t)heads.n_kv_heads * heads.v_head_dim);
    load->out = rows_of(load, (size_t)heads.n_heads * heads.v_head_dim);
    load->vector = numbers(load, heads.n_heads * sizeof(float));
    if (load->spec.top_k)
        prepare_selection(load);
}

static void prepare_scan(struct workload *load)
{
    const struct scan_shape *shape = &load->spec.scan;
    load->stride = load->backend->scan_bytes(load->backend, shape);
    load->bytes = 2.0 * (double)load->stride; /* the state is written as well as read */
    load->operations = 5.0 * load->rows * scan_width(shape) * shape->d_state;
    count_turns(load);
    load->copies = numbers(load, load->turns * load->stride);
    load->x = rows_of(load, (size_t)scan_width(shape) + scan_convolved(shape) + shape->heads);
    load->out = rows_of(load, scan_width(shape));
    load->vector = numbers(load, sizeof(float) * scan_convolved(shape) * shape->d_conv);
}

/* A convolution by itself, or DeltaNet with its own. */
static void prepare_convolved(struct workload *load)
{
    const struct delta_shape *shape = &load->spec.delta;
    bool is_delta = load->spec.kind == DELTA;
    struct conv_shape conv = is_delta ? delta_conv(shape) : load->spec.conv;
    load->stride = is_delta ? delta_bytes(shape) : conv_bytes(&conv);
    load->bytes = 2.0 * (double)load->stride;
    load->operations =
        2.0 * load->rows * (conv.channels * conv.taps + (is_delta ? 3 * delta_width(shape) * shape->key_dim : 0));
    count_turns(load);
    load->copies = numbers(load, load->turns * load->stride);
    load->x = rows_of(load, conv.channels);
    load->hidden = rows_of(load, conv.channels);
    load->out = rows_of(load, conv.channels);
    load->vector = numbers(load, sizeof(float) * conv.channels * conv.taps);
}

/* The input of these operations is always still in a cache. */
static void prepare_rows(struct workload *load)
{
    load->bytes = (double)sizeof(float) * load->rows * load->spec.width;
    count_turns(load);
    load->x = rows_of(load, load->spec.width);
    load->out = rows_of(load, load->spec.width);
}

/* Sampling's time depends on the logits. These are like a model's: a bell curve, with a few tokens far above it. */
static void prepare_logits(struct workload *load)
{
    enum { LIKELY = 16, TERMS = 3 };
    prepare_rows(load);
    size_t width = load->spec.width;
    float *logits = random_floats(&load->bench, TERMS * width);
    for (size_t i = 0; i < width; i++)
        logits[i] = 2.5f * (logits[i] + logits[width + i] + logits[2 * width + i]);
    for (int i = 0; i < LIKELY; i++)
        logits[random_below(&load->bench.seed, width)] = 20 - 0.6f * (float)i;
    load->x = tiled(load, logits, width * sizeof(float), load->rows * width * sizeof(float));
}

/* A head's matrix is a whole number of panels, so the heads are made as one tall matrix. */
static void prepare_head_matmul(struct workload *load)
{
    struct matrix *matrix = &load->spec.matrices[0], one = *matrix;
    int heads = load->spec.heads.n_heads;
    matrix->rows = heads * roundup(one.rows, PANEL);
    load->bytes = (double)(load->stride = encoding_packed_bytes(one.encoding, matrix->rows, one.cols));
    load->operations = 2.0 * load->rows * heads * one.rows * one.cols;
    count_turns(load);
    copy_weights(load, load->turns);
    *matrix = one;
    load->x = rows_of(load, (size_t)heads * one.cols);
    load->workspace = allocate(load, workspace_bytes(one.cols) * load->rows * heads);
    load->out = rows_of(load, (size_t)heads * one.rows);
}

bool workload_prepare(struct workload *load)
{
    static void (*const preparers[])(struct workload *) = {
        [EMBED] = prepare_matmuls,
        [GATHER] = prepare_rows,
        [DOT] = prepare_rows,
        [MATMUL] = prepare_matmuls,
        [HEAD_MATMUL] = prepare_head_matmul,
        [MLP] = prepare_matmuls,
        [ROUTE] = prepare_matmuls,
        [EXPERTS] = prepare_matmuls,
        [SELECT] = prepare_select,
        [ATTEND] = prepare_attention,
        [CONV] = prepare_convolved,
        [SCAN] = prepare_scan,
        [DELTA] = prepare_convolved,
        [SAMPLE] = prepare_logits,
    };
    preparers[load->spec.kind](load);
    clear(&load->bench);
    return !load->out_of_memory;
}

static void enqueue_matmuls(struct workload *load, int turn)
{
    struct backend *backend = load->backend;
    const struct op_spec *spec = &load->spec;
    struct input input = {
        load->x, load->rows, load->workspace, { spec->normed ? load->vector : NULL, 1e-5f }, load->normed
    };
    struct mlp_weights mlp = spec_mlp(spec);
    if (spec->kind == EXPERTS) {
        size_t first = (size_t)turn * MIN(load->rows * spec->routing.active, spec->experts);
        backend->experts(backend,
                         &(struct experts_op){ input, spec->experts, spec->routing.active, mlp,
                                               devmem_at(load->table, first * sizeof(struct devmem *)), load->choices,
                                               1, spec->add, load->hidden, load->results, load->out });
        return;
    }
    mlp_place(&mlp, devmem_at(load->copies, turn * load->stride));
    if (spec->kind == MLP) {
        backend->mlp(backend, &(struct mlp_op){ input, mlp, 1, load->hidden, load->out });
    } else if (spec->kind == ROUTE) {
        backend->route(backend,
                       &(struct route_op){ input, mlp.gate, spec->routing, spec->has_score_bias ? load->vector : NULL,
                                           load->out, load->hidden });
    } else {
        struct matmul_op op = { input,    spec_matrix_count(spec), { mlp.gate, mlp.up, mlp.down }, { load->out }, 1,
                                spec->add };
        for (int i = 1; i < op.count; i++)
            op.outs[i] = devmem_at(op.outs[i - 1], sizeof(float) * load->rows * op.matrices[i - 1].rows);
        backend->matmul(backend, &op);
    }
}

static void enqueue_attention(struct workload *load, int turn)
{
    const struct op_spec *spec = &load->spec;
    size_t size = load->backend->page_bytes(load->backend, &spec->heads);
    struct devmem *pages[MAX_PAGES] = { NULL };
    for (int i = first_page(load); i < howmany(load->context + load->rows, PAGE_POSITIONS); i++)
        pages[i] = devmem_at(load->copies, turn * load->stride + (i - first_page(load)) * size);
    float frequencies[MAX_HEAD_DIM / 2] = { 1 };
    for (int i = 1; i < spec->rotary / 2; i++)
        frequencies[i] = 0.7f * frequencies[i - 1];
    struct span span = { load->rows, load->context, pages };
    if (spec->kind == SELECT) {
        load->backend->select(load->backend,
                              &(struct select_op){ spec->heads, spec->index_heads, spec->top_k, load->x, load->hidden,
                                                   &span, 1, .frequencies = frequencies, .rotary = spec->rotary,
                                                   .rotary_gain = 1, .selected = load->choices });
        return;
    }
    struct attend_op op = { spec->heads,
                            load->x,
                            load->hidden,
                            load->results,
                            load->out,
                            &span,
                            1,
                            .frequencies = frequencies,
                            .rotary = spec->rotary,
                            .rotary_gain = 1,
                            .scale = 0.1f,
                            .window = spec->window,
                            .sinks = spec->sinks ? load->vector : NULL,
                            .selected = load->choices,
                            .top_k = spec->top_k };
    load->backend->attend(load->backend, &op);
}

static void enqueue_scan(struct workload *load, int turn)
{
    struct devmem *state = devmem_at(load->copies, turn * load->stride), *vector = load->vector;
    struct scan_op op = { load->spec.scan,
                          load->x,
                          load->out,
                          &(struct segment){ load->rows, state, state },
                          1,
                          vector,
                          vector,
                          vector,
                          vector,
                          vector,
                          0,
                          INFINITY,
                          { vector, 1e-5f } };
    load->backend->scan(load->backend, &op);
}

static void enqueue_convolved(struct workload *load, int turn)
{
    struct backend *backend = load->backend;
    const struct op_spec *spec = &load->spec;
    struct devmem *state = devmem_at(load->copies, turn * load->stride), *vector = load->vector, *gates = load->hidden;
    struct segment segment = { load->rows, state, state };
    if (spec->kind == CONV)
        backend->conv(backend, &(struct conv_op){
                                   spec->conv, { load->x, spec->conv.channels }, &segment, 1, vector, .silu = true });
    else
        backend->delta(backend, &(struct delta_op){ spec->delta,
                                                    load->x,
                                                    gates,
                                                    load->out,
                                                    gates,
                                                    gates,
                                                    &segment,
                                                    1,
                                                    vector,
                                                    vector,
                                                    vector,
                                                    { vector, 1e-6f } });
}

static void enqueue_head_matmul(struct workload *load, int turn)
{
    struct matrix matrix = load->spec.matrices[0];
    int heads = load->spec.heads.n_heads;
    matrix.panels = devmem_at(load->copies, turn * load->stride);
    load->backend->head_matmul(
        load->backend,
        &(struct head_matmul_op){
            { load->x, load->rows * heads, load->workspace }, matrix, heads, { load->out, matrix.rows } });
}

static void enqueue_dot(struct workload *load, int turn)
{
    (void)turn;
    load->backend->dot(load->backend, &(struct dot_op){ load->x, load->x, load->out, load->rows, load->spec.width, 1 });
}

/* Sampling uses most models' default settings, which take the slow path. */
static void enqueue_lookups(struct workload *load, int turn)
{
    struct backend *backend = load->backend;
    const struct op_spec *spec = &load->spec;
    int32_t picks[BATCH_MAX_ROWS];
    struct sample_params row_params[BATCH_MAX_ROWS];
    for (int i = 0; i < load->rows; i++) {
        picks[i] = spec->kind == EMBED ? (turn * load->rows + i) * 1009 % spec->matrices[0].rows : i;
        row_params[i] =
            (struct sample_params){ .temperature = 0.7, .top_p = 0.95, .quantile = 0.5, .valid_tokens = spec->width };
    }
    struct matrix table = spec->matrices[0];
    table.panels = load->copies;
    if (spec->kind == EMBED)
        backend->embed(backend, &(struct embed_op){ table, picks, load->rows, 1, load->out });
    else if (spec->kind == GATHER)
        backend->gather(backend, &(struct gather_op){ load->x, load->out, picks, load->rows, spec->width });
    else
        backend->sample(backend, &(struct sample_op){ load->x, load->rows, spec->width, row_params, load->out });
}

void workload_enqueue(struct workload *load, int turn)
{
    static void (*const enqueuers[])(struct workload *, int) = {
        [EMBED] = enqueue_lookups,           [GATHER] = enqueue_lookups,   [SAMPLE] = enqueue_lookups,
        [MATMUL] = enqueue_matmuls,          [MLP] = enqueue_matmuls,      [ROUTE] = enqueue_matmuls,
        [EXPERTS] = enqueue_matmuls,         [ATTEND] = enqueue_attention, [SCAN] = enqueue_scan,
        [SELECT] = enqueue_attention,        [CONV] = enqueue_convolved,   [DELTA] = enqueue_convolved,
        [HEAD_MATMUL] = enqueue_head_matmul, [DOT] = enqueue_dot,
    };
    enqueuers[load->spec.kind](load, turn);
}

void workload_done(struct workload *load)
{
    for (int i = 0; i < load->allocation_count; i++)
        load->backend->release(load->backend, load->allocations[i].memory, load->allocations[i].size);
}
