/* The methods about what is in memory, and the encoding of loaded models and devices. */

#include "api/methods.h"

/* Returns NULL if the name has no such setting, or has been removed since its model was loaded. */
static struct json_object *context_size_of(struct store *store, const char *name)
{
    AUTO(json_object) *settings = NULL;
    struct err err;
    return store_settings(store, name, &settings, &err) < 0 ? NULL
                                                            : json_object_get(json_get(settings, "context_size"));
}

struct json_object *status_row(struct store *store, struct model_status model)
{
    struct json_object *row = json_object_new_object();
    json_set_text(row, "model", model.name);
    json_set_text(row, "state", model.state);
    json_set_text(row, "quantize", quantize_name(model.quantize));
    json_set_flag(row, "pinned", model.pinned);
    json_set(row, "expires_at",
             model.time_left < 0 ? NULL : json_object_new_int64(time(NULL) + howmany(model.time_left, 1000)));
    json_set_integer(row, "ram_bytes", (int64_t)model.ram_bytes);
    json_set_integer(row, "vram_bytes", (int64_t)model.vram_bytes);
    json_set_integer(row, "blocks", model.blocks);
    json_set_integer(row, "gpu_blocks", model.gpu_blocks);
    json_set(row, "context_size", context_size_of(store, model.name));
    json_set_integer(row, "context_bytes", (int64_t)model.context_bytes);
    json_set_integer(row, "bytes_per_token", (int64_t)model.bytes_per_token);
    json_set_integer(row, "active_requests", model.requests);
    json_set_integer(row, "expert_hits", (int64_t)model.experts.hits);
    json_set_integer(row, "expert_misses", (int64_t)model.experts.misses);
    json_set_integer(row, "expert_bytes", (int64_t)model.experts.bytes.max);
    json_set_integer(row, "expert_cache_bytes", (int64_t)model.experts.room);
    return row;
}

struct json_object *status_devices(struct sched *sched)
{
    struct device_status each[MAX_DEVICES];
    struct json_object *devices = json_object_new_array();
    for (int i = 0, count = sched_devices(sched, each); i < count; i++) {
        struct json_object *device = json_object_new_object();
        json_set_text(device, "name", each[i].backend->device);
        json_set_integer(device, "budget_bytes", (int64_t)each[i].limit);
        json_set_integer(device, "used_bytes", (int64_t)each[i].used);
        if (each[i].driver)
            json_set_integer(device, "driver_bytes", (int64_t)each[i].driver);
        json_set_text(device, "kernels", each[i].backend->kernels);
        if (backend_is_host(each[i].backend))
            json_set_integer(device, "threads", each[i].backend->threads);
        json_object_array_add(devices, device);
    }
    return devices;
}

int status_ps(struct call *call, struct err *err)
{
    if (options_end(&call->options, err) < 0)
        return -1;
    struct json_object *rows = json_object_new_array();
    struct model_status model;
    for (int i = 0; sched_model_at(call->services->sched, i, &model); i++)
        json_object_array_add(rows, status_row(call->services->store, model));
    call_reply(call, rows);
    return 0;
}

int status_unload(struct call *call, struct err *err)
{
    struct sched *sched = call->services->sched;
    bool all = options_flag(&call->options, "all", false);
    const char *name = options_text(&call->options, "model");
    if (all == (name != NULL))
        options_fail(&call->options, "give either model or all: true");
    struct resolved_model resolved = { 0 };
    if (options_end(&call->options, err) < 0)
        return -1;

    /* A loaded model may have outlived its name or its folder, so the name in `ps` works as well. */
    bool known = all || store_resolve(call->services->store, name, &resolved, err) == 0;
    AUTO(json_object) *unloaded = json_object_new_array();
    struct model_status model;
    for (int i = 0; sched_model_at(sched, i, &model);) {
        if (!name || strcmp(model.name, name) == 0 || (resolved.key && strcmp(model.key, resolved.key) == 0)) {
            json_object_array_add(unloaded, json_object_new_string(model.name));
            sched_unload(sched, model.key);
        } else {
            i++;
        }
    }
    resolved_done(&resolved);
    if (!known && json_length(unloaded) == 0)
        return -1;
    call_reply(call, json_set(NULL, "unloaded", TAKE(unloaded)));
    return 0;
}
