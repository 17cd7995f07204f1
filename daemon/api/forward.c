/* forward.c: forwards the requests for a remote name to its server, through OpenAI's API. */
#include "api/methods.h"

#include "api/result.h"
#include "api/settings.h"
#include "proto/util/mem.h"
#include "remote/chunks.h"
#include "remote/remote_post.h"
#include "remote/remote_request.h"

#include <inttypes.h>

struct forward {
    struct call *call;
    struct remote_post *post;
    char *base;
    struct json_object *request; /* the body to send, which shares parts of the call's options */
    bool chat;
    struct chunks chunks;
    struct buf error_body; /* the body, if the status is not 200 */
    struct buf notice;
    struct err fault;
    double max_time_ms;
    bool timed_out;
    uint64_t sent_ns, first_ns;
};

static void forward_free(struct forward *forward)
{
    chunks_done(&forward->chunks);
    buf_done(&forward->error_body);
    buf_done(&forward->notice);
    json_object_put(forward->request);
    free(forward->base);
    free(forward);
}

DEFINE_AUTO(forward, forward_free);

/* Writes the body off the loop, since media make it large. It works on a copy, as json-c's counts are not atomic. */
static int compose(void *context, struct buf *json, struct err *err)
{
    const struct forward *forward = context;
    AUTO(json_object) *body = NULL;
    json_object_deep_copy(forward->request, &body, NULL);
    if (remote_request_convert_media(json_get(body, "messages"), err) < 0)
        return -1;
    buf_add(json, str_of(json_object_to_json_string_ext(body, JSON_C_TO_STRING_NOSLASHESCAPE)));
    return 0;
}

static void note_unsent(struct json_object *options, struct buf *notice)
{
    static const char *const unsent[] = { "context_size", "quantize", "draft", "draft_tokens" };
    for (size_t i = 0; i < COUNT(unsent); i++)
        if (json_get(options, unsent[i]))
            buf_format(notice, "%s%s",
                       notice->size ? ", " : "Another server answered, which cannot be told: ", unsent[i]);
    if (notice->size)
        buf_format(notice, ".");
}

/* Gives each tool call an id and arguments, as a local model's always has. */
static void complete_calls(struct forward *forward)
{
    for (size_t i = 0; i < forward->chunks.call_count; i++) {
        struct chunked_call *call = &forward->chunks.calls[i];
        if (call->id.size == 0)
            buf_format(&call->id, "call_%016" PRIx64 "%08zx", forward->sent_ns, i);
        if (call->arguments.size == 0)
            buf_add(&call->arguments, str_of("{}"));
    }
}

static struct json_object *encode_calls(const struct chunks *chunks, bool numbered)
{
    struct json_object *calls = json_object_new_array();
    for (size_t i = 0; i < chunks->call_count; i++) {
        const struct chunked_call *call = &chunks->calls[i];
        result_add_tool_call(calls, buf_str(&call->id), buf_str(&call->name), buf_str(&call->arguments),
                             numbered ? (int64_t)i : -1);
    }
    return calls;
}

static struct json_object *encode_result(const struct forward *forward)
{
    const struct chunks *chunks = &forward->chunks;
    struct json_object *result = json_object_new_object(), *usage = chunks->usage;
    result_set_reply(result, forward->chat, buf_str(&chunks->content), buf_str(&chunks->reasoning),
                     encode_calls(chunks, false));
    const char *reason = chunks->finish_reason ?: "length";
    json_set_text(result, "finish_reason",
                  chunks->call_count > 0 && strcmp(reason, "stop") == 0 ? "tool_calls" : reason);
    result_set_usage(result, json_integer(usage, "prompt_tokens", 0),
                     json_integer(json_get(usage, "prompt_tokens_details"), "cached_tokens", 0),
                     json_integer(usage, "completion_tokens", 0));
    uint64_t now = uv_hrtime(), first = forward->first_ns ?: now;
    result_set_timings(result, &(struct request_result){ .prefill_ms = (double)(first - forward->sent_ns) / 1e6,
                                                         .decode_ms = (double)(now - first) / 1e6 });
    json_set_text(result, "remote", forward->base);
    if (forward->notice.size)
        json_set_text(result, "notice", forward->notice.at);
    return result;
}

