#include "tests/gpu/workload.h"

#include "tests/gpu/operands.h"

#include <math.h>
#include <string.h>

enum { SEED_BYTES = 1 << 20, MAX_PAGES = 256 };

static struct devmem *allocate(struct workload *load, size_t size)
{
    struct devmem *memory = load->backend->allocate(load->backend, MAX(size, 1));
    load->short_of_room |= !memory;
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
    load->backend->deliver(load->backend, memory, pattern, MIN(pattern_size, size));
    for (size_t done = pattern_size; done < size; done *= 2)
        load->backend->copy(load->backend, devmem_at(memory, done), memory, MIN(done, size - done));
    return memory;
}

/* Small numbers, whether they are read as F32 or as F16. A card draws less power for zeros, and so runs faster. */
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

/* A projection's matrices lie as an MLP's do. */
static void copy_weights(struct workload *load, size_t count)
{
    struct mlp mlp = piece_mlp(&load->piece);
    void *packed = buffer(&load->bench, load->stride, 1);
    mlp_place(&mlp, packed);
    const struct matrix matrices[] = { mlp.gate, mlp.up, mlp.down };
    for (int i = 0; i < 3; i++)
        if (matrices[i].rows)
            weights_fill(&load->bench, matrices[i], 1);
    load->copies = tiled(load, packed, load->stride, count * load->stride);
}

/* Each turn has the table from a later entry on. The rows take the experts in rotation. */
static void prepare_experts(struct workload *load)
{
    int experts = load->piece.experts, count = load->rows * load->piece.routing.active, used = MIN(count, experts);
    load->bytes *= used;
    load->operations *= load->piece.routing.active;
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
    load->results = rows_of(load, (size_t)load->piece.routing.active * load->piece.matrices[DOWN].rows);
}

static void prepare_products(struct workload *load)
{
    const struct piece *piece = &load->piece;
    struct mlp mlp = piece_mlp(piece);
    size_t cols = MAX(mlp.gate.cols, mlp.up.cols), outputs = 0, active = MAX(piece->routing.active, 1);
    for (const struct matrix *matrix = piece->matrices; matrix < piece->matrices + 3; matrix++) {
        load->operations += 2.0 * load->rows * matrix->rows * matrix->cols;
        outputs += matrix->rows;
    }
    load->bytes = (double)(load->stride = mlp_place(&mlp, NULL));
    load->x = rows_of(load, cols);
    load->vector = numbers(load, MAX(cols, MAX_EXPERTS) * sizeof(float));
    load->normed = rows_of(load, cols);
    load->spare = allocate(load, load->rows * MAX(spare_bytes((int)cols), active * spare_bytes(mlp.up.rows)));
    load->hidden = rows_of(load, active * MAX(mlp.up.rows, 2));
    load->out = rows_of(load, piece->kind == EMBED ? cols : outputs);
    if (piece->kind == EXPERTS) {
        prepare_experts(load);
        return;
    }
    count_turns(load);
    copy_weights(load, piece->kind == EMBED ? 1 : load->turns);
    if (piece->kind == EMBED) {
        load->bytes *= (double)load->rows / mlp.gate.rows;
        load->operations = 0;
        count_turns(load);
    }
}

static int first_page(const struct workload *load)
{
    return load->piece.window ? MAX(load->context + 1 - load->piece.window, 0) / PAGE_POSITIONS : 0;
}

static void prepare_attention(struct workload *load)
{
    struct heads heads = load->piece.heads;
    int end = load->context + load->rows, window = load->piece.window ?: end;
    size_t page = load->backend->page_bytes(load->backend, &heads);
    for (int position = load->context; position < end; position++)
        load->operations += 2.0 * heads.queries * (heads.key_size + heads.value_size) * MIN(position + 1, window);
    load->bytes = (double)page / PAGE_POSITIONS * MIN(end, window + load->rows - 1);
    load->stride = page * (howmany(end, PAGE_POSITIONS) - first_page(load));
    count_turns(load);
    load->copies = numbers(load, load->turns * load->stride);
    load->x = rows_of(load, (size_t)heads.queries * heads.key_size);
    load->hidden = rows_of(load, (size_t)heads.keys * heads.key_size);
    load->results = rows_of(load, (size_t)heads.keys * heads.value_size);
    load->out = rows_of(load, (size_t)heads.queries * heads.value_size);
    load->vector = numbers(load, heads.queries * sizeof(float));
}

static void prepare_scan(struct workload *load)
{
    const struct scan_shape *shape = &load->piece.scan;
    load->stride = load->backend->scan_bytes(load->backend, shape);
    load->bytes = 2.0 * (double)load->stride; /* it is written too */
    load->operations = 5.0 * load->rows * scan_width(shape) * shape->states;
    count_turns(load);
    load->copies = numbers(load, load->turns * load->stride);
    load->x = rows_of(load, (size_t)scan_width(shape) + scan_convolved(shape) + shape->heads);
    load->out = rows_of(load, scan_width(shape));
    load->vector = numbers(load, sizeof(float) * scan_convolved(shape) * shape->taps);
}

