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

/* Quotes on a line of their own take that line with them. */
static char *unquoted(const char *typed)
{
    const char *opening = opening_quotes(typed);
    if (!opening)
        return formatted("%s", typed);
    const char *start = opening + QUOTES_SIZE, *end = closing_quotes(start);
    start += *start == '\n';
    end -= end > start && end[-1] == '\n';
    return formatted("%.*s%.*s", (int)(opening - typed), typed, (int)(end - start), start);
}

/* One line, or as many as it takes to close its quotes. The caller frees *typed in any case. */
static enum entry read_message(struct editor *editor, char **typed)
{
    enum entry entry = editor_read(editor, "> ", typed);
    while (entry == ENTRY_LINE && is_unfinished(*typed)) {
        AUTO_FREE char *before = *typed;
        AUTO_FREE char *line = NULL;
        entry = editor_read(editor, ". ", &line);
        *typed = formatted("%s\n%s", before, line ? line : "");
    }
    return entry;
}

static int send_letter(const struct partner *partner, const struct letter *letter)
{
    AUTO(json_object) *prompt = letter_content(letter);
    int status = rpc_revive(partner->rpc);
    return status ? status : rpc_report(partner->rpc, answer(partner, letter->history, prompt));
}

static void take_turn(const struct partner *partner, struct letter *letter, const char *text)
{
    bool had_media = letter->has_media;
    int unread = letter_add_typed(letter, partner, text), status = unread ?: send_letter(partner, letter);
    letter_clear(letter);
    interrupt_forget();

    if (status == STATUS_INTERRUPTED)
        console_note("Stopped. That turn is forgotten.");
    else if (!unread && rpc_refused(partner->rpc, ERR_CONTEXT_OVERFLOW) && length_of(letter->history) > 0)
        console_note("That turn is forgotten. Send something shorter, or start afresh with /clear.");
    else if (status)
        console_note("That turn is forgotten. The up arrow brings your message back.");
    if (status && had_media)
        console_note("Use /attach again for the files that were to go with it.");
    console_note("%s", "");
}

/* So that the model is ready by the time that the first message is. If this fails, so will the first turn. */
static void load_meanwhile(const struct partner *partner)
{
    struct json_object *options = with_text(NULL, "model", partner->name);
    with(options, "keep_alive", json_object_get(member(partner->settings, "keep_alive")));
    with(options, "pin", json_object_get(member(partner->settings, "pin")));
    with(options, "quantize", json_object_get(member(partner->settings, "quantize")));
    rpc_post(partner->rpc, "load", options);
}

int dialogue_hold(const struct partner *partner, struct letter *letter)
{
    load_meanwhile(partner);
    AUTO(json_object) *history = letter->history = json_object_new_array();
    AUTO(editor) *editor = editor_open();
    console_note("Send a message. /? shows help, and /bye or Ctrl-D leaves.");
    for (bool goes_on = true; goes_on && !console_is_broken();) {
        AUTO_FREE char *typed = NULL;
        enum entry entry = read_message(editor, &typed);
        goes_on = entry != ENTRY_END;
        if (entry != ENTRY_LINE || is_blank(typed))
            continue;
        editor_remember(editor, typed);
        AUTO_FREE char *text = unquoted(typed);
        if (slash_is_command(typed))
            goes_on = slash_obey(partner, letter, text);
        else if (!is_blank(text))
            take_turn(partner, letter, text);
    }
    letter->history = NULL;
    return 0;
}
