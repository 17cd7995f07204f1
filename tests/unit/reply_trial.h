/* reply_trial.h: parses a reply that is cut into tokens at random, for the tests and the fuzzer. */
#pragma once

#include "text/parse/reply.h"

#include <assert.h>

#define TRIAL_TOOLS                                                                                            \
    "[{'function': {'name': 'clock'}}, {'function': {'name': 'forecast', 'parameters': {'properties': {"       \
    "'city': {'type': 'string'}, 'days': {'type': 'integer'}, 'metric': {'type': 'boolean'},"                  \
    "'hours': {'type': ['array', 'string']}, 'note': {'anyOf': [{'type': 'string'}, {'type': 'null'}]},"       \
    "'unit': {'$ref': '#/$defs/unit'}, 'loop': {'oneOf': [{'$ref': '#/properties/loop'}, {'$ref': '#/no'}]}}," \
    "'$defs': {'unit': {'enum': ['1', '2']}}}}}]"

/* Every marker but harmony's and a model's own. Those with bars are special tokens. */
#define TAG_FORMAT                                                                                    \
    {                                                                                                 \
        MARKER_BIT(MARKER_CALLS) - 1, MARKER_BIT(MARKER_GRANITE_CALL) | MARKER_BIT(MARKER_LLAMA_CALL) \
    }

static inline struct reply_rules reply_trial_rules(unsigned choices, struct json_object *tools)
{
    static const struct str stops[] = { { "Hi ", 3 }, { "\n\n", 2 }, { "</tool_call>", 12 } };
    struct chat_format format =
        choices & 1 ? (struct chat_format){ HARMONY_MARKERS, HARMONY_MARKERS } : (struct chat_format)TAG_FORMAT;
    format.dialect = choices & 1 ? (choices & 256 ? DIALECT_MUSE : DIALECT_USUAL) : (choices >> 8 & 3) % DIALECT_MUSE;
    if (format.dialect == DIALECT_MUSE)
        format.markers = format.special = MUSE_MARKERS;
    if (choices & 2)
        format.special = choices & 4 ? format.markers : 0;
    return (struct reply_rules){
        .format = format,
        .start = choices & 8 ? REPLY_IN_REASONING : REPLY_AT_START,
        .tools = choices & 48 ? tools : NULL,
        .stops = stops,
        .stop_count = choices & 64 ? COUNT(stops) : 0,
        .endless = choices & 128,
        .streams_arguments = choices & 1024,
    };
}

/* Shortens the text to a special token of the delimiter, if it starts with one. */
static inline bool trial_find_special(const char *delimiter, void *context)
{
    struct str *text = context;
    for (const char *at = delimiter; (at = strchr(at, *SPECIAL_BEGIN)); at++) {
        size_t size = special_size(str_of(at)) - 2;
        if (size <= text->size && memcmp(at + 1, text->at, size) == 0) {
            text->size = size;
            return true;
        }
    }
    return false;
}

/* The size of the special token that the text starts with, or 0. */
static inline size_t trial_special_at(const struct chat_format *format, const char *at, const char *end)
{
    for (enum marker marker = 0; marker < MARKER_COUNT && (*at == '<' || *at == '['); marker++) {
        struct str spelling = marker_spelling(format, marker);
        if (format->special & MARKER_BIT(marker) && (size_t)(end - at) >= spelling.size &&
            memcmp(at, spelling.at, spelling.size) == 0)
            return spelling.size;
    }
    struct str text = { at, (size_t)(end - at) };
    return strchr("<[\xef", *at) && chat_format_any_delimiter(format, trial_find_special, &text) ? text.size : 0;
}

static inline char *trial_outcome(const struct message *message, bool ended)
{
    struct buf out = { 0 };
    buf_add(&out, str_of(message->reasoning.size ? "(" : ""));
    buf_add(&out, buf_str(&message->reasoning));
    buf_add(&out, str_of(message->reasoning.size ? ")" : ""));
    buf_add(&out, buf_str(&message->content));
    for (const struct tool_call *call = message->calls; call && call < message->calls + message->call_count; call++) {
        AUTO(json_object) *arguments = NULL;
        struct err err;
        int parsed = call->incomplete ? 0 : json_parse(buf_str(&call->arguments), &arguments, &err);
        assert(call->incomplete || (parsed == 0 && json_object_is_type(arguments, json_type_object)));
        assert(call == message->calls || strcmp(call->id, call[-1].id) != 0);
        buf_format(&out, "[%s %s%s]", call->name, buf_str(&call->arguments).at, call->incomplete ? "..." : "");
    }
    buf_format(&out, "%s", ended ? "$" : "");
    assert(str_valid_utf8(buf_str(&out)) == out.size);
    for (size_t i = 0; i < out.size; i++)
        out.at[i] = out.at[i] ? out.at[i] : '0';
    return out.at;
}

/* What its deltas add up to, written (reasoning)content[name arguments], and then $ if the reply ended itself.
 * Three dots follow the arguments of a call that is incomplete.
 * With seed 0 only special tokens cut the text, and with 1 each byte is a token. The caller frees the result. */
static inline char *reply_trial(const struct reply_rules *rules, struct str text, bool cut, uint64_t seed)
{
    AUTO_MESSAGE struct message message = { 0 };
    AUTO_MESSAGE struct message deltas = { 0 };
    struct message_mark mark = { 0 };
    struct reply *reply = reply_new(rules, &message);
    bool ended = false;
    uint64_t random = seed;
    for (const char *at = text.at, *end = at + text.size; at < end && !ended;) {
        random = random * 6364136223846793005 + 1442695040888963407;
        size_t special = trial_special_at(&rules->format, at, end), size = MAX(special, 1);
        size_t most = seed == 0 ? SIZE_MAX : seed == 1 ? 1 : 1 + (random >> 60);
        while (!special && size < most && at + size < end && !trial_special_at(&rules->format, at + size, end))
            size++;
        ended = (special ? reply_add_special : reply_add)(reply, (struct str){ at, size });
        at += size;
        message_add_delta(&message, &mark, &deltas);
        const struct tool_call *last = message.call_count > 0 ? &message.calls[message.call_count - 1] : NULL;
        assert(!last || (last->incomplete ? rules->streams_arguments && str_is_utf8(buf_str(&last->arguments))
                                          : last->arguments.size > 0));
    }
    reply_finish(reply, cut);
    reply_free(reply);
    message_add_delta(&message, &mark, &deltas);
    assert(str_equal(buf_str(&deltas.content), buf_str(&message.content)));
    assert(str_equal(buf_str(&deltas.reasoning), buf_str(&message.reasoning)));
    return trial_outcome(&deltas, ended);
}