static void send_new_text(struct forward *forward, const char *key, const struct buf *part, size_t before)
{
    if (part->size > before)
        call_delta_member(forward->call, key, json_from_str((struct str){ part->at + before, part->size - before }));
}

static void on_bytes(void *context, long status, struct str bytes)
{
    struct forward *forward = context;
    struct chunks *chunks = &forward->chunks;
    size_t content = chunks->content.size, reasoning = chunks->reasoning.size;
    if (status != 200)
        buf_add(&forward->error_body, bytes);
    bool valid = status == 200 ? chunks_add(chunks, bytes, &forward->fault) == 0 : forward->error_body.size < 1 << 20;
    send_new_text(forward, "reasoning_content", &chunks->reasoning, reasoning);
    send_new_text(forward, forward->chat ? "content" : "text", &chunks->content, content);

    uint64_t now = uv_hrtime();
    if (!forward->first_ns && chunks->kept > 0)
        forward->first_ns = now;
    forward->timed_out = forward->first_ns && !chunks->finish_reason && chunks->call_count == 0 &&
                         (double)(now - forward->sent_ns) / 1e6 >= forward->max_time_ms;
    if (!valid || forward->timed_out)
        remote_post_cancel(forward->post);
}

static int check_response(struct forward *forward, long status, const struct err *post_err, struct err *err)
{
    if (forward->fault.code)
        *err = forward->fault;
    else if (status && status != 200)
        chunks_error_response(status, buf_str(&forward->error_body), err);
    else if (forward->timed_out || (forward->chunks.finish_reason && !(post_err && post_err->code == ERR_CANCELLED)))
        return 0;
    else if (post_err)
        return err_copy(err, post_err);
    else
        err_write(err, ERR_NETWORK, "its answer is not a whole stream of OpenAI's chunks; check that address");
    return err_wrap(err, "%s", forward->base);
}

static void on_end(void *context, long status, const struct err *post_err)
{
    AUTO(forward) *forward = context;
    struct err err;
    forward->call->cancel = NULL;
    if (check_response(forward, status, post_err, &err) < 0) {
        settings_fail_call(forward->call, &err);
        return;
    }
    complete_calls(forward);
    if (forward->chunks.call_count > 0)
        call_delta_member(forward->call, "tool_calls", encode_calls(&forward->chunks, true));
    call_reply(forward->call, encode_result(forward));
}

static void cancel(void *post)
{
    remote_post_cancel(post);
}

int forward_call(struct call *call, const struct request *request, struct json_object *settings, struct err *err)
{
    AUTO(forward) *forward = xcalloc(1, sizeof *forward);
    *forward = (struct forward){ call, .chat = request->chat.messages != NULL, .max_time_ms = request->max_time_ms };
    if (remote_parse_base_url(json_text(settings, "remote", ""), &forward->base, err) < 0)
        return -1;
    if (request->kind != REQUEST_GENERATE || request->logprobs)
        return err_set(err, ERR_UNSUPPORTED, "this name is served by %s, so it can only chat and complete%s",
                       forward->base, request->logprobs ? ", without logprobs" : "");

    note_unsent(call->options.map, &forward->notice);
    if (remote_request_encode(call->options.map, request, json_text(settings, "remote_model", ""), &forward->request,
                              err) < 0)
        return -1;
    AUTO_FREE char *url = xformat("%s%s/completions", forward->base, forward->chat ? "/chat" : "");
    forward->sent_ns = uv_hrtime();
    if (remote_post_start(call->services->loop, url, json_text(settings, "remote_key", NULL),
                          (struct remote_post_hooks){ compose, on_bytes, on_end, forward }, &forward->post, err) < 0)
        return -1;
    call->cancel = cancel;
    call->work = TAKE(forward)->post;
    call_accept(call); /* that server may say nothing until its prefill has ended */
    return 0;
}
