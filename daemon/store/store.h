/* store.h: the models that a home holds, and the names for them. For the loop thread. */
#pragma once

#include "base/fileset.h"

#include <uv.h>

struct store;

/* Creates the home if need be, and locks it: a home that another daemon holds is `busy`. */
MUST_USE int store_open(uv_loop_t *loop, const char *home, struct store **ret, struct err *err);

/* Call it once the loop has ended. Accepts NULL. */
void store_close(struct store *store);

struct located {
    char *key;             /* the same for every name of one model: its id, or a local folder's path */
    char *name;            /* the name that was asked for, in its usual spelling */
    bool local;            /* the files are the user's, and may change or go */
    struct fileset *files; /* of a local folder, not yet looked at */
};

/* Resolves any spelling of a name to a stored or local model, with no network; any other is `not_found`. */
MUST_USE int store_locate(struct store *store, const char *name, struct located *ret, struct err *err);
void located_done(struct located *located);
