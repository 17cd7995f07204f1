/* residency.h: which models are in memory. It opens, loads and frees them on workers, and makes room through evict.h.
 * For the loop thread. */
#pragma once

#include "residency/resident.h"

enum { MAX_RESIDENTS = 64, DEFAULT_KEEP_ALIVE = 1800 };

/* Adds a user to the resident for this model and mode of quantizing, or to a new one, which replaces any in another
 * mode once it is sure to fit. Consumes `resolved`. NULL if there are too many residents, and none is idle. */
struct resident *residency_join(struct residency *residency, struct resolved_model *resolved, int quantize,
                                struct err *err);

/* The resident's mode of quantizing, or QUANTIZE_NONE if that mode changes nothing in this model. */
enum quantize resident_quantized(const struct resident *resident);

void resident_leave(struct resident *resident);

/* Starts whatever work is due. Returns the milliseconds until it should be called again, or -1. */
int64_t residency_update(struct residency *residency);

/* Milliseconds until an idle model is unloaded, or -1 if nothing is counting down. */
int64_t resident_time_left(const struct resident *resident);
