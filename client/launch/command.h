/* command.h: another program's command line, and the changes to its environment. */
#pragma once

#include "proto/util/json.h"

struct command {
    struct json_object *words;     /* a list, with the program's name first */
    struct json_object *variables; /* a map; null takes a variable away */
};

struct command command_new(const char *program);
void command_done(struct command *command);
#define AUTO_COMMAND __attribute__((cleanup(command_done)))

void command_add(struct command *command, const char *fmt, ...) PRINTF(2, 3);
void command_set(struct command *command, const char *name, const char *fmt, ...) PRINTF(3, 4);
void command_unset(struct command *command, const char *name);

/* Whether a folder of PATH has this program. */
bool command_exists(const char *program);

/* Prints it as a script for a POSIX shell. */
void command_print(const struct command *command);

/* Replaces this process, and returns only if that fails. */
MUST_USE int command_exec(const struct command *command);
