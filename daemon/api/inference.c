#include "api/methods.h"

#include "api/decode.h"
#include "api/result.h"
#include "api/settings.h"
#include "proto/util/mem.h"

#include <math.h>
#include <openssl/sha.h>

struct pending {
    struct request request;
    struct call *call;
};

static struct call *call_of(struct request *request)
{
    return CONTAINER_OF(request, struct pending, request)->call;
}

static struct json_object *encode_tokens(const struct tokens *tokens)
{
    struct json_object *list = json_object_new_array();
    for (size_t i = 0; i < tokens->count; i++)
        json_object_array_add(list, json_object_new_int(tokens->ids[i]));
    return list;
}

static struct json_object *encode_logprobs(const struct request_result *generated)
{
    struct json_object *list = json_object_new_array();
    for (size_t i = 0; i < generated->logprob_count; i++)
        json_object_array_add(list, json_object_new_double(generated->logprobs[i]));
    return list;
}

static struct json_object *encode_top_logprobs(const struct request_result *generated)
{
    struct json_object *list = json_object_new_array();
    const struct scored *next = generated->top;
    for (size_t i = 0; i < generated->logprob_count; i++) {
        struct json_object *pairs = json_object_new_array_ext(generated->top_count);
        for (int j = 0; j < generated->top_count; j++, next++) {
            struct json_object *pair = json_object_new_array_ext(2);
            json_object_array_add(pair, json_object_new_int(next->token));
            json_object_array_add(pair, json_object_new_double(next->score));
            json_object_array_add(pairs, pair);
        }
        json_object_array_add(list, pairs);
    }
    return list;
}

static struct json_object *encode_calls(const struct message *message)
{
    struct json_object *list = json_object_new_array();
    for (size_t i = 0; i < message->call_count; i++) {
        const struct tool_call *call = &message->calls[i];
        result_add_tool_call(list, str_of(call->id), str_of(call->name), buf_str(&call->arguments), -1);
        if (call->incomplete)
            json_set_flag(json_item(list, i), "incomplete", true);
    }
    return list;
}

static const char *finish_reason(const struct request_result *generated)
{
    return generated->finish == FINISH_LENGTH ? "length" : generated->message.call_count > 0 ? "tool_calls" : "stop";
}

static void encode_reply(const struct request *request, struct json_object *result)
{
    const struct request_result *generated = &request->result;
    const struct message *message = &generated->message;
    result_set_reply(result, request->chat.messages != NULL, buf_str(&message->content), buf_str(&message->reasoning),
                     encode_calls(message));
    json_set(result, "tokens", encode_tokens(&generated->reply));
    if (request->logprobs)
        json_set(result, "logprobs", encode_logprobs(generated));
    if (request->top_logprobs)
        json_set(result, "top_logprobs", encode_top_logprobs(generated));
    json_set_text(result, "finish_reason", finish_reason(generated));
    if (message->stop.size > 0)
        json_set(result, "stop_sequence", json_from_str(message->stop));
    if (generated->quantize != QUANTIZE_NONE)
        json_set_text(result, "quantize", quantize_name(generated->quantize));
    result_set_usage(result, (int64_t)generated->prompt.count, generated->cached_tokens,
                     (int64_t)generated->reply.count);
    if (generated->reasoning_tokens > 0)
        json_set_integer(json_get(result, "usage"), "reasoning_tokens", generated->reasoning_tokens);
    result_set_timings(result, generated);
}

static struct json_object *encode_pieces(const struct request *request)
{
    struct json_object *list = json_object_new_array();
    const struct tokens *tokens = &request->result.prompt;
    for (size_t i = 0; i < tokens->count; i++)
        json_object_array_add(list, json_from_str(tokenizer_piece(sched_tokenizer_of(request), tokens->ids[i])));
    return list;
}

static struct json_object *encode(struct request *request)
{
    enum request_kind kind = request->kind;
    struct json_object *result = kind == REQUEST_LOAD
                                     ? status_row(call_of(request)->services->store, sched_model_of(request))
                                     : json_object_new_object();
    if (request->result.notice)
        json_set_text(result, "notice", request->result.notice);
    if (kind == REQUEST_GENERATE)
        encode_reply(request, result);
    if (kind == REQUEST_DETOKENIZE || kind == REQUEST_RENDER)
        json_set(result, "text", json_from_str(buf_str(&request->result.text)));
    if (kind == REQUEST_TOKENIZE || kind == REQUEST_RENDER || kind == REQUEST_SCORE)
        json_set(result, "tokens", encode_tokens(&request->result.prompt));
    if (kind == REQUEST_SCORE)
        json_set(result, "logprobs", encode_logprobs(&request->result));
    if (kind == REQUEST_SCORE && request->top_logprobs && !call_of(request)->wants_scores)
        json_set(result, "top_logprobs", encode_top_logprobs(&request->result));
    if (call_of(request)->wants_pieces)
        json_set(result, "pieces", encode_pieces(request));
    return result;
}

