#include "kernels/cuda/matmul/dispatch.h"

/* GEMV reads the weights again for each tile, so it is faster only for a few tiles. Its input may use the shared memory
 * that the largest stages leave. */
enum {
    MAX_GEMV_TOKENS = 4 * GEMV_TOKENS,
    MAX_GEMV_CHUNK_BYTES = 1536,
    GEMV_INPUT_BYTES = MAX_SHARED_BYTES - GEMV_STAGES_AT - GEMV_WARPS * GEMV_STAGES(4) * MAX_GEMV_CHUNK_BYTES,
};

/* GEMV's minimum. An SM holds three blocks at once, and each stages the input for itself, so more are no faster. */
enum { BLOCKS_PER_SM = 2 };

/* What GEMV reads into L2 while the launches before it run. */
enum { PREFETCH_BYTES = 16 << 20 };

/* GEMM's tiles shrink to this if a matrix, such as a router, has too few rows to give each SM a block. */
enum { MIN_GEMM_TOKENS = 16 };

static int staged_bytes(int cols)
{
    return howmany(cols, STEP) * STAGED_STEP_BYTES;
}

/* Whole chunks and one more step, so that neighbouring tokens are in different banks of shared memory. */
static int gemv_row_bytes(int cols)
{
    return (roundup(howmany(cols, STEP), GEMV_STEPS(4)) + 1) * STAGED_STEP_BYTES;
}

_Static_assert((MAX_PERMUTED_EXPERT_COLS / STEP + 1) * STAGED_STEP_BYTES <= GEMV_INPUT_BYTES, "GEMV needs one token");

struct tiling matmul_tiling(int tokens, int together, int cols, bool gemv_only)
{
    int fitting = MIN(GEMV_INPUT_BYTES / gemv_row_bytes(cols), GEMV_TOKENS);
    bool gemm = !gemv_only && together * GEMV_TOKENS > fitting * MAX_GEMV_TOKENS;
    int tile = gemm ? GEMM_TOKENS : MIN(fitting, together);
    return (struct tiling){ gemm, tokens, tile, howmany(tokens, tile), .heads = 1 };
}

static int format_of(struct encoding encoding)
{
    static const struct encoding fixed[] = { EACH_FIXED_FORMAT(FORMAT_ENCODING) };
    for (int format = LAST_ELEMENT_FORMAT + 1; format < FORMAT_COUNT; format++)
        if (encoding_equal(encoding, fixed[format - LAST_ELEMENT_FORMAT - 1]))
            return format;
    return (int)encoding.values;
}

/* An address of a matrix as the kernels take it, with 0 for none. */
static uintptr_t address_of(const struct tiling *tiling, struct devmem *memory)
{
    return memory ? (uintptr_t)memory - (tiling->table ? (uintptr_t)MATMUL_ORIGIN : 0) : 0;
}

/* Whether one staging of the input serves both matrices. */
static bool share_input(const struct matrix *a, const struct matrix *b)
{
    return !a->encoding.permuted && !b->encoding.permuted;
}

/* Returns the arguments for this matrix's input. For GEMM, it also launches the staging of that input. */
static struct matmul_arguments begin(struct queue *queue, const struct tiling *tiling, const struct input *input,
                                     const struct matrix *matrix)
{
    int cols = matrix->cols;
    uintptr_t addresses = (uintptr_t)input->x | (uintptr_t)input->norm.gain | cols * sizeof(float);
    struct matmul_arguments p = {
        .rows = { (const float *)input->x, (const float *)input->norm.gain, input->norm.epsilon,
                  addresses % 16 == 0 && !matrix->encoding.permuted },
        .order = address_of(tiling, matrix_order(matrix)),
        .table = tiling->table,
        .choices = tiling->choices,
        .tiles = tiling->tiles,
        .picks = tiling->picks,
        .tokens = tiling->tokens,
        .tile_tokens = tiling->tile_tokens,
        .rows_per_token = howmany(1U << 31, (unsigned)(tiling->tokens * tiling->heads / input->rows)),
        .row_bytes = tiling->gemm ? staged_bytes(cols) : gemv_row_bytes(cols),
        .scale = 1,
    };
    if (tiling->gemm) {
        struct stage_arguments stage = { p.rows,
                                         (const int32_t *)matrix_order(matrix),
                                         (uint8_t *)input->workspace,
                                         input->norm.gain ? queue_device(queue)->scratch : NULL,
                                         cols,
                                         p.row_bytes };
        QUEUE_LAUNCH(queue, stage, &stage_kernel, input->rows, .shared = GEMM_WARPS * sizeof(float));
        p.staged = stage.staged;
        p.factors = stage.factors;
    }
    return p;
}

static struct part part_of(const struct tiling *tiling, const struct matrix *matrix, struct devmem *y)
{
    return (struct part){ address_of(tiling, matrix->panels), address_of(tiling, matrix->bias), (float *)y,
                          matrix->rows };
}

/* Sets each part's first block, and returns the number of blocks. */
static int number_blocks(struct matmul_arguments *p)
{
    int rows = (PANEL << p->panel_shift) / (p->gating == GATING_PAIRED ? 2 : 1), blocks = 0;
    for (int i = 0; i < p->part_count; i++) {
        p->parts[i].first_block = blocks;
        blocks += howmany(p->parts[i].rows, rows);
    }
    return blocks;
}

/* Splits each panel among more warps, as long as more blocks are wanted and each warp still gets a chunk. */
static int number_gemv_blocks(struct matmul_arguments *p, int wanted, int chunks)
{
    int blocks, least = p->gating == GATING_PAIRED;
    p->panel_shift = GEMV_WARP_SHIFT;
    while ((blocks = number_blocks(p)) < wanted && p->panel_shift > least && 2 * GEMV_WARPS >> p->panel_shift <= chunks)
        p->panel_shift--;
    return blocks;
}

