/* twins.cu: runs arithmetic.h as filters from stdin to stdout, so that a test can check it. Records are raw words. */
#include "trial.h"

#include <stdio.h>

template <typename Record> static bool next(Record &record)
{
    return fread(&record, sizeof record, 1, stdin) == 1;
}

template <typename Record> static void give(const Record &record)
{
    fwrite(&record, sizeof record, 1, stdout);
}

template <float WIDEN(uint16_t)> static void multiply(bool /* planted */)
{
    for (host_ptx::Fragments warp; next(warp); give(warp.c))
        host_ptx::mma<WIDEN>(warp);
}

template <bool TRANSPOSED> static void load(bool /* planted */)
{
    uint16_t halves[WARP][8];
    const uint16_t *rows[WARP];
    for (int lane = 0; lane < WARP; lane++)
        rows[lane] = halves[lane];
    for (uint32_t out[WARP][4]; next(halves); give(out))
        host_ptx::load_matrices(out, rows, TRANSPOSED);
}

template <uint32_t PACK(float, float)> static void pack(bool /* planted */)
{
    for (float pair[2]; next(pair);)
        give(PACK(pair[0], pair[1]));
}

static Trial filters[] = {
    { "mma_bf16", multiply<host_ptx::widen_bf16> },
    { "mma_f16", multiply<host_ptx::widen_f16> },
    { "load_matrices", load<false> },
    { "load_matrices_transposed", load<true> },
    { "pack_bf16", pack<host_ptx::pack_bf16> },
    { "pack_f16", pack<host_ptx::pack_f16> },
};

TRIAL(widen_f16)
{
    for (uint16_t bits; next(bits);)
        give(host_ptx::widen_f16(bits));
}

TRIAL(fma_bf16)
{
    for (uint32_t pairs[3]; next(pairs);)
        give(host_ptx::fma_bf16(pairs[0], pairs[1], pairs[2]));
}
