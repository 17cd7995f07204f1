#include "text/chat/format.h"

#include "proto/util/mem.h"
#include "text/chat/learn.h"
#include "text/parse/scan.h"
#include "text/unicode.h"

#include <stdio.h>

static const char *const spellings[MARKER_COUNT] = {
    [MARKER_THINK] = "<think>",
    [MARKER_THINK_END] = "</think>",
    [MARKER_RESPONSE] = "<response>",
    [MARKER_RESPONSE_END] = "</response>",
    [MARKER_TOOL_CALL] = "<tool_call>",
    [MARKER_TOOL_CALL_END] = "</tool_call>",
    [MARKER_GRANITE_CALL] = "<|tool_call|>",
    [MARKER_LLAMA_CALL] = "<|python_tag|>",
    [MARKER_FUNCTION] = "<function=",
    [MARKER_CALLS] = "",
    [MARKER_ONE_CALL] = "",
    [MARKER_FILLER] = "",
    [MARKER_START] = "<|start|>",
    [MARKER_CHANNEL] = "<|channel|>",
    [MARKER_CONSTRAIN] = "<|constrain|>",
    [MARKER_MESSAGE] = "<|message|>",
    [MARKER_END] = "<|end|>",
    [MARKER_RETURN] = "<|return|>",
    [MARKER_CALL] = "<|call|>",
};

static const char *const dialect_spellings[DIALECT_COUNT][MARKER_COUNT] = {
    [DIALECT_GEMMA] = { [MARKER_THINK] = "<|channel>", [MARKER_THINK_END] = "<channel|>" },
    [DIALECT_MISTRAL] = { [MARKER_THINK] = "[THINK]", [MARKER_THINK_END] = "[/THINK]" },
    [DIALECT_MUSE] = { [MARKER_END] = "<|eom|>", [MARKER_RETURN] = "<|eot|>" },
};

/* Formats that put more than a pair of tags around the reasoning, or that wrap the answer too. A template has one if it
 * writes the MARKER_THINK_END. */
static const char *const framings[][MARKER_START] = {
    /* Apriel */
    { "Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]", [MARKER_FILLER] = "[END FINAL RESPONSE]" },
    /* Command R7B, and Cohere's later models */
    { "<|START_THINKING|>", "<|END_THINKING|>", "<|START_RESPONSE|>", "<|END_RESPONSE|>" },
    { "<|START_THINKING|>", "<|END_THINKING|>", "<|START_TEXT|>", "<|END_TEXT|>" },
    /* Kimi K3 */
    { "<|open|>think<|sep|>", "<|close|>think<|sep|>", "<|open|>response<|sep|>",
      "<|close|>response<|sep|>", [MARKER_FILLER] = "<|close|>message<|sep|>" },
    /* Inkling */
    { "<|content_thinking|>", "<|end_message|>", "<|content_text|>",
      "<|end_message|>", [MARKER_FILLER] = "<|message_model|>" },
    /* Solar Open */
    { "<|think|>", "<|end|><|begin|>assistant", "<|content|>", "<|end|><|begin|>assistant" },
};

static const char *spelling_in(enum dialect dialect, enum marker marker)
{
    return dialect_spellings[dialect][marker] ?: spellings[marker];
}

static bool is_own(const struct chat_format *format, enum marker marker)
{
    return marker < MARKER_START && *format->own_spellings[marker];
}

struct str marker_spelling(const struct chat_format *format, enum marker marker)
{
    return str_of(is_own(format, marker) ? format->own_spellings[marker] : spelling_in(format->dialect, marker));
}

struct str chat_format_think_label(const struct chat_format *format)
{
    return str_of(format->dialect == DIALECT_GEMMA ? "thought" : "");
}

/* Its id, or -1. */
static int32_t find_special(const struct tokenizer *tokenizer, const char *spelling)
{
    int32_t id = tokenizer_find(tokenizer, str_of(spelling));
    return tokenizer_is_special(tokenizer, id) ? id : -1;
}

