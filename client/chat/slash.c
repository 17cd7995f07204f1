#include "client/chat/slash.h"

#include "client/settings.h"
#include "client/suggest.h"
#include "client/term/console.h"
#include "client/term/interrupt.h"
#include "client/term/table.h"

#include <ctype.h>

static const char SPACE[] = " \t\n";

struct command_line {
    const struct session *session;
    struct user_message *message;
    char *rest; /* the text after the words that have been taken */
};

static char *take_word(struct command_line *command_line)
{
    char *word = command_line->rest, *end = word + strcspn(word, SPACE);
    command_line->rest = end + strspn(end, SPACE);
    *end = 0;
    return word;
}

static void note_table(const struct json_object *table)
{
    AUTO_FREE char *text = table_text(table, "  ");
    console_note("%s", text);
}

/* Also accepts Ollama's form, `/set parameter num_ctx 4096`. */
static const char *take_setting_name(struct command_line *command_line)
{
    static const struct {
        const char *theirs, *ours;
    } synonyms[] = { { "num_ctx", "context-size" },
                     { "num_predict", "max-tokens" },
                     { "repeat_penalty", "repetition-penalty" } };
    const char *name = take_word(command_line);
    if (text_equal(name, "parameter"))
        name = take_word(command_line);
    for (size_t i = 0; i < COUNT(synonyms); i++)
        if (text_equal(name, synonyms[i].theirs))
            return synonyms[i].ours;
    return name + strspn(name, "-");
}

/* Takes a setting's name, and tells the user if there is no such setting. */
static const struct flag *take_setting(struct command_line *command_line)
{
    const char *name = take_setting_name(command_line);
    const struct flag *found = flag_find(settings_flags, name);
    if (found)
        return found;
    struct suggestion suggestion = { name };
    for (const struct flag *flag = settings_flags; flag->name; flag++)
        suggest_consider(&suggestion, flag->name);
    if (suggestion.best)
        console_error("there is no option \"%s\"; did you mean %s?", name, suggestion.best);
    else
        console_error("there is no option \"%s\"; /? set lists them", name);
    return NULL;
}

static void unescape(char *text)
{
    char *out = text;
    for (const char *at = text; *at; at++) {
        bool escaped = at[0] == '\\' && at[1] && strchr("nt\\", at[1]);
        at += escaped;
        *out++ = escaped && *at == 'n' ? '\n' : escaped && *at == 't' ? '\t' : *at;
    }
    *out = 0;
}

/* Takes the rest of the line, without one pair of quotes. Returns NULL if nothing is left. */
static const char *take_value(struct command_line *command_line, const struct flag *flag)
{
    char *value = command_line->rest;
    size_t size = strlen(value);
    if (size >= 2 && strchr("\"'", *value) && value[size - 1] == *value) {
        value[size - 1] = 0;
        value++;
    }
    if (text_equal(flag->name, "stop"))
        unescape(value);
    return size ? value : NULL;
}

static void show_setting(const struct flag *flag, const char *verb, struct json_object *value)
{
    AUTO_FREE char *shown = settings_shown(flag, value);
    console_note("%s %s %s", flag->name, verb, shown);
}

static void show_settings(struct json_object *settings)
{
    json_object_object_foreach (settings, key, value)
        show_setting(flag_find(settings_flags, key), "is", value);
    console_note("%s at their defaults; /? set lists them.",
                 json_object_object_length(settings) ? "The other options are" : "All options are");
}

static void set(struct command_line *command_line)
{
    const struct session *session = command_line->session;
    if (!*command_line->rest) {
        show_settings(session->settings);
        return;
    }
    const struct flag *flag = take_setting(command_line);
    if (!flag)
        return;
    const char *value = take_value(command_line, flag);
    if (!value && flag->placeholder) {
        console_error("give a value, as in /set %s %s; /unset takes one back", flag->name, flag->placeholder);
        return;
    }
    AUTO(json_object) *trial = json_copy(session->settings);
    if (flag_set(flag, "", value, trial) || settings_check_output(trial, session->json) ||
        settings_check_model(trial, session->model, session->plain))
        return;
    struct flag_key key = flag_key(flag);
    json_set(session->settings, key.text, json_object_get(json_get(trial, key.text)));
    show_setting(flag, "is now", json_get(trial, key.text));
}

