/* spinner.h: shows on the status line what a model is doing before its first token. A short wait shows nothing. */
#pragma once

#include "client/rpc.h"
#include "client/term/progress_bar.h"

struct spinner {
    double since;
    const char *doing;
    struct progress_bar bar;
};

struct spinner spinner_start(void);

/* Call this for each delta and tick of a request that has `progress: true`. */
void spinner_update(struct spinner *spinner, const struct json_object *delta);

/* Loads a model with those of the `flags` that apply, and shows how that goes. Gives its row of `ps`. */
MUST_USE int spinner_load_model(struct rpc *rpc, const char *name, const struct json_object *flags,
                                struct json_object **ret);

/* Prints the `notice` of a result or a progress, which says where the model runs, unless it repeats the last one. */
void spinner_print_notice(const struct json_object *holder);
