#include "tests/gpu/timing.h"

#include "tests/gpu/bandwidth.h"
#include "tests/gpu/targets.h"
#include "tests/gpu/workload.h"

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/runtime/queue.h"

#include <math.h>
#include <stdio.h>

struct plan {
    int prompt_rows, context, most_turns;
    size_t cycle_bytes; /* several times the largest L2 cache */
    double seconds;     /* for each figure */
    bool shrunk;
};

static const struct plan FULL = { BATCH_MAX_ROWS, 2048, 512, 512 << 20, 0.05 };
static const struct plan QUICK = { 10, PAGE_POSITIONS, 2, 1 << 20, 0, true };

struct cost {
    double seconds, bytes, operations, launches;
};

/* The seconds that a round takes once its graph has been built. The next round is queued while one runs. */
static double time_rounds(struct backend *backend, double seconds, void (*enqueue_round)(void *), void *context)
{
    double each = 0;
    for (int stage = 0, rounds = 3; stage < 3; stage++) {
        backend->finish(backend);
        double began = seconds_now();
        for (int round = 0; round < rounds; round++) {
            enqueue_round(context);
            backend->submit(backend);
        }
        backend->finish(backend);
        each = (seconds_now() - began) / rounds;
        rounds = stage == 0 ? 1 : (int)fmin(1 + seconds / each, 1000);
    }
    return each;
}

struct reading {
    struct backend *backend;
    struct devmem *memory;
    size_t size;
};

static void enqueue_reading(void *context)
{
    const struct reading *reading = context;
    struct queue *queue = queue_begin(reading->backend, 0);
    struct read_arguments arguments = { reading->memory, queue_device(queue)->scratch };
    queue_launch(queue, (struct launch){ &read_kernel, reading->size / READ_BLOCK_BYTES }, &arguments,
                 sizeof arguments);
    queue_end(queue, 0);
}

/* In bytes a second, or 0 if there is no room to measure it. */
static double measure_bandwidth(struct backend *backend, const struct plan *plan)
{
    struct reading reading = { backend, .size = roundup(4 * plan->cycle_bytes, READ_BLOCK_BYTES) };
    if (!(reading.memory = backend->allocate(backend, reading.size)))
        return 0;
    double seconds = time_rounds(backend, 10 * plan->seconds, enqueue_reading, &reading);
    backend->release(backend, reading.memory, reading.size);
    return (double)reading.size / seconds;
}

static struct op_spec shrunk(struct op_spec spec)
{
    enum { WIDTH = 32 };
    for (int i = 0; i < 3; i++) {
        spec.matrices[i].rows = MIN(spec.matrices[i].rows, WIDTH);
        spec.matrices[i].cols = MIN(spec.matrices[i].cols, WIDTH);
    }
    spec.routing.active = MIN(spec.routing.active, 2);
    spec.experts = MIN(spec.experts, 4);
    spec.heads.n_heads = spec.heads.n_kv_heads = spec.scan.heads = spec.scan.groups = 1;
    spec.delta.key_heads = spec.delta.value_heads = 1;
    spec.conv.channels = MIN(spec.conv.channels, WIDTH);
    spec.top_k = MIN(spec.top_k, 4);
    spec.context = 0;
    spec.width = MIN(spec.width, WIDTH);
    return spec;
}

static void enqueue_turns(void *context)
{
    struct workload *load = context;
    for (int turn = 0; turn < load->turns; turn++)
        workload_enqueue(load, turn);
}

/* The seconds are NaN if the GPU has too little memory. */
static struct cost measure(struct backend *backend, const struct plan *plan, struct op_spec spec, int rows)
{
    struct workload *load = calloc(1, sizeof *load);
    if (!load)
        abort();
    load->backend = backend;
    load->spec = plan->shrunk ? shrunk(spec) : spec;
    load->rows = rows;
    load->context = load->spec.context ?: plan->context;
    load->most_turns = plan->most_turns;
    load->cycle_bytes = plan->cycle_bytes / (rows > 1 ? 16 : 1); /* prefill is not bound by reading weights */
    struct cost cost = { NAN, NAN, NAN, NAN };
    if (workload_prepare(load)) {
        backend->finish(backend);
        uint64_t before = cuda_counts(backend).launches;
        workload_enqueue(load, 0);
        backend->finish(backend);
        cost = (struct cost){ NAN, load->bytes, load->operations, (double)(cuda_counts(backend).launches - before) };
        cost.seconds = time_rounds(backend, plan->seconds, enqueue_turns, load) / load->turns;
    }
    workload_done(load);
    free(load);
    return cost;
}

static void add_cost(struct cost *total, struct cost cost, int repeats)
{
    total->seconds += repeats * cost.seconds;
    total->bytes += repeats * cost.bytes;
    total->operations += repeats * cost.operations;
    total->launches += repeats * cost.launches;
}

static void print_row(const char *name, int repeats, struct cost decode, struct cost prefill, double bandwidth)
{
    double rate = decode.bytes / decode.seconds;
    printf("  %-14s %5d | %8.0f %9.2f %9.1f %7.0f %5.0f%% | %10.1f %8.1f\n", name, repeats, decode.launches,
           decode.bytes / 1e6, decode.seconds * 1e6, rate / 1e9, 100 * rate / bandwidth, prefill.seconds * 1e6,
           prefill.operations / prefill.seconds / 1e12);
}

static bool has_faulted(struct backend *backend)
{
    const char *fault = backend->fault(backend);
    if (fault)
        printf("FAILED: %s\n", fault);
    return fault != NULL;
}

static void time_target(struct backend *backend, const struct plan *plan, const struct target *target, double bandwidth)
{
    struct cost token = { 0 }, prompt = { 0 };
    printf("\n%-16s %5s | %8s %9s %9s %7s %6s | %10s %8s\n", target->name, "times", "launches", "MB", "us", "GB/s",
           "share", "prefill us", "TFLOP/s");
    for (const struct op_spec *spec = target->specs; spec->name; spec++) {
        struct cost decode = measure(backend, plan, *spec, 1);
        struct cost prefill = spec_is_of_head(spec) ? decode : measure(backend, plan, *spec, plan->prompt_rows);
        print_row(spec->name, spec->repeats, decode, prefill, bandwidth);
        add_cost(&token, decode, spec->repeats);
        add_cost(&prompt, prefill, spec->repeats);
    }
    print_row("in all", 1, token, prompt, bandwidth);
    printf("  These alone would decode %.0f tokens/s, and prefill %.0f.\n", 1 / token.seconds,
           plan->prompt_rows / prompt.seconds);
}

bool print_timings(const struct rig *rig, bool quick)
{
    struct backend *backend = rig->backends[SUBJECT];
    const struct plan *plan = quick ? &QUICK : &FULL;
    double bandwidth = measure_bandwidth(backend, plan);
    if (quick)
        puts("This is a quick run, on tiny shapes: its times mean nothing.");
    struct cost launch = measure(backend, plan, (struct op_spec){ "launch", GATHER, .width = 1 }, 1);
    printf(
        "%s reads %.0f GB/s, and a launch in a graph takes %.2f us.\n"
        "Decode is 1 row and prefill %d, after %d positions unless a name says otherwise. A nan is for want of room.\n",
        backend->kernels, bandwidth / 1e9, launch.seconds * 1e6, plan->prompt_rows, plan->context);
    for (int i = 0; i < TARGET_COUNT && !backend->fault(backend); i++)
        if (rig_wants(rig, targets[i].name))
            time_target(backend, plan, &targets[i], bandwidth);
    return !has_faulted(backend);
}
