/* status.h: encodes loaded models and devices for results. */
#pragma once

#include "sched/sched.h"

/* Encodes one model as `ps` lists it. */
struct json_object *status_row(struct store *store, struct model_status model);

/* Encodes the devices as `info` lists them. */
struct json_object *status_devices(struct sched *sched);
