/* verb.h: one of moe's commands. To add one, define a `struct verb`, declare it here and list it in main.c. */
#pragma once

#include "client/flag.h"

enum { ANY_NUMBER = INT32_MAX };

struct invocation {
    const struct verb *verb;
    struct json_object *operands; /* a list of strings, as many as the verb takes */
    struct json_object *flags;    /* maps from each given flag's key to its value */
    struct json_object *settings;
    bool json;
};

struct verb {
    const char *name, *alias;
    const char *operands; /* as the usage line shows them */
    int min, max;         /* the number of operands */
    const char *summary, *details;
    const struct flag *flags; /* beside --json and --help */
    bool takes_settings, lacks_json;
    bool stores_settings; /* it takes only the settings that a name can store */
    int (*run)(const struct invocation *call);
};

extern const struct verb verb_run, verb_launch, verb_pull, verb_search, verb_import, verb_load, verb_bench;
extern const struct verb verb_list, verb_inspect, verb_show, verb_rm, verb_tag, verb_df, verb_configure, verb_purge;
extern const struct verb verb_ps, verb_unload, verb_status, verb_version, verb_shutdown, verb_logs, verb_rpc,
    verb_doctor;

/* Finds a verb by its name or alias in a list that ends with NULL, or returns NULL. */
const struct verb *verb_named(const struct verb *const *verbs, const char *name);

/* All the flags of a verb, in the order of its help. Any table may be NULL. */
struct flag_tables {
    const struct flag *each[5];
};
struct flag_tables verb_flags(const struct verb *verb);

/* Reads the arguments, of which the first is the verb's name, and runs it. */
MUST_USE int verb_invoke(const struct verb *verb, int argc, char **argv);

void verb_print_help(const struct verb *verb);

/* Says what is wrong with a call, and how a right one looks. Returns STATUS_USAGE. */
MUST_USE int verb_usage_error(const struct verb *verb, const char *fmt, ...) PRINTF(2, 3);

/* Returns "" if there is no such operand. */
static inline const char *operand(const struct invocation *call, size_t index)
{
    return json_as_text(json_item(call->operands, index));
}

/* complete.c: what Tab offers in a shell. The scripts in completion/ run `moe __complete WORD...` with the words after
 * `moe`, up to the cursor. Prints `files` or `nothing`, for what the shell should offer as well. Then comes a line for
 * each way to finish the last word, with a tab before its description. `verbs` ends with NULL. */
MUST_USE int complete(const struct verb *const *verbs, int count, char **words);