/* The template decides before the vocabulary does, since a fine-tune keeps the tokens of its base model. */
static enum dialect find_dialect(const struct chat_template *template, const struct tokenizer *tokenizer)
{
    if (chat_template_is_harmony(template))
        return DIALECT_USUAL;
    if (chat_template_mentions(template, "to=self") && chat_template_mentions(template, "<|eom|>"))
        return DIALECT_MUSE;
    for (enum dialect dialect = 0; dialect < DIALECT_MUSE; dialect++)
        if (chat_template_mentions(template, spelling_in(dialect, MARKER_THINK)) ||
            chat_template_mentions(template, spelling_in(dialect, MARKER_THINK_END)))
            return dialect;
    for (enum dialect dialect = 0; dialect < DIALECT_MUSE; dialect++)
        if (tokenizer_find(tokenizer, str_of(spelling_in(dialect, MARKER_THINK))) >= 0)
            return dialect;
    return DIALECT_USUAL;
}

static unsigned find_tags(const struct chat_template *template, const struct tokenizer *tokenizer, enum dialect dialect)
{
    const unsigned think = MARKER_BIT(MARKER_THINK) | MARKER_BIT(MARKER_THINK_END);
    const unsigned response = MARKER_BIT(MARKER_RESPONSE) | MARKER_BIT(MARKER_RESPONSE_END);
    unsigned found = 0;
    for (enum marker marker = 0; marker < MARKER_CALLS; marker++)
        if (chat_template_mentions(template, spelling_in(dialect, marker)) ||
            tokenizer_find(tokenizer, str_of(spelling_in(dialect, marker))) >= 0)
            found |= MARKER_BIT(marker);

    found = found & think ? found | think : found & ~response;
    for (size_t i = 0; i < COMMON_FORMAT_COUNT; i++)
        found |= found & common_tool_formats[i].detect ? common_tool_formats[i].implies : 0;
    return found;
}

/* An empty spelling takes the marker away. */
static void set_marker(struct chat_format *format, enum marker marker, struct str spelling)
{
    snprintf(format->own_spellings[marker], DELIMITER_SIZE, "%.*s", STR_ARGS(spelling));
    format->markers = spelling.size > 0 ? format->markers | MARKER_BIT(marker) : format->markers & ~MARKER_BIT(marker);
}

static bool writes(const struct chat_template *template, const char *shown, const char *text)
{
    return !text || strstr(shown, text) || chat_template_mentions(template, text);
}

static void find_own_reasoning(const struct chat_template *template, struct chat_format *format)
{
    static const enum marker framing_markers[] = { MARKER_THINK, MARKER_THINK_END, MARKER_RESPONSE, MARKER_RESPONSE_END,
                                                   MARKER_FILLER };
    AUTO_BUF struct buf shown = { 0 };
    if (chat_template_mentions(template, "reasoning") || chat_template_mentions(template, "thinking"))
        learn_reasoning_end(template, &shown);
    struct str end = buf_str(&shown), rest = end;
    for (size_t i = 0; i < COUNT(framings); i++) {
        if (!writes(template, end.at, framings[i][MARKER_THINK_END]) ||
            !writes(template, end.at, framings[i][MARKER_RESPONSE]))
            continue;
        for (size_t j = 0; j < COUNT(framing_markers); j++)
            set_marker(format, framing_markers[j], str_of(framings[i][framing_markers[j]] ?: ""));
        return;
    }
    /* Any other pair of tags, such as <seed:think> and </seed:think> */
    if (!take(&rest, "</") || take_until(&rest, "<> \n").size == 0 || !str_is(rest, ">") ||
        end.size >= DELIMITER_SIZE / 2 || str_is(end, spellings[MARKER_THINK_END]))
        return;
    AUTO_FREE char *opener = xformat("<%s", end.at + strlen("</"));
    set_marker(format, MARKER_THINK, str_of(opener));
    set_marker(format, MARKER_THINK_END, end);
}