bool workload_prepare(struct workload *load)
{
    if (load->piece.kind == ATTEND) {
        prepare_attention(load);
    } else if (load->piece.kind == SCAN) {
        prepare_scan(load);
    } else if (load->piece.kind == GATHER || load->piece.kind == SAMPLE) { /* whose input is always fresh in a cache */
        load->bytes = (double)sizeof(float) * load->rows * load->piece.width;
        count_turns(load);
        load->x = rows_of(load, load->piece.width);
        load->out = rows_of(load, load->piece.width);
    } else {
        prepare_products(load);
    }
    clear(&load->bench);
    return !load->short_of_room;
}

static void give_products(struct workload *load, int turn)
{
    struct backend *backend = load->backend;
    const struct piece *piece = &load->piece;
    struct input input = {
        load->x, load->rows, load->spare, { piece->normed ? load->vector : NULL, 1e-5f }, load->normed
    };
    struct mlp mlp = piece_mlp(piece);
    if (piece->kind == EXPERTS) {
        size_t first = (size_t)turn * MIN(load->rows * piece->routing.active, piece->experts);
        backend->experts(backend,
                         &(struct experts_op){ input, piece->experts, piece->routing.active, mlp,
                                               devmem_at(load->table, first * sizeof(struct devmem *)), load->choices,
                                               1, piece->add, load->hidden, load->results, load->out });
        return;
    }
    mlp_place(&mlp, devmem_at(load->copies, turn * load->stride));
    if (piece->kind == MLP) {
        backend->mlp(backend, &(struct mlp_op){ input, mlp, 1, load->hidden, load->out });
    } else if (piece->kind == ROUTE) {
        backend->route(backend, &(struct route_op){ input, mlp.gate, piece->routing,
                                                    piece->favoured ? load->vector : NULL, load->out, load->hidden });
    } else {
        struct project_op op = { input,     piece_matrix_count(piece), { mlp.gate, mlp.up, mlp.down }, { load->out }, 1,
                                 piece->add };
        for (int i = 1; i < op.count; i++)
            op.outs[i] = devmem_at(op.outs[i - 1], sizeof(float) * load->rows * op.matrices[i - 1].rows);
        backend->project(backend, &op);
    }
}

static void give_attention(struct workload *load, int turn)
{
    const struct piece *piece = &load->piece;
    size_t size = load->backend->page_bytes(load->backend, &piece->heads);
    struct devmem *pages[MAX_PAGES] = { NULL };
    for (int i = first_page(load); i < howmany(load->context + load->rows, PAGE_POSITIONS); i++)
        pages[i] = devmem_at(load->copies, turn * load->stride + (i - first_page(load)) * size);
    float frequencies[HEAD_MAX_SIZE / 2] = { 1 };
    for (int i = 1; i < piece->rotary / 2; i++)
        frequencies[i] = 0.7f * frequencies[i - 1];
    struct attend_op op = { piece->heads,
                            load->x,
                            load->hidden,
                            load->results,
                            load->out,
                            &(struct span){ load->rows, load->context, pages },
                            1,
                            .frequencies = frequencies,
                            .rotary = piece->rotary,
                            .rotary_gain = 1,
                            .scale = 0.1f,
                            .window = piece->window,
                            .sinks = piece->sinks ? load->vector : NULL };
    load->backend->attend(load->backend, &op);
}

static void give_scan(struct workload *load, int turn)
{
    struct devmem *state = devmem_at(load->copies, turn * load->stride), *vector = load->vector;
    struct scan_op op = { load->piece.scan,
                          load->x,
                          load->out,
                          &(struct stretch){ load->rows, state, state },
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

/* Sampling is as most models' own settings have it, which is the slow way. */
static void give_lookups(struct workload *load, int turn)
{
    struct backend *backend = load->backend;
    const struct piece *piece = &load->piece;
    int32_t picks[BATCH_MAX_ROWS];
    struct draw draws[BATCH_MAX_ROWS];
    for (int i = 0; i < load->rows; i++) {
        picks[i] = piece->kind == EMBED ? (turn * load->rows + i) * 1009 % piece->matrices[0].rows : i;
        draws[i] = (struct draw){ .temperature = 0.7, .top_p = 0.95, .point = 0.5, .drawable = piece->width };
    }
    struct matrix table = piece->matrices[0];
    table.panels = load->copies;
    if (piece->kind == EMBED)
        backend->embed(backend, &(struct embed_op){ table, picks, load->rows, 1, load->out });
    else if (piece->kind == GATHER)
        backend->gather(backend, &(struct gather_op){ load->x, load->out, picks, load->rows, piece->width });
    else
        backend->sample(backend, &(struct sample_op){ load->x, load->rows, piece->width, draws, load->out });
}

void workload_give(struct workload *load, int turn)
{
    static void (*const givers[])(struct workload *, int) = {
        [EMBED] = give_lookups,    [GATHER] = give_lookups,   [SAMPLE] = give_lookups,
        [PROJECT] = give_products, [MLP] = give_products,     [ROUTE] = give_products,
        [EXPERTS] = give_products, [ATTEND] = give_attention, [SCAN] = give_scan,
    };
    givers[load->piece.kind](load, turn);
}

void workload_done(struct workload *load)
{
    for (int i = 0; i < load->allocation_count; i++)
        load->backend->release(load->backend, load->allocations[i].memory, load->allocations[i].size);
}
