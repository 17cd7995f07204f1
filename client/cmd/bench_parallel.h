/* bench_parallel.h: how fast the daemon writes for several clients at once. */
#pragma once

#include "proto/util/json.h"

/* "1,2,4" as a list of numbers of clients. */
MUST_USE int bench_parallel_parse(const char *text, struct json_object **ret);

/* Sends each of `requests`, which are options of `complete`, on a connection of its own, and waits for all.
 * Gives the tokens a second of all together, from the first request to the last answer. */
MUST_USE int bench_parallel_time(const struct json_object *requests, double *ret);