/* Whether a delimiter inside a call starts with this text. */
static bool starts_inner_delimiter(const struct tool_format *calls, enum delimiter own, struct str text)
{
    for (enum delimiter which = 0; which < DELIMITER_COUNT; which++) {
        struct str other = after_spaces(str_of(calls->delimiters[which]));
        if (which != own && other.size >= text.size && memcmp(other.at, text.at, text.size) == 0)
            return true;
    }
    return false;
}

/* The shortest start of a delimiter that is whole tags and tells it from the others, or else its first word. */
static struct str opener_of(const struct tool_format *calls, enum delimiter which)
{
    struct str rest = after_spaces(str_of(calls->delimiters[which])), word = take_until(&rest, " \t\r\n" WILDCARDS);
    for (size_t size = 0; size < word.size;) {
        size += MAX(special_size(str_from(word, size)), 1);
        char last = word.at[size - 1 - (word.at[size - 1] == *SPECIAL_END)];
        if ((last == '>' || (last == ']' && size > 1)) &&
            !starts_inner_delimiter(calls, which, (struct str){ word.at, size }))
            return (struct str){ word.at, size };
    }
    return starts_inner_delimiter(calls, which, word) || word.size < strlen("<a>") ? str_of("") : word;
}

static bool set_call_markers(struct chat_format *format)
{
    const struct tool_format *calls = &format->own_calls;
    if (chat_format_is_harmony(format)) /* the header of a message announces its calls */
        return true;
    bool in_section = !is_blank(str_of(calls->delimiters[SECTION_OPEN]));
    struct str first = opener_of(calls, in_section ? SECTION_OPEN : CALL_OPEN), second = opener_of(calls, CALL_OPEN);
    set_marker(format, MARKER_CALLS, first);
    /* Models forget the section. A mere word would be too weak a sign of a call. */
    bool is_tag = second.size > 0 && strchr("<[" SPECIAL_BEGIN, second.at[0]);
    set_marker(format, MARKER_ONE_CALL, in_section && is_tag ? second : str_of(""));
    return first.size > 0;
}

bool chat_format_adopt_calls(struct chat_format *format, const struct tool_format *calls)
{
    format->calls = CALLS_OWN;
    format->own_calls = *calls;
    format->markers &= ~(MARKER_BIT(MARKER_TOOL_CALL) | MARKER_BIT(MARKER_TOOL_CALL_END) |
                         MARKER_BIT(MARKER_GRANITE_CALL) | MARKER_BIT(MARKER_LLAMA_CALL));
    return set_call_markers(format);
}

const struct tool_format *chat_format_calls(const struct chat_format *format)
{
    const struct tool_format *row = common_tool_formats;
    if (format->calls == CALLS_OWN)
        return &format->own_calls;
    while (row->detect && !(row->detect & format->markers))
        row++;
    return row;
}

/* Takes either a template or a tokenizer. */
static const struct tool_format *find_listed(const struct chat_template *template, const struct tokenizer *tokenizer)
{
    for (const struct listed_tool_format *row = listed_tool_formats; row->sign; row++)
        if (tokenizer ? tokenizer_find(tokenizer, str_of(row->sign)) >= 0 : chat_template_mentions(template, row->sign))
            return &row->format;
    return NULL;
}

/* The order is that of find_own_calls(), so that a reply in this syntax is read. */
const struct tool_format *chat_format_unshown_calls(const struct chat_template *template,
                                                    const struct tokenizer *tokenizer)
{
    const char *hermes = spellings[MARKER_TOOL_CALL];
    const struct tool_format *own = find_listed(template, NULL);
    if (!own &&
        (chat_template_mentions(template, hermes) || (tokenizer && tokenizer_find(tokenizer, str_of(hermes)) >= 0)))
        return &common_tool_formats[FORMAT_HERMES];
    own = own ?: find_listed(NULL, tokenizer);
    return own && own->shape != CALL_TAGS ? own : NULL;
}

