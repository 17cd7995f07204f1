/* trial.h: small CUDA programs that test the emulator. `trials NAME` is sound, and `trials NAME planted` has one fault.
 *
 * A trial ends by printing "ok", "wrong" for a wrong result, or the number of the first error that a call gave. */
#pragma once

#include "kernels/cuda/runtime/warp.cuh"

#include <cuda_runtime_api.h>
#include <vector>

struct Trial {
    Trial(const char *name, void (*run)(bool planted));
};

#define TRIAL(name)                               \
    static void try_##name(bool planted);         \
    static Trial trial_##name(#name, try_##name); \
    static void try_##name([[maybe_unused]] bool planted)

void must(cudaError_t error);
void expect(bool truth);

/* What every kernel here takes. */
struct Job {
    int *data;
    bool planted;
};

cudaStream_t new_stream();
cudaEvent_t new_event();
int *device_ints(size_t count);
int *pinned_ints(size_t count);
int *counting_ints(size_t count); /* on the device: 0, 1, 2 and so on */

struct Shape {
    unsigned blocks = 1, threads = WARP;
    size_t shared = 0;
    cudaStream_t stream = nullptr;
};

void launch(const void *kernel, Shape shape, Job job);
std::vector<int> fetch(const int *data, size_t count); /* after the work of the default stream */
