#include "sched/device.h"

#include "base/headroom.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/str.h"
#include "kernels/cpu/cpu.h"
#include "kernels/selfcheck.h"

static bool computes_properly(const char *tier)
{
    struct backend *tested = cpu_open(tier, 1), *reference = cpu_open("reference", 1);
    bool agrees = tested && reference && selfcheck_agrees(tested, reference);
    if (tested)
        tested->close(tested);
    if (reference)
        reference->close(reference);
    return agrees;
}

static const char *choose_tier(const char *wanted, struct err *err)
{
    AUTO_BUF struct buf usable = { 0 };
    const char *tier;
    for (int i = 0; (tier = cpu_tier_name(i)); i++) {
        buf_format(&usable, ", %s", tier);
        if (strcmp(wanted, "auto") != 0 && strcmp(wanted, tier) != 0)
            continue;
        if (computes_properly(tier))
            return tier;
        log_warning("the %s kernels failed their self-check on this machine, and will not be used", tier);
    }
    err_write(err, ERR_UNSUPPORTED, "--cpu-kernels %s cannot be used here; this processor has auto%s", wanted,
              usable.at);
    return NULL;
}

int device_open(const struct device_options *options, struct ledger *ret, struct err *err)
{
    if (strcmp(options->device, "cuda") == 0)
        return err_set(err, ERR_UNSUPPORTED, "this moed has no CUDA backend; use --device cpu");
    const char *tier = choose_tier(options->cpu_kernels, err);
    if (!tier)
        return -1;
    int threads = options->threads ? options->threads : cpu_core_count();
    ret->backend = cpu_open(tier, threads);
    if (!ret->backend)
        return err_set(err, ERR_OUT_OF_MEMORY, "cannot start %d threads; lower --threads", threads);
    ret->budget = options->ram_budget ? options->ram_budget : headroom_bytes("") / 10 * 9;
    return 0;
}
