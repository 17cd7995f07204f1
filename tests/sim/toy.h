/* toy.h: models and a device that take real amounts of memory and next to no time. A model's next token is a checksum
 * of what its pages, states and experts hold, so any mix-up of those gives a wrong one. */
#pragma once

#include "models/model_info.h"
#include "store/store.h"

enum { TOY_VOCABULARY = 61, TOY_MODELS = 4, TOY_PAGE_BYTES = 256 << 10, MB = 1 << 20 };

/* One block of full attention, and one of each of the others that it has. */
struct toy {
    int trunk_mb;
    int window;
    bool mamba;
    int experts; /* of a megabyte each */
};

extern struct toy toys[TOY_MODELS];

struct toy_device {
    uint64_t allocated, budget;
    uint64_t row_ns;    /* what a row costs in one step */
    int weights_loaded; /* matrices */
    int later_slices;   /* of long passes */
    uint64_t embedded_at;
};

extern struct toy_device toy_device;

/* There is one if it has a `total`. */
struct toy_gpu {
    uint64_t total, allocated;
    uint64_t taken; /* by other programs */
    bool integrated, started;
    int retrieved, readings;
};

extern struct toy_gpu toy_gpu;

struct backend *toy_gpu_open(const struct backend *like);

/* The machine, for a daemon that has no --ram-budget. */
struct toy_system {
    uint64_t total, left; /* the second is what other programs leave */
    int readings;
};

extern struct toy_system toy_system;

/* Changes what other programs leave. The kernel gives notice only of a fall. */
void toy_system_leave(uint64_t bytes);

struct resolved_model toy_locate(int index);

/* What it needs to run a sequence of that many tokens, at the most. */
uint64_t toy_least_bytes(int index, int tokens);

/* What it must say next, worked out with no engine. */
int32_t toy_next(const struct toy *toy, const int32_t *tokens, int count);

/* The routing that the device and toy_next() share. */
static inline int toy_choice(int32_t token, int which, int experts)
{
    return (token + which * 3) % experts;
}
