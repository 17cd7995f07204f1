/* device.h: choosing a backend and a budget for this machine. */
#pragma once

#include "engine/ledger.h"

/* Zero, or "auto", leaves a choice to the machine. */
struct device_options {
    const char *device, *cpu_kernels;
    int threads;
    uint64_t ram_budget;
};

/* Fills in a zeroed ledger. Close its backend when done. */
MUST_USE int device_open(const struct device_options *options, struct ledger *ret, struct err *err);
