/* reclaim.h: gives RAM and VRAM back when other programs need it. For the loop thread. */
#pragma once

#include "residency/resident.h"

/* Starts freeing that many bytes, or as many as can be freed without failing a request or unloading a pinned model. It
 * takes one step, so call it again while RAM is still short. Returns false if there is nothing more to free. */
bool reclaim_ram(struct residency *residency, uint64_t bytes);

/* Polls the card, starts freeing VRAM if other programs are short of it, and offers busy models the room that those
 * have left. Returns the milliseconds until it should be called again, or -1. */
int64_t reclaim_follow_card(struct residency *residency);
