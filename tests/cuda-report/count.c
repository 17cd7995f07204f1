/* Runs a model's engine on the CUDA backend of a dry emulator, and prints what that took as JSON, for report.py. */
#include "tests/cuda-report/gemv.h"
#include "tests/cuda-report/meter.h"
#include "tests/cuda-report/stand_ins.h"

#include "engine/internal.h"
#include "engine/long_pass.h"
#include "kernels/cuda/cuda.h"
#include "residency/placement.h"
#include "residency/policy.h"

#include <stdio.h>

static const char USAGE[] = "usage: count MODEL BUDGET   count a model's work, with that many bytes of VRAM\n"
                            "       count --kernels      describe the launch that decodes each encoding\n";

enum { TURN_TOKENS = 32, CONTEXT_TOKENS = 2048, WARM_TOKENS = 8, REPLY_TOKENS = 16 };

/* A desktop with dual-channel DDR5 and PCIe 4.0. */
static const struct miss_rates DESKTOP = { .computed = 55e9, .copied = 20e9, .macs = 0.8e12 };

static const int32_t TOKENS[LONG_PASS_ROWS];

static struct err err;

static void must(int status)
{
    if (status >= 0)
        return;
    fprintf(stderr, "count: %s\n", err.msg);
    exit(EXIT_FAILURE);
}

/* RAM has a copy of every weight. No copy is ever read, so each is one byte. */
static void fill_host_cache(struct offloaded_model *offloaded, const struct model *model)
{
    for (size_t place = 1; place < weights_offload_slots(model); place++)
        host_copy_release(offloaded_model_reserve(offloaded, place, 1, false), true);
}

/* Splits and loads the model as the daemon does when it has no other. */
static void load(struct resident *resident)
{
    struct memory_budget *vram = resident->residency->budget;
    const struct model *model = resident->info->model;
    placement_bind(resident);
    resident->runner.states = state_pool_new(model, &resident->context);
    resident->demand.tokens_wanted = LONG_PASS_ROWS;
    placement_split(resident, 0);
    struct layer_range range = resident_layer_range(resident);
    struct mem_range bytes = engine_bytes(range);
    uint64_t context = sequence_min_bytes(range, vram->backend, LONG_PASS_ROWS);
    struct evict_plan plan =
        policy_plan(vram->limit, vram->limit, (struct mem_range){ bytes.min + context, bytes.max + context }, NULL, 0);
    struct placement placement = placement_for_load(resident, plan.granted - context);
    fill_host_cache(resident->offloaded, model);
    must(engine_load(model, &placement, NULL, &resident->runner.engine, &err));
}

/* Runs a pass that has begun, and adds each block's launches to `launches`, unless that is NULL. */
static void run(struct pass *pass, double *launches)
{
    for (enum pass_status status = PASS_GOING; status != PASS_FINISHED;) {
        int block = pass->block;
        struct reading before = meter_read();
        must((status = pass_advance(pass, &err)) == PASS_FAILED ? -1 : 0);
        if (launches && block < pass->engine->model->block_count)
            launches[block] += meter_since(before).launches;
    }
}

static void sample(struct pass *pass, int32_t row)
{
    struct sample_params params = { 1, 0.95, 0, 0.5, 40, pass->engine->model->vocab_size };
    int32_t token;
    pass_predict(pass, &row, 1);
    pass_sample(pass, 0, &params, 1, &token);
}

/* Adds tokens to the sequence, in long passes where the executor would use them, and samples the next. */
static void extend(struct pass *ordinary, struct sequence *sequence, int count, double *launches)
{
    struct engine *engine = ordinary->engine;
    while (count) {
        struct batch_entry entry = { sequence, TOKENS, count };
        struct pass *pass = long_pass_suits(engine, count) ? long_pass_begin(engine, &entry) : NULL;
        if (!pass) {
            entry.count = MIN(count, BATCH_MAX_ROWS);
            must(sequence_reserve(sequence, entry.count, &err));
            pass_begin(pass = ordinary, &entry, 1);
        }
        run(pass, launches);
        if (!(count -= entry.count))
            sample(pass, entry.count - 1);
        if (pass != ordinary)
            long_pass_end(pass);
    }
}