static void launch(struct queue *queue, const struct tiling *tiling, struct matmul_arguments p,
                   const struct matrix *like)
{
    p.layout = layout_of(like->encoding, like->cols);
    int bits = element_bits(like->encoding.values), steps = tiling->gemm ? GEMM_STEPS(bits) : GEMV_STEPS(bits);
    p.chunk_bytes = (int)panel_column_at(like->encoding, steps * STEP) - p.layout.head_bytes;
    struct launch launch = { &(tiling->gemm ? gemm_kernels : gemv_kernels)[format_of(like->encoding)],
                             tiling->tile_count, .z = tiling->heads };
    if (tiling->gemm) {
        p.panel_shift = GEMM_PANEL_SHIFT;
        launch.y = number_blocks(&p);
        while (!p.table && p.tile_tokens > MIN_GEMM_TOKENS &&
               (int)(launch.x * launch.y * launch.z) < queue_device(queue)->sm_count) {
            p.tile_tokens /= 2;
            launch.x = howmany(p.tokens, p.tile_tokens);
        }
        int stage_bytes = steps * GEMM_TOKENS * STAGED_STEP_BYTES + GEMM_PANELS * p.chunk_bytes;
        launch.shared = GEMM_STAGES_AT + MAX(GEMM_STAGES(bits) * stage_bytes, GEMM_SUM_BYTES);
    } else {
        int wanted = howmany(BLOCKS_PER_SM * queue_device(queue)->sm_count, tiling->tile_count * tiling->heads);
        launch.y = number_gemv_blocks(&p, wanted, howmany(like->cols, steps * STEP));
        launch.shared = GEMV_STAGES_AT + GEMV_WARPS * GEMV_STAGES(bits) * p.chunk_bytes + p.tile_tokens * p.row_bytes;
        launch.shared = MAX(launch.shared, p.ending.route.scores ? ROUTE_WORDS * 4U : 0);
        size_t panels = ((size_t)launch.y << p.panel_shift) * (p.table ? launch.x : 1) * launch.z;
        size_t unit = 16 * GEMV_WARPS;
        p.prefetch_bytes = (int)(MIN(PREFETCH_BYTES / panels, (size_t)p.layout.bytes) / unit * unit);
    }
    queue_launch(queue, launch, &p, sizeof p);
}

static uint64_t work_of(const struct tiling *tiling, const struct matrix *matrix)
{
    return (uint64_t)tiling->tokens * tiling->heads * matrix->rows * matrix->cols;
}

/* Consecutive matrices of the same encoding share a launch, if they share their input. */
uint64_t matmul_each(struct queue *queue, const struct tiling *tiling, const struct matmul_op *op)
{
    struct matmul_arguments p = { 0 };
    uint64_t work = 0;
    for (const struct matrix *matrix = op->matrices, *end = matrix + op->count; matrix < end; matrix++) {
        if (matrix == op->matrices || !share_input(matrix - 1, matrix))
            p = begin(queue, tiling, &op->input, matrix);
        p.scale = op->scale;
        p.add = op->add;
        p.activation = op->activation;
        p.parts[p.part_count++] = part_of(tiling, matrix, op->outs[matrix - op->matrices]);
        work += work_of(tiling, matrix);
        if (matrix + 1 < end && share_input(matrix, matrix + 1) &&
            encoding_equal(matrix[0].encoding, matrix[1].encoding))
            continue;
        if (tiling->ending && matrix + 1 == end)
            p.ending = *tiling->ending;
        launch(queue, tiling, p, matrix);
        p.part_count = 0;
    }
    return work;
}

uint64_t matmul_heads(struct queue *queue, const struct head_matmul_op *op)
{
    const struct matrix *first = &op->matrix;
    int tokens = op->input.rows / op->heads;
    struct tiling tiling = matmul_tiling(tokens, tokens, first->cols, first->encoding.permuted);
    tiling.heads = op->heads;
    struct matmul_arguments p = begin(queue, &tiling, &op->input, first);
    p.head_bytes = encoding_packed_bytes(first->encoding, first->rows, first->cols);
    p.y_stride = op->out.stride;
    p.parts[p.part_count++] = part_of(&tiling, first, op->out.at);
    launch(queue, &tiling, p, first);
    return work_of(&tiling, first);
}

uint64_t matmul_mlp(struct queue *queue, const struct tiling *tiling, const struct mlp_op *op, bool add)
{
    const struct matrix *up = &op->mlp.up, *gate = &op->mlp.gate, *last = up;
    struct matmul_arguments p = begin(queue, tiling, &op->input, up);
    p.choices_pending = tiling->table != NULL;
    p.parts[p.part_count++] = part_of(tiling, up, op->hidden);
    if (gate->rows && share_input(up, gate) && encoding_equal(gate->encoding, up->encoding)) {
        p.parts[1] = part_of(tiling, gate, NULL);
        p.gating = GATING_PAIRED;
    } else if (gate->rows) {
        launch(queue, tiling, p, up);
        if (!share_input(up, gate))
            p = begin(queue, tiling, &op->input, gate);
        p.parts[0] = part_of(tiling, last = gate, op->hidden);
        p.part_count = 1;
        p.gating = GATING_LATE;
    }
    p.activation = op->mlp.activation;
    launch(queue, tiling, p, last);

    struct input hidden = { op->hidden, tiling->tokens, op->input.workspace };
    struct matmul_op down = { hidden, 1, { op->mlp.down }, { op->out }, op->scale, .add = add };
    return work_of(tiling, up) + work_of(tiling, gate) + matmul_each(queue, tiling, &down);
}
