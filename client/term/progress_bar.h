/* progress_bar.h: how far some work has come and how fast it goes, as one line with a bar. */
#pragma once

#include "proto/cc.h"

struct progress_sample {
    double time, done;
};

/* Set the first two fields and zero the rest to start. */
struct progress_bar {
    double total;
    bool in_bytes; /* else in tokens */
    bool started;
    struct progress_sample older, newer, latest; /* the rate runs from `older` to `latest` */
};

/* Call it also when nothing has moved, so that a stall shows in the rate. `now` is in seconds. */
void progress_bar_update(struct progress_bar *bar, double done, double now);

/* The rate per second over the last few seconds, or 0 while it is too soon to say. */
double progress_bar_rate(const struct progress_bar *bar);

/* Formats the line in at most `width` columns, leaving out what matters least. The caller frees it. */
MUST_USE char *progress_bar_line(const struct progress_bar *bar, const char *label, int width);
