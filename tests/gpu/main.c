/* Compares each operation of the CUDA backend with the CPU's reference kernels. */
#include "tests/gpu/checks.h"
#include "tests/gpu/timing.h"
#include "tests/gpu/wrappers.h"

#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static const char USAGE[] = "usage: check [OPTION]... [CASE]...\n"
                            "A CASE is a name, its first parts or a pattern: matmul, attend/mimo, '*nan*'.\n"
                            "  --wide       run the cases at the targets' widths, in place of the small ones\n"
                            "  --time       time each operation of the targets; a CASE is then a target\n"
                            "  --quick      cut --wide and --time down to what the emulator can do\n"
                            "  --list       print the names of the cases\n"
                            "  --shard I/N  run every Nth case, from number I, which is below N\n"
                            "  --seed N     use other data, and other shapes where a case leaves them open\n"
                            "  --cpu ISA    check the CPU's kernels for that instruction set in place of the GPU\n";

enum task { SMALL, WIDE, TIME };

struct options {
    enum task task;
    bool quick;
    const char *isa;
};

static bool parse_shard(const char *text, struct rig *rig)
{
    char *end;
    rig->shard = (int)strtol(text, &end, 10);
    rig->shards = *end == '/' ? (int)strtol(end + 1, &end, 10) : 0;
    return !*end && rig->shard >= 0 && rig->shard < rig->shards;
}

static bool parse(int argc, char **argv, struct options *options, struct rig *rig)
{
    static const struct option known[] = {
        { "wide", no_argument, NULL, WIDE },       { "time", no_argument, NULL, TIME },
        { "quick", no_argument, NULL, 'q' },       { "list", no_argument, NULL, 'l' },
        { "shard", required_argument, NULL, 's' }, { "cpu", required_argument, NULL, 'c' },
        { "seed", required_argument, NULL, 'd' },  { NULL },
    };
    for (int letter; (letter = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (letter <= TIME)
            options->task = letter;
        else if (letter == 'q')
            options->quick = true;
        else if (letter == 'l')
            rig->listing = true;
        else if (letter == 'd')
            rig->seed = strtoull(optarg, NULL, 10);
        else if (letter == 'c')
            options->isa = optarg;
        else if (letter != 's' || !parse_shard(optarg, rig))
            return false;
    }
    rig->patterns = argv + optind;
    return options->task <= WIDE || !options->isa;
}

static struct backend *open_subject(const char *isa)
{
    struct backend_error error = { .text = "this processor has no such instruction set" };
    struct backend *backend = isa ? cpu_open(isa, cpu_core_count()) : cuda_open(&error);
    if (backend && (isa || backend->start(backend, &error)))
        return backend;
    fprintf(stderr, "check: %s\n", error.text);
    exit(EXIT_FAILURE);
}

static void small_cases(struct rig *rig)
{
    if (rig_has_gpu(rig) && case_begin(rig, "wrappers")) {
        putchar('\n');
        int failures = check_wrappers();
        if (failures)
            case_fail(rig, "%d of the wrappers differ from the host's versions", failures);
        case_end(rig);
    }
    small_dense_cases(rig);
    small_elementwise_cases(rig);
    small_route_cases(rig);
    small_experts_cases(rig);
    small_attend_cases(rig);
    small_select_cases(rig);
    small_conv_cases(rig);
    small_scan_cases(rig);
    small_delta_cases(rig);
    small_sample_cases(rig);
    small_tower_cases(rig);
    queue_cases(rig);
}

static bool run_cases(struct rig *rig, const struct options *options)
{
    struct backend *reference = rig->backends[REFERENCE] = cpu_open("reference", cpu_core_count());
    if (!reference)
        rig_abort(rig, "the reference's threads cannot be started");
    if (options->task == WIDE)
        wide_cases(rig, options->quick);
    else
        small_cases(rig);
    reference->close(reference);
    if (!rig->matched)
        fputs("check: no case has such a name; try --list\n", stderr);
    else if (!rig->listing)
        printf("%d passed, %d failed\n", rig->passed, rig->failed);
    return rig->matched && !rig->failed;
}

int main(int argc, char **argv)
{
    static struct rig rig = { .shards = 1 };
    struct options options = { SMALL };
    if (!parse(argc, argv, &options, &rig)) {
        fputs(USAGE, stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    struct backend *subject = rig.backends[SUBJECT] = open_subject(options.isa);
    bool good = options.task == TIME ? print_timings(&rig, options.quick) : run_cases(&rig, &options);
    subject->close(subject);
    return good ? EXIT_SUCCESS : EXIT_FAILURE;
}