static void find_own_calls(const struct chat_template *template, const struct tokenizer *tokenizer,
                           struct json_object *variables, struct chat_format *format)
{
    struct tool_format learnt;
    const struct tool_format *own = find_listed(template, NULL);
    enum learnt outcome =
        own || chat_format_is_harmony(format) ? LEARNT_COMMON : learn_calls(template, variables, format, &learnt);
    if (outcome == LEARNT_OWN)
        own = &learnt;
    bool unknown = (outcome == LEARNT_NOTHING || outcome == LEARNT_REFUSAL) && !chat_format_marks_calls(format);
    if (unknown)
        own = find_listed(NULL, tokenizer);
    if (own ? !chat_format_adopt_calls(format, own)
            : outcome == LEARNT_UNREADABLE ||
                  (unknown && outcome == LEARNT_REFUSAL && chat_template_mentions(template, "tool_calls")))
        format->calls = CALLS_UNREADABLE;
}

void chat_format_mark_specials(struct chat_format *format, const struct tokenizer *tokenizer)
{
    bool fits = true;
    for (enum delimiter which = 0; which < DELIMITER_COUNT; which++)
        fits &= delimiter_mark_specials(format->own_calls.delimiters[which], tokenizer);
    for (enum marker marker = 0; marker < MARKER_COUNT; marker++) {
        if (!(format->markers & MARKER_BIT(marker) & ~OWN_CALL_MARKERS))
            continue;
        if (!is_own(format, marker))
            format->special |=
                find_special(tokenizer, spelling_in(format->dialect, marker)) >= 0 ? MARKER_BIT(marker) : 0;
        else if (!delimiter_mark_specials(format->own_spellings[marker], tokenizer))
            set_marker(format, marker, str_of(""));
    }
    if (format->calls == CALLS_OWN && !(fits && set_call_markers(format)))
        format->calls = CALLS_UNREADABLE;
}

struct chat_format chat_format_of(const struct chat_template *template, const struct tokenizer *tokenizer,
                                  bool with_tools, struct json_object *variables)
{
    struct chat_format format = { .dialect = find_dialect(template, tokenizer) };
    format.markers = chat_template_is_harmony(template) ? HARMONY_MARKERS
                     : format.dialect == DIALECT_MUSE   ? MUSE_MARKERS
                                                        : find_tags(template, tokenizer, format.dialect);
    if (!chat_format_is_harmony(&format) && format.dialect == DIALECT_USUAL)
        find_own_reasoning(template, &format);
    if (with_tools)
        find_own_calls(template, tokenizer, variables, &format);
    chat_format_mark_specials(&format, tokenizer);
    return format;
}

bool chat_format_any_delimiter(const struct chat_format *format, bool (*visit)(const char *delimiter, void *context),
                               void *context)
{
    for (enum marker marker = 0; marker < MARKER_START; marker++)
        if (visit(format->own_spellings[marker], context))
            return true;
    for (enum delimiter which = 0; which < DELIMITER_COUNT; which++)
        if (visit(format->own_calls.delimiters[which], context))
            return true;
    return false;
}

bool chat_format_has_tools(const struct chat_template *template, const struct tokenizer *tokenizer)
{
    return learn_shows_tools(template) && chat_format_of(template, tokenizer, true, NULL).calls != CALLS_UNREADABLE;
}

/* A vocabulary may keep the markers of a sibling that reasons, so those count only if the template has them too. */
bool chat_format_has_reasoning(const struct chat_template *template, const struct tokenizer *tokenizer)
{
    struct chat_format format = chat_format_of(template, tokenizer, false, NULL);
    return chat_format_is_harmony(&format) || is_own(&format, MARKER_THINK) ||
           chat_template_mentions(template, spelling_in(format.dialect, MARKER_THINK)) ||
           chat_template_mentions(template, spelling_in(format.dialect, MARKER_THINK_END));
}

static void add_end(struct tokens *ends, int32_t id)
{
    if (id >= 0)
        tokens_add(ends, id);
}

