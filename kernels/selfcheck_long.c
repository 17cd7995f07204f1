/* Checks the paths that a GPU takes only for long work: pipelines that wrap around, split keys, and graphs. */
#include "kernels/selfcheck.h"

#include <math.h>
#include <stdlib.h>

enum {
    ROWS = 34,
    COLS = 4608,
    POSITIONS = 9 * PAGE_POSITIONS,
    LARGEST_HEAD = 192,
    PAGE = 128 << 10,
    PIECE = 640 << 10
};

/* The pieces of one allocation, and then the pages. */
enum { X, WORKSPACE, WEIGHTS, Q, K, OUT, PIECES };
enum { ALL_BYTES = PIECES * PIECE + POSITIONS / PAGE_POSITIONS * PAGE, RESULTS = 16 << 10 };

struct run {
    struct backend *backend;
    struct devmem *at[PIECES + 1];
    float *results; /* where the next results go */
};

static void keep_results(struct run *run, size_t count)
{
    run->backend->download(run->backend, run->results, run->at[OUT], count * sizeof(float));
    run->results += count;
}

/* In the third round, the launches are replayed as a graph. */
static void run_matmuls(struct run *run, struct encoding encoding)
{
    struct devmem **at = run->at;
    struct matmul_op op = {
        { at[X], 0, at[WORKSPACE] }, 1, { { encoding, PANEL, COLS, at[WEIGHTS] } }, { at[OUT] }, 1
    };
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 3; i++) {
            op.input.rows = i || round == 0 ? 1 + i : ROWS;
            op.add = i > 0;
            run->backend->matmul(run->backend, &op);
        }
        keep_results(run, (round ? ROWS : 1) * PANEL);
    }
}

/* The pages are filled with a window of one, which costs the reference little. */
static void run_attention(struct run *run, int head_dim)
{
    struct backend *backend = run->backend;
    struct devmem **at = run->at, *pages[POSITIONS / PAGE_POSITIONS];
    for (int i = 0; i < POSITIONS / PAGE_POSITIONS; i++)
        pages[i] = devmem_at(at[PIECES], (size_t)i * PAGE);
    const struct span spans[] = { { BATCH_MAX_ROWS, 0, pages },
                                  { POSITIONS - BATCH_MAX_ROWS - 10, BATCH_MAX_ROWS, pages },
                                  { 9, POSITIONS - 10, pages },
                                  { 1, POSITIONS - 1, pages } };
    struct attend_op op = {
        { 1, 1, head_dim, MIN(head_dim, 128) }, at[Q], at[K], at[X], at[OUT], .span_count = 1, .scale = 1
    };
    for (op.spans = spans; op.spans < spans + 4; op.spans++) {
        op.window = op.spans->rows > 9;
        backend->copy(backend, at[Q], devmem_at(at[X], 64), sizeof(float) * op.spans->rows * head_dim);
        backend->copy(backend, at[K], devmem_at(at[X], 4096), sizeof(float) * op.spans->rows * head_dim);
        backend->attend(backend, &op);
        if (!op.window)
            keep_results(run, (size_t)op.spans->rows * op.heads.v_head_dim);
    }
}

/* Inputs are eighths. The weights' bytes are small numbers in BF16 or MXFP4, so their sums are nearly exact. */
static void upload_data(const struct run *run, void *scratch, bool scaled)
{
    uint32_t seed = 1;
    for (size_t i = 0; i < PIECE / sizeof(float); i++)
        ((float *)scratch)[i] = (float)((int)((seed = seed * 1664525 + 1013904223) >> 24) % 9 - 4) / 8;
    run->backend->upload_weights(run->backend, run->at[X], scratch, PIECE);
    for (size_t i = 0; i < sizeof(uint16_t) * PANEL * COLS; i++) {
        uint8_t byte = (seed = seed * 1664525 + 1013904223) >> 24;
        ((uint8_t *)scratch)[i] = scaled ? 0x78 + byte % 8 : i % 2 ? 0x3e : byte & 0xf0;
    }
    run->backend->upload_weights(run->backend, run->at[WEIGHTS], scratch, sizeof(uint16_t) * PANEL * COLS);
}

static bool run_all(struct backend *backend, float *results, void *scratch)
{
    struct run run = { backend, { backend->allocate(backend, ALL_BYTES) }, results };
    if (!run.at[0])
        return false;
    for (int i = 1; i <= PIECES; i++)
        run.at[i] = devmem_at(run.at[0], (size_t)i * PIECE);
    upload_data(&run, scratch, false);
    run_matmuls(&run, (struct encoding){ ELEMENT_BF16 });
    upload_data(&run, scratch, true);
    run_matmuls(&run, (struct encoding){ ELEMENT_E2M1, ELEMENT_E8M0, 32 });
    for (int head_dim = 64; head_dim <= LARGEST_HEAD; head_dim += 64)
        run_attention(&run, head_dim);
    backend->release(backend, run.at[0], ALL_BYTES);
    return true;
}

enum selfcheck selfcheck_run_long(struct backend *backend, struct backend *reference)
{
    float *got = calloc(2 * RESULTS + PIECE / sizeof(float), sizeof(float));
    if (!got)
        return SELFCHECK_NO_MEMORY;
    float *wanted = got + RESULTS, *scratch = wanted + RESULTS;
    enum selfcheck result =
        run_all(backend, got, scratch) && run_all(reference, wanted, scratch) ? SELFCHECK_AGREES : SELFCHECK_NO_MEMORY;
    for (int i = 0; i < RESULTS && result == SELFCHECK_AGREES; i++)
        if (!(fabsf(got[i] - wanted[i]) <= 0.01f))
            result = SELFCHECK_DIFFERS;
    free(got);
    return result;
}
