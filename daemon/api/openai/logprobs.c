#include "api/openai/logprobs.h"

#include "api/http/body.h"
#include "proto/util/mem.h"

static struct str bytes_of(struct json_object *pair)
{
    return json_str(json_item(pair, 0));
}

static double score_of(struct json_object *pair)
{
    return json_object_get_double(json_item(pair, 1));
}

static struct buf *next_item(struct buf *list)
{
    buf_add(list, str_of(list->size ? "," : ""));
    return list;
}

/* A token that is part of a character is spelt as OpenAI spells it, which keeps such tokens apart as keys. */
static void write_token(struct buf *out, struct str bytes)
{
    if (str_is_utf8(bytes)) {
        body_write_text(out, bytes);
        return;
    }
    buf_add(out, str_of("\"bytes:"));
    for (size_t i = 0; i < bytes.size; i++)
        buf_format(out, "\\\\x%02x", (uint8_t)bytes.at[i]);
    buf_add(out, str_of("\""));
}

static void write_members(struct buf *out, struct json_object *pair)
{
    struct str bytes = bytes_of(pair);
    buf_add(out, str_of("\"token\":"));
    write_token(out, bytes);
    buf_format(out, ",\"logprob\":%.9g,\"bytes\":[", score_of(pair));
    for (size_t i = 0; i < bytes.size; i++)
        buf_format(out, "%s%d", i ? "," : "", (uint8_t)bytes.at[i]);
    buf_add(out, str_of("]"));
}

static void add_chat_token(struct buf *out, struct json_object *pairs)
{
    buf_add(out, str_of("{"));
    write_members(out, json_item(pairs, 0));
    buf_add(out, str_of(",\"top_logprobs\":["));
    for (size_t i = 1; i < json_length(pairs); i++) {
        buf_add(out, str_of(i > 1 ? ",{" : "{"));
        write_members(out, json_item(pairs, i));
        buf_add(out, str_of("}"));
    }
    buf_add(out, str_of("]}"));
}

/* The sampled token is always listed among the top logprobs. */
static void add_text_token(struct logprobs *logprobs, struct json_object *pairs)
{
    struct str sampled = bytes_of(json_item(pairs, 0));
    write_token(next_item(&logprobs->tokens), sampled);
    buf_format(next_item(&logprobs->offsets), "%zu", logprobs->offset);
    for (size_t i = 0; i < sampled.size; i++)
        logprobs->offset += (sampled.at[i] & 0xc0) != 0x80;

    struct buf *tops = next_item(&logprobs->tops);
    if (!json_item(json_item(pairs, 0), 1)) { /* the first token of an echoed prompt, which nothing predicts */
        buf_add(next_item(&logprobs->scores), str_of("null"));
        buf_add(tops, str_of("null"));
        return;
    }
    buf_format(next_item(&logprobs->scores), "%.9g", score_of(json_item(pairs, 0)));
    for (size_t i = 0; i < json_length(pairs); i++) {
        if (i > 0 && str_equal(bytes_of(json_item(pairs, i)), sampled))
            continue;
        buf_add(tops, str_of(i ? "," : "{"));
        write_token(tops, bytes_of(json_item(pairs, i)));
        buf_format(tops, ":%.9g", score_of(json_item(pairs, i)));
    }
    buf_add(tops, str_of("}"));
}

static size_t size_of(const struct logprobs *logprobs)
{
    return logprobs->content.size + logprobs->tokens.size + logprobs->scores.size + logprobs->tops.size +
           logprobs->offsets.size;
}

size_t logprobs_add(struct logprobs *logprobs, struct json_object *pairs)
{
    size_t before = size_of(logprobs);
    if (logprobs->chat)
        add_chat_token(next_item(&logprobs->content), pairs);
    else
        add_text_token(logprobs, pairs);
    return size_of(logprobs) - before;
}

struct json_object *logprobs_take(struct logprobs *logprobs)
{
    if (size_of(logprobs) == 0)
        return NULL;
    char *json = logprobs->chat
                     ? xformat("{\"content\":[%s],\"refusal\":null}", logprobs->content.at)
                     : xformat("{\"tokens\":[%s],\"token_logprobs\":[%s],\"top_logprobs\":[%s],\"text_offset\":[%s]}",
                               logprobs->tokens.at, logprobs->scores.at, logprobs->tops.at, logprobs->offsets.at);
    logprobs_done(logprobs);
    return body_fragment(json);
}

void logprobs_done(struct logprobs *logprobs)
{
    buf_done(&logprobs->content);
    buf_done(&logprobs->tokens);
    buf_done(&logprobs->scores);
    buf_done(&logprobs->tops);
    buf_done(&logprobs->offsets);
}
