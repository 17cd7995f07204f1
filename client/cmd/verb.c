#include "client/cmd/verb.h"

#include "client/settings.h"
#include "client/suggest.h"
#include "client/term/console.h"
#include "client/term/input.h"
#include "client/term/table.h"

#include <assert.h>
#include <ctype.h>
#include <getopt.h>

enum { MAX_FLAGS = 64 };

/* What getopt_long() returns for an operand, and for the long form of the first flag. */
enum { OPERAND = 1, FIRST_LONG = 256 };

static const struct flag JSON_FLAG[] = { { "json", FLAG_SWITCH, NULL, "print the result as JSON" }, { 0 } };
static const struct flag HELP_FLAG[] = { { "help", FLAG_SWITCH, NULL, "show this help", .short_name = "-h" }, { 0 } };

/* All the flags of one verb, as getopt_long() wants them. */
struct getopt_spec {
    const struct flag *flags[MAX_FLAGS];
    struct json_object *values[MAX_FLAGS]; /* the map that each flag's value goes into */
    struct option options[MAX_FLAGS + 1];
    char letters[2 * MAX_FLAGS + 3];
    int count;
};

/* The settings that a verb takes, or NULL. */
static const struct flag *settings_of(const struct verb *verb)
{
    return verb->stores_settings ? settings_stored_flags : verb->takes_settings ? settings_flags : NULL;
}

const struct verb *verb_named(const struct verb *const *verbs, const char *name)
{
    while (*verbs && !text_equal(name, (*verbs)->name) && !((*verbs)->alias && text_equal(name, (*verbs)->alias)))
        verbs++;
    return *verbs;
}

struct flag_tables verb_flags(const struct verb *verb)
{
    return (struct flag_tables){ { verb->flags, settings_of(verb), verb->stores_settings ? settings_remote_flags : NULL,
                                   verb->lacks_json ? NULL : JSON_FLAG, HELP_FLAG } };
}

static void getopt_spec_add(struct getopt_spec *getopt_spec, const struct flag *flags, struct json_object *values)
{
    for (const struct flag *flag = flags; flag && flag->name; flag++) {
        int at = getopt_spec->count++;
        assert(at < MAX_FLAGS);
        getopt_spec->flags[at] = flag;
        getopt_spec->values[at] = values;
        getopt_spec->options[at] =
            (struct option){ flag->name, flag->placeholder ? required_argument : optional_argument, NULL,
                             FIRST_LONG + at };
        if (flag->short_name)
            getopt_spec->letters[strlen(getopt_spec->letters)] = flag->short_name[1];
        if (flag->short_name && flag->placeholder)
            getopt_spec->letters[strlen(getopt_spec->letters)] = ':';
    }
}

/* What to do in place of one of llama.cpp's flags, or NULL. */
static const char *advice_for(const char *argument)
{
    static const struct {
        const char *short_name, *whole, *advice;
    } habits[] = {
        { "-m", "--model", "give the model with no flag" },
        { "-hf", "--hf-repo", "give the model as hf.co/ORG/NAME:QUANT, with no flag" },
        { "-p", "--prompt", "give the prompt after the model" },
        { "-n", "--n-predict", "use --max-tokens" },
        { "-c", "--ctx-size", "use --context-size" },
        { "-sys", "--system-prompt", "use --system" },
        { "-t", "--threads", "start moed with --threads" },
        { "-ngl", "--n-gpu-layers", "moed fills the GPU unasked" },
    };
    for (size_t i = 0; i < COUNT(habits); i++)
        if (text_equal(argument, habits[i].short_name) || text_equal(argument, habits[i].whole))
            return habits[i].advice;
    return NULL;
}

static int refuse_flag(const struct verb *verb, const struct getopt_spec *getopt_spec, const char *argument)
{
    bool takes_prompt = verb->max == ANY_NUMBER && verb->takes_settings;
    const char *advice = takes_prompt ? advice_for(argument) : NULL;
    if (advice)
        return verb_usage_error(verb, "%s has no flag %s; %s, or if it is part of the prompt, put -- before it",
                                verb->name, argument, advice);
    const char *name = argument + strspn(argument, "-");
    AUTO_FREE char *typed = xformat("%.*s", (int)strcspn(name, "="), name);
    struct suggestion suggestion = { typed };
    for (int i = 0; i < getopt_spec->count; i++)
        suggest_consider(&suggestion, getopt_spec->flags[i]->name);
    if (suggestion.best)
        return verb_usage_error(verb, "%s has no flag %s; did you mean --%s?", verb->name, argument, suggestion.best);
    if (verb == &verb_launch)
        return verb_usage_error(verb, "%s has no flag %s; if it is the agent's, put -- before it", verb->name,
                                argument);
    return verb_usage_error(verb, "%s has no flag %s%s", verb->name, argument,
                            takes_prompt ? "; if it is part of the prompt, put -- before it" : "");
}

