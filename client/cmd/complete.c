/* complete.c: what Tab offers in a shell. */
#include "client/cmd/verb.h"

#include "client/launch/agent.h"
#include "client/rpc.h"
#include "client/settings.h"
#include "client/term/console.h"

/* Where the cursor is. */
struct cursor {
    const struct verb *verb;
    const struct flag *flag; /* the flag whose value is being typed, or NULL */
    int operands;            /* how many come before the cursor */
    bool flags_ended;
    const char *word; /* the word so far */
    const char *rest; /* the part of the word after "--flag=" */
};

static void offer(const struct cursor *cursor, const char *start, const char *choice, const char *description)
{
    AUTO_FREE char *whole = xformat("%.*s%s%s", (int)(cursor->rest - cursor->word), cursor->word, start, choice);
    if (starts_with_nocase(whole, cursor->word))
        console_print("%s\t%s\n", whole, description);
}

static void offer_flags(const struct cursor *cursor, const char *start, const struct flag *flags)
{
    for (const struct flag *flag = flags; flag && flag->name; flag++)
        offer(cursor, start, flag->name, flag->help);
}

/* A name from the Hub is also known without its host. */
static void offer_model(const struct cursor *cursor, const char *name, const char *description)
{
    static const char HOST[] = "hf.co/";
    bool bare = starts_with(name, HOST) && !starts_with_nocase(name, cursor->word);
    offer(cursor, "", name + (bare ? strlen(HOST) : 0), description);
}

static int offer_stored(const struct cursor *cursor)
{
    AUTO(json_object) *models = NULL;
    int status = rpc_once("list", &models);
    for (size_t i = 0; i < json_length(models); i++) {
        const struct json_object *model = json_item(models, i), *names = json_get(model, "names");
        for (size_t j = 0; j < json_length(names); j++)
            offer_model(cursor, json_as_text(json_item(names, j)), json_text(model, "architecture", ""));
    }
    return status;
}

static int offer_loaded(const struct cursor *cursor)
{
    AUTO(json_object) *rows = NULL;
    int status = rpc_once("ps", &rows);
    for (size_t i = 0; i < json_length(rows); i++)
        offer_model(cursor, json_text(json_item(rows, i), "model", ""), json_text(json_item(rows, i), "state", ""));
    return status;
}

static int offer_methods(const struct cursor *cursor)
{
    AUTO(json_object) *info = NULL;
    int status = rpc_once("info", &info);
    for (size_t i = 0; i < json_length(json_get(info, "methods")); i++)
        offer(cursor, "", json_as_text(json_item(json_get(info, "methods"), i)), "");
    return status;
}

static void offer_values(const struct cursor *cursor)
{
    AUTO_FREE char *choices = xstrdup(cursor->flag->kind == FLAG_CHOICE   ? cursor->flag->placeholder
                                      : cursor->flag->kind == FLAG_SWITCH ? "true|false"
                                                                          : "");
    for (char *rest = choices, *choice; *choices && (choice = strsep(&rest, "|"));)
        offer(cursor, "", choice, "");
    if (text_equal(cursor->flag->name, "unset")) {
        offer_flags(cursor, "", settings_stored_flags);
        offer_flags(cursor, "", settings_remote_flags);
    }
}

static const struct flag *find_flag(const struct verb *verb, const char *word)
{
    AUTO_FREE char *typed = xformat("%.*s", (int)strcspn(word, "="), word);
    struct flag_tables tables = verb_flags(verb);
    for (size_t i = 0; i < COUNT(tables.each); i++)
        for (const struct flag *flag = tables.each[i]; flag && flag->name; flag++)
            if ((flag->short_name && text_equal(typed, flag->short_name)) ||
                (strspn(typed, "-") == 2 && text_equal(typed + 2, flag->name)))
                return flag;
    return NULL;
}

static void locate(struct cursor *cursor, int count, char **words)
{
    for (int i = 1; i < count - 1; i++) {
        bool is_flag = !cursor->flag && !cursor->flags_ended && *words[i] == '-';
        const struct flag *flag = is_flag && !strchr(words[i], '=') ? find_flag(cursor->verb, words[i]) : NULL;
        cursor->operands += !is_flag && !cursor->flag;
        cursor->flags_ended |= is_flag && text_equal(words[i], "--");
        cursor->flag = flag && flag->placeholder ? flag : NULL;
    }
    const char *equals = strchr(cursor->word, '=');
    if (equals && !cursor->flag && !cursor->flags_ended && (cursor->flag = find_flag(cursor->verb, cursor->word)))
        cursor->rest = equals + 1;
}

static bool wants(const struct cursor *cursor, const char *operand)
{
    const char *usage = cursor->verb->operands ?: "";
    bool repeats = strlen(usage) == strlen(operand) + strlen("...");
    return starts_with(usage, operand) && (cursor->operands == 0 || repeats);
}

int complete(const struct verb *const *verbs, int count, char **words)
{
    const char *word = count > 0 ? words[count - 1] : "";
    struct cursor cursor = { .word = word, .rest = word };
    if (count > 1 && (cursor.verb = verb_named(verbs, words[0])))
        locate(&cursor, count, words);
    bool at_flag = cursor.verb && !cursor.flag && !cursor.flags_ended && *word == '-';
    bool at_operand = cursor.verb && !cursor.flag && !at_flag;
    bool launches = at_operand && cursor.verb == &verb_launch;
    bool at_model = launches ? cursor.operands == 1 : at_operand && wants(&cursor, "MODEL");
    bool may_be_path = launches ? cursor.operands > 1 : at_model || (at_operand && cursor.verb == &verb_run);
    bool at_path = cursor.flag ? flag_takes_path(cursor.flag) || text_equal(cursor.flag->name, "attach")
                               : may_be_path && *word && strchr("./~", *word);
    console_print("%s\n", at_path ? "files" : "nothing");
    if (cursor.flag)
        offer_values(&cursor);
    struct flag_tables tables = at_flag ? verb_flags(cursor.verb) : (struct flag_tables){ 0 };
    for (size_t i = 0; i < COUNT(tables.each); i++)
        offer_flags(&cursor, "--", tables.each[i]);
    if (count <= 1 || (at_operand && wants(&cursor, "[VERB]")))
        for (; *verbs; verbs++)
            offer(&cursor, "", (*verbs)->name, (*verbs)->summary);
    for (const struct agent *agent = agents; launches && cursor.operands == 0 && agent->name; agent++)
        offer(&cursor, "", agent->name, agent->title);
    if (at_model)
        return cursor.verb == &verb_unload ? offer_loaded(&cursor) : offer_stored(&cursor);
    return at_operand && wants(&cursor, "METHOD") ? offer_methods(&cursor) : 0;
}
