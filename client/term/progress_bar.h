/* progress_bar.h: how far some work has come and how fast it goes, as one line with a bar. */
#pragma once

#include "proto/cc.h"

struct reading {
    double time, done;
};

/* Set the first two fields and zero the rest to start. */
struct meter {
    double total;
    bool in_bytes; /* else in tokens */
    bool started;
    struct reading older, newer, latest; /* the rate runs from `older` to `latest` */
};

/* Call it also when nothing has moved, so that a stall shows in the rate. `now` is in seconds. */
void meter_update(struct meter *meter, double done, double now);

/* Per second, over the last few seconds. 0 while it is too soon to say. */
double meter_rate(const struct meter *meter);

/* At most `width` columns, leaving out what matters least. The caller frees it. */
MUST_USE char *meter_line(const struct meter *meter, const char *label, int width);