static void print_reading(const char *name, struct reading reading, double share)
{
    printf("\"%s\": {\"launches\": %g, \"waits\": %g, \"link_bytes\": %g, \"gpu_bytes\": %g, \"cpu_bytes\": %g}, ",
           name, reading.launches / share, reading.waits / share, reading.link_bytes / share, reading.gpu_bytes / share,
           reading.cpu_bytes / share);
}

static struct reading count_prompt(struct resident *resident, struct pass *pass, int tokens)
{
    struct sequence *sequence = sequence_new(resident->runner.states);
    struct reading before = meter_read();
    extend(pass, sequence, tokens, NULL);
    struct reading reading = meter_since(before);
    sequence_free(sequence);
    return reading;
}

/* Also prints each block's mixer, and its launches for a token. */
static void count_reply(struct resident *resident, struct pass *pass)
{
    const struct model *model = resident->info->model;
    AUTO_FREE double *launches = xcalloc(model->block_count, sizeof *launches);
    struct sequence *sequence = sequence_new(resident->runner.states);
    extend(pass, sequence, CONTEXT_TOKENS, NULL);
    for (int i = 0; i < WARM_TOKENS; i++)
        extend(pass, sequence, 1, NULL);
    struct reading before = meter_read();
    for (int i = 0; i < REPLY_TOKENS; i++)
        extend(pass, sequence, 1, launches);
    print_reading("token", meter_since(before), REPLY_TOKENS);
    sequence_free(sequence);

    static const char *const names[MIXER_COUNT] = { [MIXER_MOE] = "moe", [MIXER_DELTA_NET] = "delta" };
    printf("\"blocks\": [");
    for (int i = 0; i < model->block_count; i++)
        printf("%s[\"%s\", %g]", i ? ", " : "", names[model->blocks[i].mixer] ?: "other", launches[i] / REPLY_TOKENS);
    printf("], ");
}

static void count_model(struct backend *gpu, struct backend *cpu, const char *path, uint64_t budget)
{
    struct residency residency = { 0 };
    struct resident resident = { .residency = &residency };
    residency.devices.vram = (struct memory_budget){ gpu, budget };
    residency.devices.ram = (struct memory_budget){ cpu, UINT64_C(1) << 40 };
    residency.budget = &residency.devices.vram;
    residency.gpu.host_cache = host_cache_new(&residency.devices.ram);
    residency.gpu.miss_rates = DESKTOP;
    AUTO(fileset) *files = fileset_of_path(path);
    must(model_info_open(files, MODEL_INFO_WHOLE, &resident.info, &err));
    load(&resident);

    struct engine *engine = resident.runner.engine;
    struct expert_status experts = engine_experts(engine);
    struct pass *pass;
    must(pass_new(engine, BATCH_MAX_ROWS, &pass, &err));
    count_prompt(&resident, pass, BATCH_MAX_ROWS); /* fills the experts' slots */
    printf("{");
    print_reading("turn", count_prompt(&resident, pass, TURN_TOKENS), 1);
    print_reading("prompt", count_prompt(&resident, pass, LONG_PASS_ROWS), 1);
    count_reply(&resident, pass);
    must(engine_check(engine, &err));
    printf("\"cpu_blocks\": %d, \"cached\": %g}\n", layer_range_first_block(engine->range),
           (double)experts.room / (double)MAX(experts.bytes.max, 1));
}

int main(int argc, char **argv)
{
    bool kernels = argc == 2 && strcmp(argv[1], "--kernels") == 0;
    if (!kernels && argc != 3) {
        fputs(USAGE, stderr);
        return 2;
    }
    setenv("CUDA_EMU_DRY", "1", 1);
    setenv("CUDA_EMU_MEMORY", "256G", 1);
    setenv("CUDA_EMU_PROCESSORS", "128", 0);
    struct backend_error error;
    struct backend *gpu = cuda_open(&error), *cpu = stand_in_cpu();
    if (!gpu || !gpu->start(gpu, &error))
        must(err_set(&err, ERR_INTERRUPTED, "%s", error.text));
    stand_in_router(gpu);
    stand_in_router(cpu);
    meter_attach(gpu, cpu);
    if (kernels)
        gemv_describe_all(gpu);
    else
        count_model(gpu, cpu, argv[1], strtoull(argv[2], NULL, 10));
    return EXIT_SUCCESS;
}
