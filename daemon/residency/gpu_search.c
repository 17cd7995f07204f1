#include "residency/gpu_search.h"

#include "base/log.h"
#include "residency/placement.h"

static void look(uv_work_t *work)
{
    struct gpu_search *search = CONTAINER_OF(work, struct gpu_search, work);
    search->result = device_open_gpu();
}

static void adopt(struct residency *residency)
{
    const struct device_options *options = &residency->options;
    gpu_init(&residency->gpu, options, &residency->devices, residency->loop, residency->changed);
    residency->budget = &residency->devices.vram;
    struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        if (resident->state != RESIDENT_FREEING)
            placement_bind(resident);
    log_info("a GPU has appeared, so models will go to the %s", residency->budget->backend->kernels);
    if (options->on_gpu_found)
        options->on_gpu_found(options->context);
}

static void end_look(uv_work_t *work, UNUSED int status)
{
    struct residency *residency = CONTAINER_OF(work, struct residency, search.work);
    residency->search.busy = false;
    device_take_gpu(&residency->devices, &residency->search.result);
    if (residency->devices.vram.backend)
        adopt(residency);
    uv_async_send(residency->changed);
}

void gpu_search_start(struct residency *residency)
{
    if (!residency->devices.gpu_may_appear || residency->search.busy)
        return;
    residency->search.busy = true;
    uv_queue_work(residency->loop, &residency->search.work, look, end_look);
}
