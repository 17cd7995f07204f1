/* format.h: a model's chat format: the markers that set its reasoning and its tool calls apart from its answer, and
 * that end its turn. They are found in its chat template and its vocabulary, since fine-tunes of one family differ. */
#pragma once

#include "text/chat/template.h"
#include "text/tool_format.h"

/* No spelling is the start of another. */
enum marker {
    MARKER_THINK,
    MARKER_THINK_END,
    MARKER_RESPONSE,
    MARKER_RESPONSE_END,
    MARKER_TOOL_CALL,
    MARKER_TOOL_CALL_END,
    MARKER_GRANITE_CALL,
    MARKER_LLAMA_CALL,
    MARKER_FUNCTION,
    /* These have only a model's own spellings. */
    MARKER_CALLS,    /* the start of its tool format's SECTION_OPEN */
    MARKER_ONE_CALL, /* the start of its CALL_OPEN */
    MARKER_FILLER,   /* frames the parts of a reply, and says nothing */
    /* Harmony's markers. A chat format has either these or those above. */
    MARKER_START,
    MARKER_CHANNEL,
    MARKER_CONSTRAIN,
    MARKER_MESSAGE,
    MARKER_END,
    MARKER_RETURN,
    MARKER_CALL,
    MARKER_COUNT,
};

/* A set of markers is a union of these. */
#define MARKER_BIT(marker) (1u << (marker))
#define OWN_CALL_MARKERS (MARKER_BIT(MARKER_CALLS) | MARKER_BIT(MARKER_ONE_CALL))
#define HARMONY_MARKERS (MARKER_BIT(MARKER_COUNT) - MARKER_BIT(MARKER_START))

/* Some models spell a few markers in their own way. */
enum dialect {
    DIALECT_USUAL,
    DIALECT_GEMMA,   /* <|channel>thought ... <channel|> */
    DIALECT_MISTRAL, /* [THINK] ... [/THINK] */
    DIALECT_MUSE, /* harmony without channels: reasoning is a message to=self, and <|eom|> and <|eot|> end messages */
    DIALECT_COUNT,
};

#define MUSE_MARKERS \
    (MARKER_BIT(MARKER_START) | MARKER_BIT(MARKER_MESSAGE) | MARKER_BIT(MARKER_END) | MARKER_BIT(MARKER_RETURN))

struct chat_format {
    unsigned markers;
    unsigned special; /* the markers that are special tokens, and so are mere text when other tokens spell them */
    enum dialect dialect;
    char own_spellings[MARKER_START][DELIMITER_SIZE]; /* delimiters; one that is empty leaves it to the dialect */
    enum { CALLS_COMMON, CALLS_OWN, CALLS_UNREADABLE } calls;
    struct tool_format own_calls;
};

struct str marker_spelling(const struct chat_format *format, enum marker marker);

/* The word that follows MARKER_THINK and is no part of the reasoning. It is empty in most dialects. */
struct str chat_format_think_label(const struct chat_format *format);

/* The template may be NULL. Calls of the model's own are looked for only `with_tools`. `variables` are the request's
 * chat_template_kwargs, or NULL. It renders the template, so it is for a worker. */
struct chat_format chat_format_of(const struct chat_template *template, const struct tokenizer *tokenizer,
                                  bool with_tools, struct json_object *variables);

/* Gives the chat format a tool format of its own, and the markers for it. False if nothing marks such calls. */
MUST_USE bool chat_format_adopt_calls(struct chat_format *format, const struct tool_format *calls);

/* Finds which of the markers, and which parts of the model's own delimiters, are special tokens. */
void chat_format_mark_specials(struct chat_format *format, const struct tokenizer *tokenizer);

/* Calls `visit` with each delimiter that is the model's own, until that returns true. Returns whether it did. */
bool chat_format_any_delimiter(const struct chat_format *format, bool (*visit)(const char *delimiter, void *context),
                               void *context);

const struct tool_format *chat_format_calls(const struct chat_format *format);

/* The syntax in which to write calls that the template does not show: Hermes's, or a listed one that is not made of
 * tags. NULL if neither the template nor the tokenizer, which may be NULL, has a sign of such a one. */
const struct tool_format *chat_format_unshown_calls(const struct chat_template *template,
                                                    const struct tokenizer *tokenizer);

/* Whether a marker announces each call. */
static inline bool chat_format_marks_calls(const struct chat_format *format)
{
    return chat_format_calls(format) != &common_tool_formats[FORMAT_LLAMA];
}

/* For a model's capabilities: whether a request may have tools, and whether the template knows of reasoning. */
bool chat_format_has_tools(const struct chat_template *template, const struct tokenizer *tokenizer);
bool chat_format_has_reasoning(const struct chat_template *template, const struct tokenizer *tokenizer);

static inline bool chat_format_is_harmony(const struct chat_format *format)
{
    return format->markers & HARMONY_MARKERS;
}

/* Completes the list of tokens that end a reply, which configs often leave short. `listed` says whether it is that of a
 * generation_config.json. */
void chat_format_fix_end_tokens(const struct chat_template *template, const struct tokenizer *tokenizer, bool listed,
                                struct tokens *ends);

/* Where the prompt leaves its reply to start. An infill ends at any special token. */
enum reply_start { REPLY_AT_START, REPLY_IN_REASONING, REPLY_IN_ANSWER, REPLY_IN_INFILL };

enum reply_start chat_format_reply_start(const struct chat_format *format, const struct chat_prompt *prompt);
