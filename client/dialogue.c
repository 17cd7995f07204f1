#include "client/dialogue.h"

#include "client/console.h"
#include "client/editor.h"
#include "client/interrupt.h"
#include "client/slash.h"

#include <ctype.h>

static const char QUOTES[] = "\"\"\"";
enum { QUOTES_SIZE = sizeof QUOTES - 1 };

static bool is_blank(const char *text)
{
    return !text[strspn(text, " \t\n")];
}

/* Cuts the closing quotes off `text`, if they end it. */
static bool close_quotes(char *text)
{
    size_t size = strlen(text);
    while (size > 0 && isspace((unsigned char)text[size - 1]))
        size--;
    if (size < QUOTES_SIZE || strncmp(text + size - QUOTES_SIZE, QUOTES, QUOTES_SIZE) != 0)
        return false;
    size -= QUOTES_SIZE;
    text[size > 0 && text[size - 1] == '\n' ? size - 1 : size] = 0;
    return true;
}

/* Reads on from the opening quotes, at `opening` in *text, to the closing ones, and takes both pairs out. */
static enum entry read_quoted(struct editor *editor, char **text, size_t opening)
{
    AUTO_FREE char *body = formatted("%s", *text + opening + QUOTES_SIZE);
    while (!close_quotes(body)) {
        AUTO_FREE char *line = NULL;
        enum entry entry = editor_read(editor, ". ", &line);
        if (entry != ENTRY_LINE)
            return entry;
        AUTO_FREE char *before = body;
        body = formatted("%s\n%s", before, line);
    }
    AUTO_FREE char *first = *text;
    *text = formatted("%.*s%s", (int)opening, first, body + (*body == '\n'));
    return ENTRY_LINE;
}

/* Quotes count at the start of a message, and anywhere in a command, for the sake of `/set system """`. */
static enum entry read_message(struct editor *editor, char **ret, bool *is_command)
{
    enum entry entry = editor_read(editor, "> ", ret);
    if (entry != ENTRY_LINE)
        return entry;
    *is_command = slash_is_command(*ret);
    const char *quotes = strstr(*ret, QUOTES);
    return quotes && (quotes == *ret || *is_command) ? read_quoted(editor, ret, (size_t)(quotes - *ret)) : ENTRY_LINE;
}

static void take_turn(const struct partner *partner, struct json_object *history, const char *prompt)
{
    struct rpc *rpc = partner->rpc;
    int status = rpc_revive(rpc);
    if (!status)
        status = rpc_report(rpc, answer(partner, history, prompt));
    interrupt_forget();

    if (status == STATUS_INTERRUPTED)
        console_note("Stopped. That turn is forgotten.");
    else if (rpc_refused(rpc, ERR_CONTEXT_OVERFLOW) && length_of(history) > 0)
        console_note("That turn is forgotten. Send something shorter, or start afresh with /clear.");
    else if (status)
        console_note("That turn is forgotten. The up arrow brings your message back.");
    console_note("%s", "");
}

/* So that the model is ready by the time that the first message is. If this fails, so will the first turn. */
static void load_meanwhile(const struct partner *partner)
{
    struct json_object *options = with_text(NULL, "model", partner->name);
    with(options, "keep_alive", json_object_get(member(partner->settings, "keep_alive")));
    with(options, "pin", json_object_get(member(partner->settings, "pin")));
    rpc_post(partner->rpc, "load", options);
}

int dialogue_hold(const struct partner *partner)
{
    load_meanwhile(partner);
    AUTO(json_object) *history = json_object_new_array();
    AUTO(editor) *editor = editor_open();
    console_note("Send a message. /? shows help, and /bye or Ctrl-D leaves.");
    for (bool goes_on = true; goes_on && !console_is_broken();) {
        AUTO_FREE char *text = NULL;
        bool is_command = false;
        enum entry entry = read_message(editor, &text, &is_command);
        if (entry != ENTRY_LINE)
            goes_on = entry != ENTRY_END;
        else if (is_command)
            goes_on = slash_obey(partner, history, text);
        else if (!is_blank(text))
            take_turn(partner, history, text);
    }
    return 0;
}
