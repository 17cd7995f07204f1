/* notation.h: how a tool format spells its delimiters, and the keys and strings of a call's arguments, in a machine. */
#pragma once

#include "text/grammar/terminals.h"
#include "text/tool_format.h"

/* All is borrowed. */
struct notation {
    struct terminals *terminals;
    const struct tokenizer *tokenizer;
    const struct tool_format *format; /* NULL for plain JSON */
};

/* Ends the spelling of a bare key, so that none is the start of another. It stands for no byte. */
#define BARE_KEY_END SPECIAL_END

/* Each goes on from a state to a new one, which it returns. Where a delimiter has a newline, any white space will do.
 */
int32_t notation_text(const struct notation *notation, int32_t from, const char *delimiter);
int32_t notation_delimiter(const struct notation *notation, int32_t from, enum delimiter which);

/* Whether strings stand between two STRING_QUOTE, and the keys of JSON's objects are bare. */
static inline bool notation_has_quote(const struct notation *notation)
{
    return notation->format && *notation->format->delimiters[STRING_QUOTE];
}

/* Keeps those of the names that the reply parser gives back unchanged when they are bare keys. */
void notation_keep_bare_keys(const struct notation *notation, struct graph *names);

/* Whether the reply parser gives back a key of CALL_KEYWORDS unchanged. It takes more of the names
 * that the function declares than of others. */
bool notation_reads_keyword(const struct json_object *function, const char *name);

/* Appends the spelling of a declared key: of one of the arguments if `pair`, or else of a JSON object. */
void notation_spell_key(const struct notation *notation, bool pair, const char *name, struct buf *out);

/* These append a | and a pattern: for a delimiter, and for each that the reply parser would obey inside a string. */
void notation_ban(const char *delimiter, struct buf *pattern);
void notation_write_banned(const struct tool_format *format, struct buf *pattern);