static int read_flag(const struct getopt_spec *getopt_spec, int code)
{
    for (int at = 0; at < getopt_spec->count; at++) {
        const struct flag *flag = getopt_spec->flags[at];
        if (code == FIRST_LONG + at || (flag->short_name && code == flag->short_name[1]))
            return flag_set(flag, "--", optarg, getopt_spec->values[at]);
    }
    abort(); /* getopt_long() returns only the codes that it was given */
}

/* As getopt_long(), except that a negative number such as -5 is an operand. */
static int next_argument(const struct getopt_spec *getopt_spec, int argc, char **argv)
{
    const char *word = optind < argc ? argv[optind] : "";
    if (*word != '-' || !isdigit((unsigned char)word[word[1] == '.' ? 2 : 1]))
        return getopt_long(argc, argv, getopt_spec->letters, getopt_spec->options, NULL);
    optarg = argv[optind++];
    return OPERAND;
}

static int read_arguments(struct invocation *call, int argc, char **argv)
{
    struct getopt_spec getopt_spec = { .letters = "-:" }; /* return operands in order, and print no errors */
    struct flag_tables tables = verb_flags(call->verb);
    for (size_t i = 0; i < COUNT(tables.each); i++) {
        bool are_settings = tables.each[i] == settings_of(call->verb) || tables.each[i] == settings_remote_flags;
        getopt_spec_add(&getopt_spec, tables.each[i], are_settings ? call->settings : call->flags);
    }

    const char *bare = NULL; /* the last argument, if it was a switch with no value */
    for (int code, at = optind; (code = next_argument(&getopt_spec, argc, argv)) != -1; at = optind) {
        if (code == '?')
            return refuse_flag(call->verb, &getopt_spec, argv[at]);
        if (code == ':')
            return verb_usage_error(call->verb, "%s needs a value", argv[at]);
        if (code == OPERAND && bare && (text_equal(optarg, "true") || text_equal(optarg, "false")))
            return verb_usage_error(call->verb, "write that as %s=%s, or put -- before the word", bare, optarg);
        bare = code >= FIRST_LONG && optind == at + 1 && !strchr(argv[at], '=') ? argv[at] : NULL;
        if (code == OPERAND)
            json_object_array_add(call->operands, json_object_new_string(optarg));
        else if (read_flag(&getopt_spec, code))
            return STATUS_USAGE;
    }
    for (int i = optind; i < argc; i++)
        json_object_array_add(call->operands, json_object_new_string(argv[i]));
    return 0;
}

int verb_invoke(const struct verb *verb, int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        AUTO_FREE char *fault = input_fault(argv[i], strlen(argv[i]));
        if (fault)
            return usage_error("the argument \"%.60s\" %s", argv[i], fault);
    }
    AUTO(json_object) *operands = json_object_new_array();
    AUTO(json_object) *flags = json_object_new_object();
    AUTO(json_object) *settings = json_object_new_object();
    struct invocation call = { verb, operands, flags, settings };
    if (read_arguments(&call, argc, argv))
        return STATUS_USAGE;
    if (json_flag(flags, "help", false)) {
        verb_print_help(verb);
        return 0;
    }
    if (json_length(operands) < (size_t)verb->min)
        return verb_usage_error(verb, "%s needs %s", verb->name,
                                verb->min == 1 && strstr(verb->operands, "MODEL") ? "a model" : verb->operands);
    if (json_length(operands) > (size_t)verb->max)
        return verb_usage_error(verb, "%s has no use for \"%s\"", verb->name, operand(&call, (size_t)verb->max));
    call.json = json_flag(flags, "json", false);
    return verb->run(&call);
}

static char *usage_line(const struct verb *verb)
{
    return xformat("Usage: moe %s [FLAGS]%s%s", verb->name, verb->operands ? " " : "",
                   verb->operands ? verb->operands : "");
}

void verb_print_help(const struct verb *verb)
{
    AUTO_FREE char *usage = usage_line(verb);
    console_print("%s\n\n%s.\n%s", usage, verb->summary, verb->details ? verb->details : "");
    if (verb->alias)
        console_print("`moe %s` does the same.\n", verb->alias);

    AUTO(json_object) *table = table_new();
    struct flag_tables tables = verb_flags(verb);
    for (size_t i = 0; i < COUNT(tables.each); i++)
        flag_describe(tables.each[i], "--", table);
    console_print("\nFlags:\n");
    table_print(table, "  ");
}

int verb_usage_error(const struct verb *verb, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    AUTO_FREE char *problem = xvformat(fmt, args);
    va_end(args);
    AUTO_FREE char *usage = usage_line(verb);
    return usage_error("%s\n%s\nSee `moe %s --help`.", problem, usage, verb->name);
}