/* <|end|> closes one message of a turn, and the answer is seldom the first. */
static void fix_harmony_end_tokens(const struct chat_format *format, const struct tokenizer *tokenizer,
                                   struct tokens *ends)
{
    int32_t message_end = tokenizer_find(tokenizer, marker_spelling(format, MARKER_END));
    size_t kept = 0;
    for (size_t i = 0; i < ends->count; i++)
        if (ends->ids[i] != message_end)
            ends->ids[kept++] = ends->ids[i];
    ends->count = kept;
    add_end(ends, tokenizer_find(tokenizer, marker_spelling(format, MARKER_RETURN)));
    add_end(ends, tokenizer_find(tokenizer, marker_spelling(format, MARKER_CALL)));
    add_end(ends, find_special(tokenizer, "<|endoftext|>"));
    add_end(ends, find_special(tokenizer, "<|end_of_text|>"));
}

void chat_format_fix_end_tokens(const struct chat_template *template, const struct tokenizer *tokenizer, bool listed,
                                struct tokens *ends)
{
    static const char *const of_turns[] = { "<|im_end|>",      "<|eot_id|>",       "<|eom_id|>",
                                            "<|end_of_text|>", "<|end|>",          "<end_of_turn>",
                                            "<turn|>",         "<|tool_response>", "<|observation|>" };
    static const char *const usual[] = { "<|endoftext|>", "<|end_of_text|>", "</s>",
                                         "<eos>",         "<|eom_id|>",      "<|mimo_audio_eod|>" };
    struct chat_format format = chat_format_of(template, tokenizer, false, NULL);
    if (chat_format_is_harmony(&format)) {
        fix_harmony_end_tokens(&format, tokenizer, ends);
        return;
    }
    const char *think_end = marker_spelling(&format, MARKER_THINK_END).at; /* Solar's has <|end|> in it */
    for (size_t i = 0; i < COUNT(of_turns); i++)
        if (chat_template_mentions(template, of_turns[i]) && !strstr(think_end, of_turns[i]))
            add_end(ends, find_special(tokenizer, of_turns[i]));
    /* GLM has no token for the end of a turn: it writes the next speaker's. */
    if (chat_template_mentions(template, "<|observation|>"))
        add_end(ends, find_special(tokenizer, "<|user|>"));
    for (size_t i = 0; i < COUNT(usual) && !listed; i++)
        add_end(ends, find_special(tokenizer, usual[i]));
}

/* Whether the template, and not the request, ended the prompt so. White space may follow. */
static bool prompt_ends_with(const struct chat_prompt *prompt, const char *ending)
{
    struct str text = buf_str(&prompt->text);
    size_t end = unicode_skip_spaces_back(text, text.size, 0), size = strlen(ending);
    return end >= size && memcmp(text.at + end - size, ending, size) == 0 && !prompt->literal.at[end - size];
}

enum reply_start chat_format_reply_start(const struct chat_format *format, const struct chat_prompt *prompt)
{
    if (prompt->continued == CONTINUED_REASONING &&
        (chat_format_is_harmony(format) || format->markers & MARKER_BIT(MARKER_THINK)))
        return REPLY_IN_REASONING;
    if (prompt->continued)
        return REPLY_IN_ANSWER;
    if (!chat_format_is_harmony(format)) {
        AUTO_BUF struct buf opener = { 0 };
        specials_spell(marker_spelling(format, MARKER_THINK), &opener);
        buf_add(&opener, chat_format_think_label(format));
        return prompt_ends_with(prompt, opener.at) ? REPLY_IN_REASONING : REPLY_AT_START;
    }
    if (prompt_ends_with(prompt, "<|channel|>analysis<|message|>") || prompt_ends_with(prompt, "to=self<|message|>"))
        return REPLY_IN_REASONING;
    return prompt_ends_with(prompt, spellings[MARKER_MESSAGE]) ? REPLY_IN_ANSWER : REPLY_AT_START;
}
