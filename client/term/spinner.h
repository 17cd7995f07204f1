/* spinner.h: what a model is doing before its first word, on the status line. A short wait shows nothing. */
#pragma once

#include "client/rpc.h"
#include "client/term/progress_bar.h"

struct spinner {
    double since;
    const char *doing;
    struct progress_bar bar;
};

struct spinner spinner_start(void);

/* For each delta and tick of a request with `progress: true`. */
void spinner_update(struct spinner *spinner, const struct json_object *delta);

/* Loads a model with those of the `flags` that apply, and shows how that goes. Gives its row of `ps`. */
MUST_USE int spinner_load_model(struct rpc *rpc, const char *name, const struct json_object *flags,
                                struct json_object **ret);

/* Passes on what the daemon says of where a model runs, in a result or a progress, unless it has just been told. */
void spinner_print_notice(const struct json_object *holder);
