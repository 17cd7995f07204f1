/* Holds each operation of the CUDA backend against the CPU's reference kernels. */
#include "tests/gpu/checks.h"

#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static const char USAGE[] = "usage: check [OPTION]... [CASE]...\n"
                            "A CASE is a name, its first parts or a pattern: project, attend/mimo, '*nan*'.\n"
                            "  --list       print the names of the cases\n"
                            "  --shard I/N  run every Nth case, from number I, which is below N\n"
                            "  --cpu TIER   check a tier of the CPU's kernels in place of the card\n";

struct options {
    const char *tier;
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
    static const struct option known[] = { { "list", no_argument, NULL, 'l' },
                                           { "shard", required_argument, NULL, 's' },
                                           { "cpu", required_argument, NULL, 'c' },
                                           { NULL } };
    for (int letter; (letter = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (letter == 'l')
            rig->listing = true;
        else if (letter == 'c')
            options->tier = optarg;
        else if (letter != 's' || !parse_shard(optarg, rig))
            return false;
    }
    rig->patterns = argv + optind;
    return true;
}

static struct backend *open_subject(const char *tier)
{
    struct cuda_excuse excuse = { .text = "this processor has no such tier" };
    struct backend *backend = tier ? cpu_open(tier, cpu_core_count()) : cuda_open(&excuse);
    if (backend && (tier || cuda_start(backend, &excuse)))
        return backend;
    fprintf(stderr, "check: %s\n", excuse.text);
    exit(EXIT_FAILURE);
}

static void small_cases(struct rig *rig)
{
    small_dense_cases(rig);
    small_route_cases(rig);
    small_experts_cases(rig);
    small_attend_cases(rig);
    small_scan_cases(rig);
    small_sample_cases(rig);
}

int main(int argc, char **argv)
{
    static struct rig rig = { .shards = 1 };
    struct options options = { 0 };
    if (!parse(argc, argv, &options, &rig)) {
        fputs(USAGE, stderr);
        return 2;
    }
    struct backend *subject = rig.backends[SUBJECT] = open_subject(options.tier);
    struct backend *reference = rig.backends[REFERENCE] = cpu_open("reference", cpu_core_count());
    if (!reference)
        abort();

    small_cases(&rig);

    if (rig_has_card(&rig))
        cuda_stop(subject);
    subject->close(subject);
    reference->close(reference);
    if (!rig.listing)
        printf("%d passed, %d failed\n", rig.passed, rig.failed);
    return rig.failed || !rig.matched;
}
