#include "residency/device_probe.h"

#include "engine/memory/loader.h"
#include "kernels/cpu/cpu.h"
#include "kernels/selfcheck.h"

#include <math.h>
#include <uv.h>

/* The probe is an MXFP4 matrix of 71 MB, which few CPU caches hold. The better of two tries counts. */
enum { ROWS = 32768, COLS = 4096, TRIES = 2, LANDING_BYTES = 2 << 20 };

/* Multiply-adds are timed on the probe's first rows, which are as many as a large expert has. */
enum { EXPERT_ROWS = 2048, TOKENS = 32 };

int device_probe_selfcheck(struct backend *gpu, struct err *err)
{
    struct backend *reference = cpu_open("reference", 1);
    enum selfcheck result = reference ? selfcheck_run(gpu, reference) : SELFCHECK_NO_MEMORY;
    if (result == SELFCHECK_AGREES)
        result = selfcheck_run_long(gpu, reference);
    if (reference)
        reference->close(reference);
    if (gpu->fault(gpu))
        return err_set(err, ERR_UNSUPPORTED, "the %s failed in its self-check: %s", gpu->kernels, gpu->fault(gpu));
    if (result == SELFCHECK_NO_MEMORY)
        return err_set(err, ERR_OUT_OF_MEMORY, "the %s has no free memory; close a program that is using it",
                       gpu->kernels);
    if (result == SELFCHECK_DIFFERS)
        return err_set(err, ERR_UNSUPPORTED,
                       "the %s gave wrong results in its self-check; please report this, with the driver's version",
                       gpu->kernels);
    return 0;
}

static double rate_since(uint64_t began, size_t bytes)
{
    return 1e9 * (double)bytes / (double)MAX(uv_hrtime() - began, 1);
}

/* Returns `amount` for each second that the matmul takes. */
static double time_computing(struct backend *host, struct matrix matrix, int tokens, size_t amount)
{
    AUTO_FREE float *x = xcalloc((size_t)tokens * COLS, sizeof *x);
    AUTO_FREE float *y = xcalloc((size_t)tokens * matrix.rows, sizeof *y);
    struct devmem *workspace = devmem_at(matrix.panels, encoding_packed_bytes(matrix.encoding, ROWS, COLS));
    struct matmul_op op = { { (struct devmem *)x, tokens, workspace }, 1, { matrix }, { (struct devmem *)y }, 1 };
    uint64_t began = uv_hrtime();
    host->matmul(host, &op);
    return rate_since(began, amount);
}

/* Every piece is uploaded to the same small buffer. */
static double time_copying(struct loader *loader, struct devmem *landing, char *bytes, size_t size)
{
    struct load_batch load = { 0 };
    for (size_t at = 0; at < size; at += LANDING_BYTES)
        transfers_add_copy(&load.transfers, TO_DEVICE, landing, bytes + at, MIN(size - at, LANDING_BYTES));
    uint64_t began = uv_hrtime();
    loader_submit(loader, &load);
    loader_wait(loader, &load, -1);
    free(load.transfers.each);
    return rate_since(began, size);
}

struct miss_rates device_probe_miss_rates(struct backend *host, struct backend *gpu)
{
    struct matrix matrix = { { ELEMENT_E2M1, ELEMENT_E8M0, 32 }, ROWS, COLS };
    size_t size = encoding_packed_bytes(matrix.encoding, ROWS, COLS);
    struct devmem *landing = gpu->allocate(gpu, LANDING_BYTES);
    struct miss_rates rates = { 0 };
    struct loader *loader = NULL;
    struct err ignored;
    matrix.panels = host->allocate(host, size + TOKENS * workspace_bytes(COLS));
    if (landing && matrix.panels && loader_new(gpu, &loader, &ignored) == 0) {
        memset(matrix.panels, 127, size);
        struct matrix expert = matrix;
        expert.rows = EXPERT_ROWS;
        for (int i = 0; i < TRIES; i++) {
            rates.computed = fmax(rates.computed, time_computing(host, matrix, 1, size));
            rates.macs = fmax(rates.macs, time_computing(host, expert, TOKENS, (size_t)TOKENS * EXPERT_ROWS * COLS));
            rates.copied = fmax(rates.copied, time_copying(loader, landing, (char *)matrix.panels, size));
        }
    }
    loader_free(loader);
    if (matrix.panels)
        host->release(host, matrix.panels, size + TOKENS * workspace_bytes(COLS));
    if (landing)
        gpu->release(gpu, landing, LANDING_BYTES);
    return rates;
}

double device_probe_bandwidth(struct backend *gpu)
{
    enum { MAX_BYTES = 512 << 20 }; /* several times the largest L2 cache */
    size_t size = MIN(gpu->memory(gpu).free / 4, MAX_BYTES) / 4096 * 4096;
    struct devmem *memory = size ? gpu->allocate(gpu, 2 * size) : NULL;
    if (!memory)
        return 0;
    double rate = 0;
    for (int i = 0; i < TRIES; i++) {
        uint64_t began = uv_hrtime();
        gpu->copy(gpu, devmem_at(memory, size), memory, size);
        gpu->finish(gpu);
        rate = fmax(rate, rate_since(began, 2 * size));
    }
    gpu->release(gpu, memory, 2 * size);
    return rate;
}
