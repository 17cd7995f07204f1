/* kv_cache.h: one block's keys and values for one sequence, in pages of PAGE_POSITIONS. A full page never changes, so
 * forks share it. A block with a sliding window drops the pages that have left it. */
#pragma once

#include "engine/layer_state.h"

struct kv_cache;

extern const struct state_kind kv_cache_kind;

/* The page table that the kernels take, by position / PAGE_POSITIONS. */
struct devmem *const *kv_cache_pages(const struct kv_cache *kv);
