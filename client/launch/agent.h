/* agent.h: the coding agents that `moe launch` starts, and how each is pointed at moed. */
#pragma once

#include "client/launch/command.h"

/* What an agent is to use. All is borrowed. */
struct agent_target {
    const char *url, *key, *model;
    int64_t context; /* tokens */
};

struct agent {
    const char *name; /* of its program too */
    const char *title;
    const char *install; /* the command that installs it */
    bool calls_tools;
    int64_t least_context; /* tokens: its own instructions and tools, and some room to work */
    int (*configure)(const struct agent_target *target, struct command *command);
};

/* It ends with a row that has no name. */
extern const struct agent agents[];

/* Makes the command point the agent at the target, without a change to the user's own settings. */
MUST_USE int agent_configure(const struct agent *agent, const struct agent_target *target, struct command *command);
