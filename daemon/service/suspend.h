/* suspend.h: a CUDA context may not outlive a suspend, so logind is asked to wait until the GPU has been released. For
 * the loop thread. */
#pragma once

#include "sched/sched.h"

struct suspend;

/* Returns NULL if there is no system bus. */
struct suspend *suspend_watch(uv_loop_t *loop, struct sched *sched);

/* Closes its handles on the loop. These two accept NULL. */
void suspend_stop(struct suspend *suspend);
void suspend_free(struct suspend *suspend); /* once the loop has ended */
