/* trial.cu: runs the trial that the command line names. */
#include "trial.h"

#include "tests/gpu/wrappers.h"

#include <map>
#include <numeric>
#include <stdio.h>
#include <stdlib.h>
#include <string>

static std::map<std::string, void (*)(bool)> &trials()
{
    static std::map<std::string, void (*)(bool)> all;
    return all;
}

Trial::Trial(const char *name, void (*run)(bool planted))
{
    trials()[name] = run;
}

[[noreturn]] static void conclude(const std::string &verdict)
{
    puts(verdict.c_str());
    fflush(stdout);
    _Exit(0);
}

void must(cudaError_t error)
{
    if (error)
        conclude(std::to_string(error));
}

void expect(bool truth)
{
    if (!truth)
        conclude("wrong");
}

cudaStream_t new_stream()
{
    cudaStream_t stream;
    must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

cudaEvent_t new_event()
{
    cudaEvent_t event;
    must(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    return event;
}

int *device_ints(size_t count)
{
    void *data;
    must(cudaMalloc(&data, count * sizeof(int)));
    expect((uintptr_t)data % 256 == 0);
    return (int *)data;
}

int *pinned_ints(size_t count)
{
    void *data;
    must(cudaMallocHost(&data, count * sizeof(int)));
    return (int *)data;
}

int *counting_ints(size_t count)
{
    std::vector<int> values(count);
    std::iota(values.begin(), values.end(), 0);
    int *data = device_ints(count);
    must(cudaMemcpy(data, values.data(), count * sizeof(int), cudaMemcpyHostToDevice));
    must(cudaStreamSynchronize(nullptr));
    return data;
}

void launch(const void *kernel, Shape shape, Job job)
{
    void *arguments[] = { &job };
    must(cudaLaunchKernel(kernel, shape.blocks, shape.threads, arguments, shape.shared, shape.stream));
}

std::vector<int> fetch(const int *data, size_t count)
{
    std::vector<int> values(count);
    must(cudaMemcpy(values.data(), data, count * sizeof(int), cudaMemcpyDeviceToHost));
    return values;
}

TRIAL(wrappers)
{
    expect(check_wrappers() == 0);
}

int main(int count, char **arguments)
{
    auto found = trials().find(count > 1 ? arguments[1] : "");
    if (found == trials().end()) {
        fputs("usage: trials NAME [planted]\n", stderr);
        return 2;
    }
    found->second(count > 2 && strcmp(arguments[2], "planted") == 0);
    puts("ok");
}
