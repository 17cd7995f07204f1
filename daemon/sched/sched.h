/* sched.h: the scheduler, which takes requests from every transport, and has their models loaded and run. For the loop
 * thread. */
#pragma once

#include "engine/engine.h"
#include "request/request.h"
#include "residency/device.h"
#include "store/store.h"

struct sched;

MUST_USE int sched_open(uv_loop_t *loop, const struct device_options *options, struct sched **ret, struct err *err);

/* Interrupts every request and unloads every model. The scheduler then stops holding the loop open. */
void sched_stop(struct sched *sched);

/* Call this once the loop has ended. Accepts NULL. */
void sched_close(struct sched *sched);

/* Consumes `model`. Unless this fails, the request's `done` is called later, exactly once. */
MUST_USE int sched_submit(struct sched *sched, struct resolved_model *model, struct request *request, struct err *err);

/* The request ends soon, as `cancelled`. */
void sched_cancel(struct request *request);

/* Whether a request is using the model with this key, or waiting for it. */
bool sched_is_busy(const struct sched *sched, const char *key);

/* Unloads that model if it is loaded. Its open requests end as `interrupted`. */
void sched_unload(struct sched *sched, const char *key);

/* A model in memory. The strings are valid until the loop's next iteration. */
struct model_status {
    const char *key, *name;
    const char *state; /* as docs/protocol.md lists them */
    enum quantize quantize;
    bool pinned;
    int64_t time_left; /* milliseconds until it is unloaded, or -1 */
    uint64_t ram_bytes, vram_bytes;
    uint64_t context_bytes; /* the part of vram_bytes, or with no GPU of ram_bytes, that is sequences */
    int blocks, gpu_blocks;
    uint64_t bytes_per_token;
    int requests;
    struct expert_status experts;
};

/* The model at `index`, counting from the most recently used. False past the last. */
bool sched_model_at(const struct sched *sched, int index, struct model_status *ret);

/* The model of a request, from inside its `done`. */
struct model_status sched_model_of(const struct request *request);
const struct tokenizer *sched_tokenizer_of(const struct request *request);

struct device_status {
    struct backend *backend;
    uint64_t limit, used;
    uint64_t driver; /* CUDA's context, which is outside the two; 0 if it is not known */
};

enum { MAX_DEVICES = 2 };

/* Measures RAM afresh, and returns the number of devices. Models are loaded on the first. */
int sched_devices(struct sched *sched, struct device_status ret[MAX_DEVICES]);

/* NULL, or why this machine's GPU is not among the devices. */
const char *sched_gpu_unavailable_reason(const struct sched *sched);

bool sched_has_gpu(const struct sched *sched);

/* Before a suspend, interrupts the requests on the GPU and takes every model off it; new requests wait. After it, lets
 * those go on, and loads the pinned models again. With models on the CPU it does nothing. */
void sched_suspend(struct sched *sched, bool suspended);

/* Whether CUDA has a context. */
bool sched_holds_gpu(const struct sched *sched);

/* How long the engine has been in its present step, or 0. */
uint64_t sched_step_ns(const struct sched *sched);
