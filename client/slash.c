#include "client/slash.h"

#include "client/console.h"
#include "client/settings.h"
#include "client/spelling.h"
#include "client/table.h"

#include <ctype.h>

static const char SPACE[] = " \t\n";

struct order {
    const struct partner *partner;
    struct json_object *history;
    char *rest; /* what follows the words that have been taken */
};

static char *take_word(struct order *order)
{
    char *word = order->rest, *end = word + strcspn(word, SPACE);
    order->rest = end + strspn(end, SPACE);
    *end = 0;
    return word;
}

static void note_table(const struct json_object *table)
{
    AUTO_FREE char *text = table_text(table, "  ");
    console_note("%s", text);
}

/* Says so if there is none. */
static const struct flag *take_setting(struct order *order)
{
    const char *name = take_word(order);
    name += strspn(name, "-");
    const struct flag *found = flag_find(settings_flags, name);
    if (found)
        return found;
    struct spelling spelling = { name };
    for (const struct flag *flag = settings_flags; flag->name; flag++)
        spelling_consider(&spelling, flag->name);
    if (spelling.best)
        console_error("there is no option \"%s\"; did you mean %s?", name, spelling.best);
    else
        console_error("there is no option \"%s\"; /set lists them", name);
    return NULL;
}

static void list_settings(struct json_object *settings)
{
    AUTO(json_object) *table = table_new();
    flag_describe(settings_flags, "/set ", table);
    note_table(table);
    json_object_object_foreach (settings, key, value)
        console_note("%s is %s", flag_find(settings_flags, key)->name, json_object_to_json_string(value));
}

static void set(struct order *order)
{
    const struct partner *partner = order->partner;
    if (!*order->rest) {
        list_settings(partner->settings);
        return;
    }
    const struct flag *flag = take_setting(order);
    if (!flag)
        return;
    if (!*order->rest && flag->placeholder) {
        console_error("give a value, as in /set %s %s; /unset takes one back", flag->name, flag->placeholder);
        return;
    }
    AUTO(json_object) *trial = copy_of(partner->settings);
    if (flag_set(flag, "", *order->rest ? order->rest : NULL, trial) ||
        settings_check(trial, partner->model, partner->plain))
        return;
    struct flag_key key = flag_key(flag);
    with(partner->settings, key.text, json_object_get(member(trial, key.text)));
    console_note("%s is now %s", flag->name, json_object_to_json_string(member(trial, key.text)));
}

static void unset(struct order *order)
{
    const struct flag *flag = take_setting(order);
    if (!flag)
        return;
    json_object_object_del(order->partner->settings, flag_key(flag).text);
    console_note("%s is back to its default", flag->name);
}

static void clear(struct order *order)
{
    json_object_array_del_idx(order->history, 0, length_of(order->history));
    console_note("The conversation is forgotten.");
}

static void help(struct order *order);

static const struct command {
    const char *name, *alias, *usage, *summary;
    void (*obey)(struct order *order); /* NULL leaves */
} commands[] = {
    { "/set", "/set", "/set [OPTION VALUE]", "set an option, such as system; or list them", set },
    { "/unset", "/unset", "/unset OPTION", "go back to its default", unset },
    { "/clear", "/clear", "/clear", "forget the conversation, and keep the options", clear },
    { "/help", "/?", "/help, /?", "show this help", help },
    { "/bye", "/exit", "/bye, /exit", "leave, as Ctrl-D does", NULL },
};

static void help(struct order *order)
{
    (void)order;
    AUTO(json_object) *table = table_new();
    for (size_t i = 0; i < COUNT(commands); i++)
        table_add(table, commands[i].usage, commands[i].summary);
    table_add(table, "\"\"\"", "begin and end a message of several lines");
    table_add(table, "Ctrl-C", "stop a reply and forget that turn; clear the line");
    table_add(table, "Up, Down, Ctrl-R", "bring back or search earlier lines");
    note_table(table);
}

bool slash_is_command(const char *text)
{
    if (*text++ != '/')
        return false;
    while (isalpha((unsigned char)*text) || *text == '?')
        text++;
    return !*text || strchr(SPACE, *text);
}

bool slash_obey(const struct partner *partner, struct json_object *history, const char *text)
{
    size_t size = strlen(text);
    while (size > 0 && strchr(SPACE, text[size - 1]))
        size--;
    AUTO_FREE char *words = formatted("%.*s", (int)size, text);
    struct order order = { partner, history, words };
    const char *name = take_word(&order);

    struct spelling spelling = { name };
    for (const struct command *command = commands; command < commands + COUNT(commands); command++) {
        if (same(name, command->name) || same(name, command->alias)) {
            if (command->obey)
                command->obey(&order);
            return command->obey != NULL;
        }
        spelling_consider(&spelling, command->name);
    }
    if (spelling.best)
        console_error("there is no command %s; did you mean %s?", name, spelling.best);
    else
        console_error("there is no command %s; /? lists them. To send it as a message, put a space before it", name);
    return true;
}