/* Sends a part of a delta's text, from *sent up to `end`. */
static void send_text(struct request *request, const char *key, const struct buf *text, size_t *sent, size_t end)
{
    if (end <= *sent)
        return;
    call_delta_member(call_of(request), key, json_from_str((struct str){ text->at + *sent, end - *sent }));
    *sent = end;
}

/* Text and calls are sent in the order in which they were written, however many tokens a delta holds. */
static void on_delta(struct request *request, const struct message *delta, size_t calls_before)
{
    if (!call_of(request)->stream)
        return;
    const char *content_key = request->chat.messages ? "content" : "text";
    size_t reasoning = 0, content = 0;
    int64_t next = (int64_t)calls_before;
    for (size_t i = 0; i < delta->call_count; i++) {
        const struct tool_call *call = &delta->calls[i];
        send_text(request, "reasoning_content", &delta->reasoning, &reasoning, call->reasoning_before);
        send_text(request, content_key, &delta->content, &content, call->content_before);
        struct json_object *list = json_object_new_array();
        if (call->name)
            result_add_tool_call(list, str_of(call->id), str_of(call->name), buf_str(&call->arguments), next++);
        else
            result_add_arguments(list, buf_str(&call->arguments), next - 1);
        call_delta_member(call_of(request), "tool_calls", list);
    }
    send_text(request, "reasoning_content", &delta->reasoning, &reasoning, delta->reasoning.size);
    send_text(request, content_key, &delta->content, &content, delta->content.size);
}

static void on_progress(struct request *request, const char *stage, uint64_t done, uint64_t total)
{
    AUTO(json_object) *delta = json_object_new_object();
    struct json_object *progress = json_add_object(delta, "progress");
    json_set_text(progress, "stage", stage);
    json_set_integer(progress, "done", (int64_t)done);
    json_set_integer(progress, "total", (int64_t)total);
    if (request->result.notice)
        json_set_text(progress, "notice", request->result.notice);
    call_of(request)->transport->delta(call_of(request), delta); /* sent even without `stream` */
}

static void on_accepted(struct request *request)
{
    call_accept(call_of(request));
}

static void on_scores(struct request *request, const struct tokenizer *tokenizer, const struct scored *row, int size)
{
    struct json_object *pairs = json_object_new_array_ext(size);
    for (int i = 0; i < size; i++) {
        struct json_object *pair = json_object_new_array_ext(2);
        json_object_array_add(pair, json_from_str(tokenizer_piece(tokenizer, row[i].token)));
        json_object_array_add(pair, isnan(row[i].score) ? NULL : json_object_new_double(row[i].score));
        json_object_array_add(pairs, pair);
    }
    struct json_object *delta = json_set(NULL, "scores", pairs);
    call_delta(call_of(request), json_set_flag(delta, "special", tokenizer_is_special(tokenizer, row->token)));
}

static void send_prompt_scores(struct request *request)
{
    const struct request_result *scored = &request->result;
    AUTO_FREE struct scored *row = xcalloc(1 + (size_t)scored->top_count, sizeof *row);
    on_scores(request, sched_tokenizer_of(request), &(struct scored){ scored->prompt.ids[0], NAN }, 1);
    for (size_t i = 0; i < scored->logprob_count; i++) {
        row[0] = (struct scored){ scored->prompt.ids[i + 1], scored->logprobs[i] };
        for (int j = 0; j < scored->top_count; j++)
            row[1 + j] = scored->top[i * scored->top_count + j];
        on_scores(request, sched_tokenizer_of(request), row, 1 + scored->top_count);
    }
}

static void count_reply(struct metrics *metrics, const struct request_result *generated, const struct err *err)
{
    ++*(!err ? &metrics->finished : err->code == ERR_CANCELLED ? &metrics->cancelled : &metrics->failed);
    if (generated->prefill_ms == 0)
        return;
    metrics->prompt_tokens += generated->prompt.count;
    metrics->cached_tokens += (uint64_t)generated->cached_tokens;
    metrics->completion_tokens += generated->reply.count;
    metrics->prefill_ms += generated->prefill_ms;
    metrics->decode_ms += generated->decode_ms;
}

static void on_done(struct request *request, const struct err *err)
{
    if (err && err->code == ERR_CANCELLED && call_of(request)->keeps_partial)
        err = NULL;
    if (request->kind == REQUEST_GENERATE)
        count_reply(&call_of(request)->services->metrics, &request->result, err);
    if (!err && request->kind == REQUEST_SCORE && call_of(request)->wants_scores)
        send_prompt_scores(request);
    if (err)
        settings_fail_call(call_of(request), err);
    else
        call_reply(call_of(request), encode(request));
    request_done(request);
    free(CONTAINER_OF(request, struct pending, request));
}

