/* status.h: the methods about what is in memory. */
#pragma once

#include "api/call.h"
#include "sched/sched.h"

method_fn status_ps, status_unload;

/* Encodes one model as `ps` lists it. */
struct json_object *status_row(struct store *store, struct model_status model);

/* Encodes the devices as `info` lists them. */
struct json_object *status_devices(struct sched *sched);
