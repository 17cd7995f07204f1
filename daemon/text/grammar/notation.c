#include "text/grammar/notation.h"

#include "text/parse/loose_json.h"
#include "text/parse/scan.h"
#include "text/parse/tools.h"

#include <ctype.h>

/* Longer than the id of a call. */
enum { MAX_WILDCARD = 32 };

static int32_t add_wildcard(struct graph *machine, int32_t from, const char *ranges)
{
    int32_t character = graph_state(machine);
    for (; *ranges; ranges += 2)
        graph_add(machine, (struct edge){ character, FINAL, EDGE_RANGE, ranges[0], ranges[1] });
    int32_t word = graph_state(machine), more = graph_call(machine, word, character);
    graph_add(machine, (struct edge){ more, more, EDGE_CALL, character, MAX_WILDCARD - 1 });
    graph_link(machine, more, FINAL);
    return graph_call(machine, from, word);
}

static int32_t add_type(struct graph *machine, int32_t from)
{
    static const char *const types[] = { "number", "boolean", "null", "array", "object" };
    int32_t end = graph_state(machine);
    for (size_t i = 0; i < COUNT(types); i++)
        graph_link(machine, graph_text(machine, from, types[i]), end);
    return end;
}

int32_t notation_text(const struct notation *notation, int32_t from, const char *delimiter)
{
    struct graph *machine = notation->terminals->machine;
    from = graph_then(machine, from, EDGE_EMPTY, 0, 0);
    for (struct str rest = str_of(delimiter); rest.size > 0;) {
        size_t size = special_size(rest);
        if (size > 0) {
            int32_t token = tokenizer_find(notation->tokenizer, (struct str){ rest.at + 1, size - 2 });
            from = graph_then(machine, from, EDGE_TOKEN, token, 0);
        } else if (rest.at[0] == '\n') {
            size = rest.size - after_spaces(rest).size;
            from = terminals_space(notation->terminals, from);
        } else if (rest.at[0] == *ANY_TYPE) {
            from = add_type(machine, from);
        } else if (rest.at[0] == *ANY_WORD || rest.at[0] == *ANY_NUMBER) {
            from = add_wildcard(machine, from, rest.at[0] == *ANY_WORD ? "09AZaz__--" : "09");
        } else {
            from = graph_bytes(machine, from, (struct str){ rest.at, 1 });
        }
        rest = str_from(rest, MAX(size, 1));
    }
    return from;
}

int32_t notation_delimiter(const struct notation *notation, int32_t from, enum delimiter which)
{
    return notation_text(notation, from, notation->format->delimiters[which]);
}

void notation_keep_bare_keys(const struct notation *notation, struct graph *names)
{
    const char *pattern =
        notation->format->shape == CALL_TAGS ? "^[^\\0- <>\"']([^\\0-\\x1f<>]*[^\\0- <>])?$" : "^[A-Za-z0-9_.-]+$";
    AUTO_GRAPH struct graph readable = pattern_language(names->budget, str_of(pattern));
    language_keep(names, &readable);
}

bool notation_reads_keyword(const struct json_object *function, const char *name)
{
    bool plain = true;
    for (const unsigned char *at = (const unsigned char *)name; *at; at++) {
        if (*at < ' ' || strchr("=,(){}<>\"'", *at))
            return false;
        plain &= isalnum(*at) || strchr("_.-", *at);
    }
    return *name && trimmed(str_of(name)).size == strlen(name) && (plain || tools_parameter(function, str_of(name)));
}

static bool is_identifier(const char *name)
{
    const char *end = name;
    while (isalnum((unsigned char)*end) || (*end && strchr("_.-$", *end)))
        end++;
    return end > name && !*end;
}

void notation_spell_key(const struct notation *notation, bool pair, const char *name, struct buf *out)
{
    if (pair || (notation_has_quote(notation) && is_identifier(name)))
        buf_format(out, "%s" BARE_KEY_END, name);
    else
        json_text_quote(str_of(name), out);
}

/* Its first word is enough. Ordinary tokens cannot spell one that has a special token. */
void notation_ban(const char *delimiter, struct buf *pattern)
{
    struct str rest = after_spaces(str_of(delimiter)), word = take_until(&rest, " \t\r\n" WILDCARDS);
    if (word.size == 0 || memchr(word.at, *SPECIAL_BEGIN, word.size))
        return;
    buf_add(pattern, str_of("|"));
    for (size_t i = 0; i < word.size; i++)
        buf_format(pattern, "%s%c", strchr("\\^$.|?*+()[]{}", word.at[i]) ? "\\" : "", word.at[i]);
}

void notation_write_banned(const struct tool_format *format, struct buf *pattern)
{
    static const enum delimiter tags[] = { VALUE_CLOSE, KEY_OPEN, CALL_CLOSE };
    for (size_t i = 0; i < COUNT(tags) && format->shape == CALL_TAGS; i++)
        notation_ban(format->delimiters[tags[i]], pattern);
    notation_ban(format->delimiters[STRING_QUOTE], pattern);
    notation_ban(format->cdata ? CDATA_OPEN : "", pattern);
}
