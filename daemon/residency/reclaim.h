/* reclaim.h: gives RAM back to the system when other programs need it. For the loop thread. */
#pragma once

#include "residency/resident.h"

/* Starts freeing that many bytes, or as many as can be freed without failing a request or unloading a pinned model. It
 * takes one step, so call it again while RAM is still short. Returns false if there is nothing more to free. */
bool reclaim_ram(struct residency *residency, uint64_t bytes);
