/* conf.h: moed.conf, which gives the daemon its flags as `name = value` lines. */
#pragma once

#include "proto/cc.h"

/* $XDG_CONFIG_HOME/moe/moed.conf, to be freed. */
char *conf_path(void);

struct conf_fault {
    int line; /* or 0 for the file as a whole */
    char text[1024];
};

/* Takes one setting, or fills in the fault's text and returns false. In a value, "~/" has become the user's home. */
typedef bool conf_fn(void *context, const char *name, const char *value, struct conf_fault *fault);

/* Stops at the first fault. A file that is not there is an empty one. */
MUST_USE bool conf_read(const char *path, conf_fn *take, void *context, struct conf_fault *fault);

/* The last value of that setting in the usual file, to be freed, or NULL. Faults are left to the daemon to report. */
char *conf_lookup(const char *name);
