/* pool.h: persistent threads that share out numbered items. They spin briefly between jobs, then sleep. */
#pragma once

struct pool;

/* `threads` includes the calling thread. Returns NULL if the others cannot be started. */
struct pool *pool_new(int threads);
void pool_free(struct pool *pool); /* accepts NULL */

/* `thread` is below the pool's thread count, and differs between any two calls that overlap. */
typedef void pool_fn(void *context, int item, int thread);

/* Runs each item once, starting them in order, and returns when all are done. One caller at a time. */
void pool_run(struct pool *pool, pool_fn *fn, void *context, int items);
