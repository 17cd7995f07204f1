#pragma once

#include "sched/sched.h"

static inline struct device_status first_device(struct sched *sched)
{
    struct device_status devices[MAX_DEVICES];
    sched_devices(sched, devices);
    return devices[0];
}
