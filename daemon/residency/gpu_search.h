/* gpu_search.h: finds a GPU that has appeared since the daemon started. It looks when a model is asked for and no other
 * is in memory, so no model has to change its device. For the loop thread. */
#pragma once

#include "residency/device.h"

#include <uv.h>

struct residency;

struct gpu_search {
    bool busy; /* no model may be charged to a budget meanwhile */

    /* These belong to the worker while `busy` is set. */
    uv_work_t work;
    struct opened_gpu result;
};

/* Starts looking, if there is no GPU and one may have come. No model may have been charged to a budget. */
void gpu_search_start(struct residency *residency);
