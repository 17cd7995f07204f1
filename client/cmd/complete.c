#include "client/cmd/complete.h"

#include "client/rpc.h"
#include "client/settings.h"
#include "client/term/console.h"

/* Where the cursor is. */
struct spot {
    const struct verb *verb;
    const struct flag *flag; /* whose value is being typed, or NULL */
    int operands;            /* before it */
    bool flags_ended;
    const char *word; /* so far */
    const char *rest; /* its part after "--flag=" */
};

static void offer(const struct spot *spot, const char *start, const char *choice, const char *description)
{
    AUTO_FREE char *whole = formatted("%.*s%s%s", (int)(spot->rest - spot->word), spot->word, start, choice);
    if (strncasecmp(whole, spot->word, strlen(spot->word)) == 0)
        console_print("%s\t%s\n", whole, description);
}

static void offer_flags(const struct spot *spot, const char *start, const struct flag *flags)
{
    for (const struct flag *flag = flags; flag && flag->name; flag++)
        offer(spot, start, flag->name, flag->help);
}

/* A name from the Hub is also known without its host. */
static void offer_model(const struct spot *spot, const char *name, const char *description)
{
    static const char HOST[] = "hf.co/";
    bool bare = strncmp(name, HOST, strlen(HOST)) == 0 && strncasecmp(name, spot->word, strlen(spot->word)) != 0;
    offer(spot, "", name + (bare ? strlen(HOST) : 0), description);
}

static int offer_stored(const struct spot *spot)
{
    AUTO(json_object) *models = NULL;
    int status = rpc_once("list", &models);
    for (size_t i = 0; i < length_of(models); i++) {
        const struct json_object *model = item_at(models, i), *names = member(model, "names");
        for (size_t j = 0; j < length_of(names); j++)
            offer_model(spot, text_of(item_at(names, j)), text_at(model, "architecture"));
    }
    return status;
}

static int offer_loaded(const struct spot *spot)
{
    AUTO(json_object) *rows = NULL;
    int status = rpc_once("ps", &rows);
    for (size_t i = 0; i < length_of(rows); i++)
        offer_model(spot, text_at(item_at(rows, i), "model"), text_at(item_at(rows, i), "state"));
    return status;
}

static int offer_methods(const struct spot *spot)
{
    AUTO(json_object) *info = NULL;
    int status = rpc_once("info", &info);
    for (size_t i = 0; i < length_of(member(info, "methods")); i++)
        offer(spot, "", text_of(item_at(member(info, "methods"), i)), "");
    return status;
}

static void offer_values(const struct spot *spot)
{
    AUTO_FREE char *choices = formatted("%s", spot->flag->kind == FLAG_CHOICE   ? spot->flag->placeholder
                                              : spot->flag->kind == FLAG_SWITCH ? "true|false"
                                                                                : "");
    for (char *rest = choices, *choice; *choices && (choice = strsep(&rest, "|"));)
        offer(spot, "", choice, "");
    if (same(spot->flag->name, "unset")) {
        offer_flags(spot, "", settings_kept_flags);
        offer_flags(spot, "", settings_remote_flags);
    }
}

static const struct flag *find_flag(const struct verb *verb, const char *word)
{
    AUTO_FREE char *typed = formatted("%.*s", (int)strcspn(word, "="), word);
    struct flag_tables tables = verb_flags(verb);
    for (size_t i = 0; i < COUNT(tables.each); i++)
        for (const struct flag *flag = tables.each[i]; flag && flag->name; flag++)
            if ((flag->brief && same(typed, flag->brief)) || (strspn(typed, "-") == 2 && same(typed + 2, flag->name)))
                return flag;
    return NULL;
}

static void locate(struct spot *spot, int count, char **words)
{
    for (int i = 1; i < count - 1; i++) {
        bool is_flag = !spot->flag && !spot->flags_ended && *words[i] == '-';
        const struct flag *flag = is_flag && !strchr(words[i], '=') ? find_flag(spot->verb, words[i]) : NULL;
        spot->operands += !is_flag && !spot->flag;
        spot->flags_ended |= is_flag && same(words[i], "--");
        spot->flag = flag && flag->placeholder ? flag : NULL;
    }
    const char *equals = strchr(spot->word, '=');
    if (equals && !spot->flag && !spot->flags_ended && (spot->flag = find_flag(spot->verb, spot->word)))
        spot->rest = equals + 1;
}

static bool wants(const struct spot *spot, const char *operand)
{
    const char *usage = spot->verb->operands ?: "";
    bool repeats = strlen(usage) == strlen(operand) + strlen("...");
    return strncmp(usage, operand, strlen(operand)) == 0 && (spot->operands == 0 || repeats);
}

int complete(const struct verb *const *verbs, int count, char **words)
{
    const char *word = count > 0 ? words[count - 1] : "";
    struct spot spot = { .word = word, .rest = word };
    if (count > 1 && (spot.verb = verb_named(verbs, words[0])))
        locate(&spot, count, words);
    bool at_flag = spot.verb && !spot.flag && !spot.flags_ended && *word == '-';
    bool at_operand = spot.verb && !spot.flag && !at_flag;
    bool at_model = at_operand && wants(&spot, "MODEL");
    bool may_be_path = at_model || (at_operand && spot.verb == &verb_run);
    bool at_path = spot.flag ? flag_takes_path(spot.flag) || same(spot.flag->name, "attach")
                             : may_be_path && *word && strchr("./~", *word);
    console_print("%s\n", at_path ? "files" : "nothing");
    if (spot.flag)
        offer_values(&spot);
    struct flag_tables tables = at_flag ? verb_flags(spot.verb) : (struct flag_tables){ 0 };
    for (size_t i = 0; i < COUNT(tables.each); i++)
        offer_flags(&spot, "--", tables.each[i]);
    if (count <= 1 || (at_operand && wants(&spot, "[VERB]")))
        for (; *verbs; verbs++)
            offer(&spot, "", (*verbs)->name, (*verbs)->summary);
    if (at_model)
        return spot.verb == &verb_unload ? offer_loaded(&spot) : offer_stored(&spot);
    return at_operand && wants(&spot, "METHOD") ? offer_methods(&spot) : 0;
}
