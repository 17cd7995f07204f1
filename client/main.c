/* moe: finds the verb and runs it. */
#include "client/cmd/verb.h"
#include "client/suggest.h"
#include "client/term/console.h"
#include "client/term/interrupt.h"
#include "client/term/table.h"
#include "proto/spawn.h"

static int help(const struct invocation *call);

static const struct verb verb_help = {
    .name = "help",
    .operands = "[VERB]",
    .max = 1,
    .summary = "Explain moe, or one of its verbs",
    .lacks_json = true,
    .run = help,
};

static const struct verb *const verbs[] = {
    &verb_run,     &verb_launch,   &verb_pull,  &verb_search, &verb_import, &verb_list,      &verb_ps,
    &verb_inspect, &verb_show,     &verb_rm,    &verb_purge,  &verb_tag,    &verb_configure, &verb_load,
    &verb_unload,  &verb_df,       &verb_bench, &verb_status, &verb_logs,   &verb_doctor,    &verb_rpc,
    &verb_version, &verb_shutdown, &verb_help,  NULL,
};

static void print_overview(void)
{
    AUTO(json_object) *table = table_new();
    for (size_t i = 0; verbs[i]; i++)
        table_add(table, verbs[i]->name, verbs[i]->summary);
    console_print("Usage: moe VERB [FLAGS] [MODEL] ...\n\n"
                  "Runs language models on this machine, through the daemon moed.\n\n"
                  "Verbs:\n");
    table_print(table, "  ");
    console_print("\nA MODEL is hf.co/ORG/NAME, ai/NAME on Docker Hub, oci://HOST/NAME,\n"
                  "ollama://NAME, a tag, an id, a folder or a GGUF file. Try\n"
                  "  moe run hf.co/HuggingFaceTB/SmolLM2-135M-Instruct\n"
                  "`moe VERB --help` says more.\n");
}

/* Tells the user if there is no such verb. */
static const struct verb *find_verb(const char *name)
{
    const struct verb *verb = verb_named(verbs, name);
    if (verb)
        return verb;
    struct suggestion suggestion = { name };
    for (size_t i = 0; verbs[i]; i++)
        suggest_consider(&suggestion, verbs[i]->name);
    if (*name == '-')
        console_error("a verb comes before flags such as %s; `moe help` lists them", name);
    else if (text_equal(name, "serve"))
        console_error("there is no verb \"serve\"; moe starts the daemon when it needs it, or you can run `moed`");
    else if (text_equal(name, "cp"))
        console_error("there is no verb \"cp\"; `moe tag MODEL NAME` gives a model another name");
    else if (suggestion.best)
        console_error("there is no verb \"%s\"; did you mean `moe %s`?", name, suggestion.best);
    else if (strchr(name, '/'))
        console_error("a verb comes before the model; did you mean `moe run %s`?", name);
    else
        console_error("there is no verb \"%s\"; `moe help` lists them", name);
    return NULL;
}

static int help(const struct invocation *call)
{
    if (json_length(call->operands) == 0) {
        print_overview();
        return 0;
    }
    const struct verb *verb = find_verb(operand(call, 0));
    if (verb)
        verb_print_help(verb);
    return verb ? 0 : STATUS_USAGE;
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_overview();
        return 0;
    }
    const char *name = argv[1];
    if (text_equal(name, "__complete"))
        return complete(verbs, argc - 2, argv + 2);
    const struct verb *verb = text_equal(name, "--help") || text_equal(name, "-h")      ? &verb_help
                              : text_equal(name, "--version") || text_equal(name, "-v") ? &verb_version
                                                                                        : find_verb(name);
    return verb ? verb_invoke(verb, argc - 1, argv + 1) : STATUS_USAGE;
}

int main(int argc, char **argv)
{
    spawn_reserve_standard_fds();
    console_open();
    interrupt_catch();
    return console_close(dispatch(argc, argv));
}
