#include "client/chat/repl.h"

#include "client/chat/slash.h"
#include "client/term/console.h"
#include "client/term/editor.h"
#include "client/term/interrupt.h"

#include <ctype.h>

static const char QUOTES[] = "\"\"\"";
enum { QUOTES_SIZE = sizeof QUOTES - 1 };

static bool is_blank(const char *text)
{
    return !text[strspn(text, " \t\n")];
}

/* The closing quotes that end `text`, or NULL. */
static const char *closing_quotes(const char *text)
{
    const char *end = text + strlen(text);
    while (end > text && isspace((unsigned char)end[-1]))
        end--;
    return end - text >= QUOTES_SIZE && strncmp(end - QUOTES_SIZE, QUOTES, QUOTES_SIZE) == 0 ? end - QUOTES_SIZE : NULL;
}

/* Quotes count at the start of a message, and anywhere in a command, for the sake of `/set system """`. */
static const char *opening_quotes(const char *typed)
{
    const char *quotes = strstr(typed, QUOTES);
    return quotes == typed || slash_is_command(typed) ? quotes : NULL;
}

static bool is_unfinished(const char *typed)
{
    const char *opening = opening_quotes(typed);
    return opening && !closing_quotes(opening + QUOTES_SIZE);
}

/* Strips the quotes. If they stand on a line of their own, that line goes too. */
static char *unquoted(const char *typed)
{
    const char *opening = opening_quotes(typed);
    if (!opening)
        return xstrdup(typed);
    const char *start = opening + QUOTES_SIZE, *end = closing_quotes(start);
    start += *start == '\n';
    end -= end > start && end[-1] == '\n';
    return xformat("%.*s%.*s", (int)(opening - typed), typed, (int)(end - start), start);
}

/* Reads one line, or as many as it takes to close its quotes. The caller frees *typed in any case. */
static enum editor_result read_message(struct editor *editor, char **typed)
{
    enum editor_result entry = editor_read(editor, "> ", typed);
    while (entry == EDITOR_LINE && is_unfinished(*typed)) {
        AUTO_FREE char *before = *typed;
        AUTO_FREE char *line = NULL;
        entry = editor_read(editor, ". ", &line);
        *typed = xformat("%s\n%s", before, line ? line : "");
    }
    return entry;
}

static int send_message(const struct session *session, const struct user_message *message)
{
    AUTO(json_object) *prompt = message_content(message);
    int status = rpc_reconnect(session->rpc);
    return status ? status : rpc_report(session->rpc, reply_generate(session, message->history, prompt));
}

static void take_turn(const struct session *session, struct user_message *message, const char *text)
{
    bool had_media = message->has_media;
    int unread = message_add_typed(message, session, text), status = unread ?: send_message(session, message);
    message_clear(message);
    interrupt_clear();

    if (status == STATUS_INTERRUPTED)
        console_note("Stopped. That turn is forgotten.");
    else if (!unread && rpc_refused(session->rpc, ERR_CONTEXT_OVERFLOW) && json_length(message->history) > 0)
        console_note("That turn is forgotten. Send something shorter, or start afresh with /clear.");
    else if (status)
        console_note("That turn is forgotten. The up arrow brings your message back.");
    if (status && had_media)
        console_note("Use /attach again for the files that were to go with it.");
    console_note("%s", "");
}

/* Starts to load the model while the user types. A failure is left for the first turn to report. */
static void preload(const struct session *session)
{
    struct json_object *options = json_set_text(NULL, "model", session->name);
    json_set(options, "keep_alive", json_object_get(json_get(session->settings, "keep_alive")));
    json_set(options, "pin", json_object_get(json_get(session->settings, "pin")));
    json_set(options, "quantize", json_object_get(json_get(session->settings, "quantize")));
    rpc_send(session->rpc, "load", options);
}

int repl_run(const struct session *session, struct user_message *message)
{
    preload(session);
    AUTO(json_object) *history = message->history = json_object_new_array();
    AUTO(editor) *editor = editor_open();
    console_note("Send a message. /? shows help, and /bye or Ctrl-D leaves.");
    for (bool goes_on = true; goes_on && !console_is_broken();) {
        AUTO_FREE char *typed = NULL;
        enum editor_result entry = read_message(editor, &typed);
        goes_on = entry != EDITOR_EOF;
        if (entry != EDITOR_LINE || is_blank(typed))
            continue;
        editor_add_history(editor, typed);
        AUTO_FREE char *text = unquoted(typed);
        if (slash_is_command(typed))
            goes_on = slash_run(session, message, text);
        else if (!is_blank(text))
            take_turn(session, message, text);
    }
    message->history = NULL;
    return 0;
}
