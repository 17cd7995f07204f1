/* bench_parallel.h: measures the decode throughput for several clients at once. */
#pragma once

#include "proto/util/json.h"

/* Parses a list of numbers of clients, such as "1,2,4". */
MUST_USE int bench_parallel_parse(const char *text, struct json_object **ret);

/* Sends each of `requests`, which are options of `complete`, on a connection of its own, and waits for all.
 * Gives the tokens a second of all together, from the first request to the last answer. */
MUST_USE int bench_parallel_time(const struct json_object *requests, double *ret);