static void unset(struct command_line *command_line)
{
    const struct flag *flag = take_setting(command_line);
    if (!flag)
        return;
    json_object_object_del(command_line->session->settings, flag_key(flag).text);
    console_note("%s is back to its default", flag->name);
}

static void attach(struct command_line *command_line)
{
    if (!*command_line->rest)
        console_error("give a path or a URL, as in /attach photo.jpg");
    else if (command_line->session->plain)
        console_error("plain completion takes only text, since media need a chat template");
    else if (message_attach(command_line->message, command_line->rest) == 0)
        console_note("It goes with your next message.");
    interrupt_clear();
}

static void clear(struct command_line *command_line)
{
    json_object_array_del_idx(command_line->message->history, 0, json_length(command_line->message->history));
    message_clear(command_line->message);
    console_note("The conversation is forgotten.");
}

static void help(struct command_line *command_line);

static const struct command {
    const char *names[3], *usage, *summary;
    void (*run)(struct command_line *command_line); /* NULL for the command that ends the chat */
} commands[] = {
    { { "/set" }, "/set [OPTION VALUE]", "set an option, such as system; or show those set", set },
    { { "/unset" }, "/unset OPTION", "go back to its default", unset },
    { { "/attach" }, "/attach FILE", "add a file or a URL to the next message", attach },
    { { "/clear" }, "/clear", "forget the conversation, and keep the options", clear },
    { { "/help", "/?" }, "/help, /? [set]", "show this help, or list the options", help },
    { { "/bye", "/exit", "/quit" }, "/bye, /exit, /quit", "leave, as Ctrl-D does", NULL },
};

static bool is_called(const struct command *command, const char *name)
{
    for (size_t i = 0; i < COUNT(command->names) && command->names[i]; i++)
        if (text_equal(name, command->names[i]))
            return true;
    return false;
}

static void describe_commands(struct json_object *table)
{
    for (size_t i = 0; i < COUNT(commands); i++)
        table_add(table, commands[i].usage, commands[i].summary);
    table_add(table, "\"\"\"", "begin and end a message of several lines");
    table_add(table, "Drop or name a file", "attach an image, a video or a sound");
    table_add(table, "Space, then /", "send a message that starts with a slash");
    table_add(table, "Ctrl-C", "stop a reply and forget that turn; clear the line");
    table_add(table, "Up, Down, Ctrl-R", "bring back or search earlier lines");
}

static void help(struct command_line *command_line)
{
    AUTO(json_object) *table = table_new();
    const char *topic = take_word(command_line);
    if (text_equal(topic, "set") || text_equal(topic, "/set"))
        flag_describe(settings_flags, "/set ", table);
    else
        describe_commands(table);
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

bool slash_run(const struct session *session, struct user_message *message, const char *text)
{
    size_t size = strlen(text);
    while (size > 0 && strchr(SPACE, text[size - 1]))
        size--;
    AUTO_FREE char *words = xformat("%.*s", (int)size, text);
    struct command_line command_line = { session, message, words };
    const char *name = take_word(&command_line);

    struct suggestion suggestion = { name };
    for (const struct command *command = commands; command < commands + COUNT(commands); command++) {
        if (is_called(command, name)) {
            if (command->run)
                command->run(&command_line);
            return command->run != NULL;
        }
        suggest_consider(&suggestion, command->names[0]);
    }
    if (suggestion.best)
        console_error("there is no command %s; did you mean %s?", name, suggestion.best);
    else
        console_error("there is no command %s; /? lists them. To send it as a message, put a space before it", name);
    return true;
}