static void cancel(void *request)
{
    sched_cancel(request);
}

/* Requests with a salt share caches only with those of the same tenant that have the same salt. The digest keeps a
 * caller from choosing a salt that gives another's tenant. */
static uint64_t salt_tenant(uint64_t tenant, const char *salt)
{
    if (!salt || !*salt)
        return tenant;
    uint64_t input[1 + SHA256_DIGEST_LENGTH / sizeof(uint64_t)] = { tenant }, digest[COUNT(input) - 1];
    SHA256((const uint8_t *)salt, strlen(salt), (uint8_t *)(input + 1));
    SHA256((const uint8_t *)input, sizeof input, (uint8_t *)digest);
    return digest[0] | 1ull << 63; /* above any user's id */
}

/* Reads the options that all these methods share, and hands over the request. */
static int submit(struct call *call, const struct request *decoded, struct err *err)
{
    AUTO_FREE struct pending *pending = xcalloc(1, sizeof *pending);
    *pending = (struct pending){ *decoded, call };
    struct request *request = &pending->request;
    request->client = call->client;
    request->tenant = salt_tenant(call->tenant, options_text(&call->options, "cache_salt"));
    request->clamps_context = call->clamps_context;
    request->on_delta = on_delta;
    request->on_progress = options_flag(&call->options, "progress", false) ? on_progress : NULL;
    request->on_accepted = on_accepted;
    request->on_scores = call->wants_scores && request->kind == REQUEST_GENERATE ? on_scores : NULL;
    request->done = on_done;

    const char *name = options_model(&call->options);
    AUTO(json_object) *remote = settings_of_remote(call);
    if (remote) {
        int status = options_end(&call->options, err) < 0 ? -1 : forward_call(call, request, remote, err);
        request_done(request);
        return status;
    }
    struct resolved_model model;
    if (options_end(&call->options, err) < 0 || store_resolve(call->services->store, name, &model, err) < 0 ||
        sched_submit(call->services->sched, &model, request, err) < 0) {
        request_done(request);
        return -1;
    }
    call->cancel = cancel;
    call->work = &TAKE(pending)->request;
    return 0;
}

int inference_load(struct call *call, struct err *err)
{
    settings_apply(call, FOR_LOADING);
    struct request request = request_default(REQUEST_LOAD);
    decode_residency(&call->options, &request);
    return submit(call, &request, err);
}

int inference_tokenize(struct call *call, struct err *err)
{
    struct request request = request_default(REQUEST_TOKENIZE);
    decode_prompt(&call->options, "text", AS_TEXT, &request);
    request.no_special_tokens = !options_flag(&call->options, "add_special_tokens", false);
    return submit(call, &request, err);
}

int inference_detokenize(struct call *call, struct err *err)
{
    struct request request = request_default(REQUEST_DETOKENIZE);
    decode_prompt(&call->options, "tokens", AS_IDS, &request);
    return submit(call, &request, err);
}

int inference_render(struct call *call, struct err *err)
{
    settings_apply(call, FOR_MESSAGES);
    struct request request = request_default(REQUEST_RENDER);
    decode_chat(&call->options, &request);
    return submit(call, &request, err);
}

int inference_complete(struct call *call, struct err *err)
{
    settings_apply(call, FOR_RUNNING | FOR_SAMPLING);
    struct request request = request_default(REQUEST_GENERATE);
    decode_prompt(&call->options, "prompt", AS_TEXT | AS_IDS, &request);
    decode_infill(&call->options, &request);
    decode_format(&call->options, &request);
    decode_sampling(&call->options, &request);
    decode_running(&call->options, &request);
    return submit(call, &request, err);
}

int inference_chat(struct call *call, struct err *err)
{
    settings_apply(call, FOR_RUNNING | FOR_SAMPLING | FOR_MESSAGES);
    struct request request = request_default(REQUEST_GENERATE);
    decode_chat(&call->options, &request);
    request.stream_arguments = options_flag(&call->options, "stream_arguments", false) && call->stream;
    decode_sampling(&call->options, &request);
    decode_running(&call->options, &request);
    return submit(call, &request, err);
}

int inference_score(struct call *call, struct err *err)
{
    bool has_messages = options_any(&call->options, "messages"), has_prompt = options_any(&call->options, "prompt");
    settings_apply(call, has_messages ? FOR_RUNNING | FOR_MESSAGES : FOR_RUNNING);
    struct request request = request_default(REQUEST_SCORE);
    if (has_messages == has_prompt)
        options_fail(&call->options, "give either prompt or messages");
    if (has_messages)
        decode_chat(&call->options, &request);
    else
        decode_prompt(&call->options, "prompt", AS_TEXT | AS_IDS, &request);
    request.top_logprobs = (int)options_integer(&call->options, "top_logprobs", 0, 0, MAX_TOP_LOGPROBS);
    decode_running(&call->options, &request);
    return submit(call, &request, err);
}
