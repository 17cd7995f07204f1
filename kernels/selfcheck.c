#include "kernels/selfcheck.h"

#include <math.h>
#include <string.h>

/* 13 rows and then one: wide and thin tiles. A width of 40 leaves part of a panel and of a vector. */
enum { ROWS = 14, WIDTH = 40, VALUES = ROWS * WIDTH, SLOT = 32 << 10 };

/* The pieces of one allocation, SLOT bytes each. */
enum { X, NORMED, Q, K, V, ATTENDED, GAIN, PAGE, WEIGHTS, SLOTS = WEIGHTS + ENCODING_COUNT };

/* Eighths from -1/2 to 1/2, which every encoding holds exactly. */
static float next_value(uint32_t *seed)
{
    *seed = *seed * 1664525 + 1013904223;
    return (float)((int)(*seed >> 24) % 9 - 4) / 8;
}

static struct matrix make_matrix(struct backend *backend, enum encoding encoding, struct devmem *panels, uint32_t *seed)
{
    float wide[WIDTH * WIDTH], packed[(WIDTH + PANEL) * WIDTH];
    uint16_t narrow[WIDTH * WIDTH];
    for (int i = 0; i < WIDTH * WIDTH; i++) {
        uint32_t bits;
        wide[i] = next_value(seed);
        memcpy(&bits, &wide[i], sizeof bits);
        narrow[i] = encoding == ENCODING_F16 ? f16_from_float(wide[i]) : (uint16_t)(bits >> 16);
    }
    encoding_pack(encoding, encoding == ENCODING_F32 ? (void *)wide : narrow, WIDTH, WIDTH, packed);
    backend->upload(backend, panels, packed, encoding_packed_bytes(encoding, WIDTH, WIDTH));
    return (struct matrix){ encoding, WIDTH, WIDTH, panels };
}

static bool run_layer(struct backend *backend, float *x)
{
    struct devmem *memory = backend->allocate(backend, SLOTS * SLOT), *at[SLOTS];
    if (!memory)
        return false;
    for (int i = 0; i < SLOTS; i++)
        at[i] = devmem_at(memory, i * SLOT);

    uint32_t seed = 1;
    struct matrix w[ENCODING_COUNT];
    for (int i = 0; i < ENCODING_COUNT; i++)
        w[i] = make_matrix(backend, i, at[WEIGHTS + i], &seed);
    for (int i = 0; i < VALUES; i++)
        x[i] = next_value(&seed);
    backend->upload(backend, at[X], x, VALUES * sizeof *x);
    backend->upload(backend, at[GAIN], x, WIDTH * sizeof *x);

    static const float frequencies[] = { 1, 0.1f };
    for (int position = 0, rows = ROWS - 1; position < ROWS; position += rows, rows = 1) {
        struct devmem *rest = devmem_at(at[X], sizeof *x * position * WIDTH);
        struct input input = { rest, rows, { at[GAIN], 1e-6f }, at[NORMED] };
        struct span span = { rows, position, &at[PAGE] };
        backend->project(backend, &(struct project_op){ input, 3, { w[0], w[1], w[2] }, { at[Q], at[K], at[V] }, 1 });
        backend->attend(backend, &(struct attend_op){ { 1, 1, WIDTH, WIDTH },
                                                      at[Q],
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
        backend->mlp(backend, &(struct mlp_op){ input, { w[0], w[1], w[2] }, 1, at[Q], rest });
    }
    backend->download(backend, x, at[X], VALUES * sizeof *x);
    backend->release(backend, memory, SLOTS * SLOT);
    return true;
}

bool selfcheck_agrees(struct backend *backend, struct backend *reference)
{
    float got[VALUES], wanted[VALUES];
    if (!run_layer(backend, got) || !run_layer(reference, wanted))
        return false;
    for (int i = 0; i < VALUES; i++)
        if (!(fabsf(got[i] - wanted[i]) <= 0.01f)) /* values are near 1, and pages may be F16; NaN fails */
            return false;
    return true;
}
