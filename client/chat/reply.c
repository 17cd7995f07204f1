#include "client/chat/reply.h"

#include "client/settings.h"
#include "client/term/console.h"
#include "client/term/spinner.h"

struct reply_stream {
    const char *key; /* of the text in a delta */
    struct spinner spinner;
    bool begun;
};

static struct json_object *new_message(const char *role, struct json_object *content)
{
    return with(with_text(NULL, "role", role), "content", content);
}

static struct json_object *messages_for(struct json_object *system, struct json_object *history,
                                        struct json_object *prompt)
{
    struct json_object *messages = json_object_new_array();
    if (system)
        json_object_array_add(messages, new_message("system", json_object_get(system)));
    for (size_t i = 0; i < length_of(history); i++)
        json_object_array_add(messages, json_object_get(item_at(history, i)));
    json_object_array_add(messages, new_message("user", json_object_get(prompt)));
    return messages;
}

static struct json_object *request_for(const struct session *session, struct json_object *history,
                                       struct json_object *prompt)
{
    struct json_object *options = with_text(settings_options(session->settings), "model", session->name);
    with_flag(options, "stream", !session->json);
    with_flag(options, "progress", console_is_screen(STDERR_FILENO));
    if (session->plain)
        return with(options, "prompt", json_object_get(prompt));
    return with(options, "messages", messages_for(member(session->settings, "system"), history, prompt));
}

static bool on_delta(void *context, struct json_object *delta)
{
    struct reply_stream *reply_stream = context;
    struct json_object *thought = member(delta, "reasoning_content"), *text = member(delta, reply_stream->key);
    reply_stream->begun |= thought || text;
    if (thought)
        console_write_reasoning(text_of(thought), (size_t)json_object_get_string_len(thought));
    if (text)
        console_write_prose(text_of(text), (size_t)json_object_get_string_len(text));
    if (!reply_stream->begun)
        spinner_update(&reply_stream->spinner, delta);
    return !console_is_broken();
}

static double per_second(double tokens, double ms)
{
    return tokens > 0 && ms > 0 ? tokens / ms * 1000 : 0;
}

double reply_prefill_rate(const struct json_object *result)
{
    const struct json_object *usage = member(result, "usage");
    return per_second(number_at(usage, "prompt_tokens") - number_at(usage, "cached_tokens"),
                      number_at(member(result, "timings"), "prefill_ms"));
}

double reply_decode_rate(const struct json_object *result)
{
    /* The first token comes out of the prefill. */
    return per_second(number_at(member(result, "usage"), "completion_tokens") - 1,
                      number_at(member(result, "timings"), "decode_ms"));
}

static void show_stats(const struct json_object *result)
{
    const struct json_object *usage = member(result, "usage"), *timings = member(result, "timings");
    console_note("waited: %.2f s to load, %.2f s in the queue", number_at(timings, "load_ms") / 1000,
                 number_at(timings, "queue_ms") / 1000);
    if (number_at(timings, "encode_ms") > 0)
        console_note("media:  encoded in %.2f s", number_at(timings, "encode_ms") / 1000);
    console_note("prompt: %s tokens (%s cached) in %.2f s, %.1f tokens/s", text_at(usage, "prompt_tokens"),
                 text_at(usage, "cached_tokens"), number_at(timings, "prefill_ms") / 1000, reply_prefill_rate(result));
    console_note("reply:  %s tokens in %.2f s, %.1f tokens/s", text_at(usage, "completion_tokens"),
                 number_at(timings, "decode_ms") / 1000, reply_decode_rate(result));
    if (integer_at(timings, "drafted_tokens") > 0)
        console_note("drafts: %s of %s tokens accepted", text_at(timings, "accepted_tokens"),
                     text_at(timings, "drafted_tokens"));
}

static bool has_only_reasoning(const struct json_object *result)
{
    const struct json_object *reply = member(result, "message");
    return *text_at(reply, "reasoning_content") && !*text_at(reply, "content");
}

/* As it was given for this run, or else as the model's name keeps it. */
static struct json_object *setting(const struct session *session, const char *key)
{
    struct json_object *given = member(session->settings, key);
    return given ? given : member(member(session->model, "settings"), key);
}

/* A script knows of the limits that it set, so it is told of those only if they left it with no answer. */
static void explain_truncation(const struct session *session, const struct json_object *result)
{
    const struct json_object *usage = member(result, "usage"), *settings = session->settings;
    struct json_object *context = setting(session, "context_size"), *limit = setting(session, "max_tokens");
    context = context ? context : member(session->model, "context_length");
    int64_t written = integer_at(usage, "completion_tokens");
    bool at_limit = limit && written == json_object_get_int64(limit);
    const char *cause = at_limit ? "max-tokens" : "max-time-ms";
    if (!at_limit && context && integer_at(usage, "prompt_tokens") + written >= json_object_get_int64(context))
        console_note("The reply was cut short: the context of %s tokens is full.", text_of(context));
    else if (has_only_reasoning(result))
        console_note("The model was still reasoning when %s cut it short; raise that%s.", cause,
                     member(settings, "think") ? "" : ", or set think to false");
    else if (isatty(STDERR_FILENO) && (at_limit || setting(session, "max_time_ms")))
        console_note("The reply was cut short by %s.", cause);
}

/* Once for each change, since the weights are not what the user takes them for. */
static void explain_quantization(const struct session *session, const struct json_object *result)
{
    static char told[32];
    const char *asked = text_of(setting(session, "quantize")), *used = text_at(result, "quantize");
    const char *news = *used ? used : asked;
    if (member(result, "remote") || same(asked, used) || same(asked, "none") || same(told, news))
        return;
    snprintf(told, sizeof told, "%s", news);
    if (*used)
        console_note("The model is still loaded as %s; --quantize none runs it as published.", used);
    else
        console_note("--quantize %s changed nothing, since those weights are quantized already.", asked);
}

int reply_generate(const struct session *session, struct json_object *history, struct json_object *prompt)
{
    struct reply_stream reply_stream = { session->plain ? "text" : "content", spinner_start() };
    AUTO(json_object) *result = NULL;
    int status = rpc_try(session->rpc, session->plain ? "complete" : "chat", request_for(session, history, prompt),
                         &(struct listener){ on_delta, &reply_stream }, &result);
    console_clear_status();
    console_end_reasoning();
    console_end_line(history != NULL);
    if (!result || console_is_broken())
        return status;

    if (session->json)
        console_json(result);
    if (same(text_at(result, "finish_reason"), "length"))
        explain_truncation(session, result);
    else if (has_only_reasoning(result))
        console_note("The model reasoned, but gave no answer.");
    explain_quantization(session, result);
    spinner_print_notice(result);
    if (is_set(session->settings, "verbose"))
        show_stats(result);
    if (history && !session->plain) {
        json_object_array_add(history, new_message("user", json_object_get(prompt)));
        json_object_array_add(history, json_object_get(member(result, "message")));
    }
    return 0;
}
