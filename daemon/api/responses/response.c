/* Answers /v1/responses, whole or as events. */
#include "api/responses/responses.h"

#include "api/translate/output.h"

#include <time.h>

enum item_kind { ITEM_REASONING, ITEM_MESSAGE, ITEM_FUNCTION_CALL, ITEM_CUSTOM_CALL };

static const struct {
    const char *type, *id_prefix;
    const char *part_type; /* NULL for an item that holds its text itself */
    const char *key;       /* the member that holds the text */
    const char *delta_event, *done_event;
} ITEMS[] = {
    { "reasoning", "rs_", "reasoning_text", "text", "response.reasoning_text.delta", "response.reasoning_text.done" },
    { "message", "msg_", "output_text", "text", "response.output_text.delta", "response.output_text.done" },
    { "function_call", "fc_", NULL, "arguments", "response.function_call_arguments.delta",
      "response.function_call_arguments.done" },
    { "custom_tool_call", "ctc_", NULL, "input", "response.custom_tool_call_input.delta",
      "response.custom_tool_call_input.done" },
};

struct response {
    struct output output;
    struct json_object *fixed; /* the members of the response that never change */
    struct json_object *items; /* those that are done */
    struct json_object *tools; /* the result of responses_read_tools() */
    int64_t sequence_number;

    /* The item that is open. */
    enum item_kind kind;
    char *item_id;
    struct json_object *tool; /* for a call: borrowed from `tools`, or the model's own words for an unknown one */
    struct custom_input input;
};

static struct response *response_of(struct output *output)
{
    return CONTAINER_OF(output, struct response, output);
}

static struct json_object *new_event(struct response *response, const char *type)
{
    return json_set_integer(json_set_text(NULL, "type", type), "sequence_number", response->sequence_number++);
}

static struct json_object *encode_usage(const struct json_object *usage)
{
    int64_t input = json_integer(usage, "prompt_tokens", 0), output = json_integer(usage, "completion_tokens", 0);
    struct json_object *object = json_set_integer(NULL, "input_tokens", input);
    struct json_object *details = json_add_object(object, "input_tokens_details");
    json_set_integer(details, "cached_tokens", json_integer(usage, "cached_tokens", 0));
    json_set_integer(details, "cache_write_tokens", 0);
    json_set_integer(object, "output_tokens", output);
    json_set_integer(json_add_object(object, "output_tokens_details"), "reasoning_tokens",
                     json_integer(usage, "reasoning_tokens", 0));
    return json_set_integer(object, "total_tokens", input + output);
}

static struct json_object *encode_response(struct response *response, const char *status)
{
    struct json_object *object = json_share_all(NULL, response->fixed);
    json_set_text(object, "model", response->output.exchange->model);
    json_set_text(object, "status", status);
    return json_set(object, "output", json_object_get(response->items));
}

static void send_response(struct response *response, const char *type, struct json_object *object)
{
    output_send(&response->output, json_set(new_event(response, type), "response", object));
}

static struct str text_of(const struct response *response)
{
    return buf_str(response->kind == ITEM_CUSTOM_CALL ? &response->input.text : &response->output.block.text);
}

static struct json_object *encode_part(const struct response *response)
{
    struct json_object *part = json_set_text(NULL, "type", ITEMS[response->kind].part_type);
    if (response->kind == ITEM_MESSAGE) {
        json_add_array(part, "annotations");
        json_add_array(part, "logprobs");
    }
    return json_set(part, "text", json_from_str(text_of(response)));
}

static struct json_object *encode_item(const struct response *response, bool done)
{
    const struct output_block *block = &response->output.block;
    struct json_object *item = json_set_text(NULL, "id", response->item_id);
    json_set_text(item, "type", ITEMS[response->kind].type);
    json_set_text(item, "status", !done ? "in_progress" : block->incomplete ? "incomplete" : "completed");
    if (block->kind == BLOCK_CALL) {
        json_share(item, "call_id", block->call, "id");
        json_share(item, "name", response->tool, "name");
        json_share(item, "namespace", response->tool, "namespace");
        return json_set(item, ITEMS[response->kind].key, json_from_str(text_of(response)));
    }
    if (response->kind == ITEM_MESSAGE)
        json_set_text(item, "role", "assistant");
    else
        json_add_array(item, "summary");
    struct json_object *content = json_add_array(item, "content");
    if (done)
        json_object_array_add(content, encode_part(response));
    return item;
}

static void send_item(struct response *response, const char *type, struct json_object *item)
{
    struct json_object *event =
        json_set_integer(new_event(response, type), "output_index", response->output.block.index);
    output_send(&response->output, json_set(event, "item", item));
}

/* Sends an event about the inside of the open item, and consumes the value. */
static void send_member(struct response *response, const char *type, const char *key, struct json_object *value)
{
    struct json_object *event = json_set_text(new_event(response, type), "item_id", response->item_id);
    json_set_integer(event, "output_index", response->output.block.index);
    if (ITEMS[response->kind].part_type)
        json_set_integer(event, "content_index", 0);
    if (starts_with(type, "response.output_text."))
        json_add_array(event, "logprobs");
    if (text_equal(type, ITEMS[ITEM_FUNCTION_CALL].done_event))
        json_share(event, "name", response->tool, "name");
    output_send(&response->output, json_set(event, key, value));
}

/* Codex gives up after five minutes without an event, and comments do not count. */
static void send_progress(struct output *output)
{
    send_response(response_of(output), "response.in_progress", encode_response(response_of(output), "in_progress"));
}

static void on_begin(struct output *output)
{
    send_response(response_of(output), "response.created", encode_response(response_of(output), "in_progress"));
    send_progress(output);
}

static void on_open(struct output *output)
{
    struct response *response = response_of(output);
    struct json_object *function = json_get(output->block.call, "function");
    response->tool = json_get(response->tools, json_text(function, "name", "")) ?: function;
    response->kind = output->block.kind == BLOCK_REASONING                         ? ITEM_REASONING
                     : output->block.kind == BLOCK_TEXT                            ? ITEM_MESSAGE
                     : text_equal(json_text(response->tool, "type", ""), "custom") ? ITEM_CUSTOM_CALL
                                                                                   : ITEM_FUNCTION_CALL;
    response->item_id = http_new_id(ITEMS[response->kind].id_prefix);
    send_item(response, "response.output_item.added", encode_item(response, false));
    if (ITEMS[response->kind].part_type)
        send_member(response, "response.content_part.added", "part", encode_part(response));
}

static void send_delta(struct response *response, struct str more)
{
    if (more.size > 0)
        send_member(response, ITEMS[response->kind].delta_event, "delta", json_from_str(more));
}

static void send_custom_input(struct response *response, bool complete)
{
    size_t before = response->input.text.size;
    custom_input_update(&response->input, buf_str(&response->output.block.text), complete);
    send_delta(response, (struct str){ text_of(response).at + before, text_of(response).size - before });
}

static void on_grow(struct output *output, struct str more)
{
    if (response_of(output)->kind == ITEM_CUSTOM_CALL)
        send_custom_input(response_of(output), false);
    else
        send_delta(response_of(output), more);
}

static void forget_item(struct response *response)
{
    free(TAKE(response->item_id));
    buf_done(&response->input.text);
    response->input = (struct custom_input){ 0 };
}

static void on_close(struct output *output)
{
    struct response *response = response_of(output);
    if (response->kind == ITEM_CUSTOM_CALL && output->block.incomplete) {
        /* Codex runs each call that is done, whatever its status, and plain text does not show that it was cut. */
        forget_item(response);
        return;
    }
    if (response->kind == ITEM_CUSTOM_CALL)
        send_custom_input(response, true);
    send_member(response, ITEMS[response->kind].done_event, ITEMS[response->kind].key,
                json_from_str(text_of(response)));
    if (ITEMS[response->kind].part_type)
        send_member(response, "response.content_part.done", "part", encode_part(response));
    struct json_object *item = encode_item(response, true);
    json_object_array_add(response->items, item);
    send_item(response, "response.output_item.done", json_object_get(item));
    forget_item(response);
}

static void on_end(struct output *output, struct json_object *result)
{
    bool cut = output->cut;
    struct json_object *object = encode_response(response_of(output), cut ? "incomplete" : "completed");
    if (cut)
        json_set(object, "incomplete_details", json_set_text(NULL, "reason", "max_output_tokens"));
    json_set(object, "usage", encode_usage(json_get(result, "usage")));
    json_share(object, "notice", result, "notice");
    if (!output->stream) {
        exchange_reply_json(output->exchange, 200, object);
        return;
    }
    send_response(response_of(output), cut ? "response.incomplete" : "response.completed", object);
    exchange_end_stream(output->exchange, NULL);
}

/* OpenAI's package knows only a few codes here, and Codex acts on these two. */
static void on_fail(void *output, struct json_object *body)
{
    const char *code = json_text(json_get(body, "error"), "code", "");
    bool known = text_equal(code, "context_length_exceeded") || text_equal(code, "rate_limit_exceeded");
    struct json_object *error = json_set_text(NULL, "code", known ? code : "server_error");
    json_share(error, "message", json_get(body, "error"), "message");
    send_response(output, "response.failed", json_set(encode_response(output, "failed"), "error", error));
    json_object_put(body);
}

static void on_done(struct output *output)
{
    struct response *response = response_of(output);
    forget_item(response);
    json_object_put(response->fixed);
    json_object_put(response->items);
    json_object_put(response->tools);
}

static const struct output_hooks HOOKS = {
    on_begin, on_open, on_grow, on_close, on_end, send_progress, on_fail, on_done
};

/* A response repeats much of its request. These are copies, since a worker will use the originals. */
static struct json_object *encode_fixed(const struct json_object *request)
{
    static const char *const repeated[] = { "instructions", "max_output_tokens",
                                            "metadata",     "parallel_tool_calls",
                                            "reasoning",    "temperature",
                                            "text",         "tool_choice",
                                            "tools",        "top_p" };
    AUTO_FREE char *id = http_new_id("resp_");
    struct json_object *fixed = json_set_text(json_set_text(NULL, "id", id), "object", "response");
    json_set_integer(fixed, "created_at", time(NULL));
    json_set(fixed, "error", NULL);
    json_set(fixed, "incomplete_details", NULL);
    json_set(fixed, "usage", NULL);
    json_set_flag(fixed, "store", false);
    json_set_flag(fixed, "parallel_tool_calls", true);
    json_set_text(fixed, "tool_choice", "auto");
    json_add_array(fixed, "tools");
    for (size_t i = 0; i < COUNT(repeated); i++)
        if (json_get(request, repeated[i]) || !json_get(fixed, repeated[i]))
            json_set(fixed, repeated[i], json_copy(json_get(request, repeated[i])));
    return fixed;
}

static void read_options(struct chat_body *body)
{
    chat_body_refuse(body, "previous_response_id", "moed stores no responses, so send the whole history as input");
    chat_body_refuse(body, "conversation", "moed stores no conversations, so send the whole history as input");
    chat_body_refuse(body, "prompt", "moed stores no prompts, so send its text as instructions");
    chat_body_refuse(body, "background", "keep the request open, or stream it");
    chat_body_refuse(body, "top_logprobs", "use /v1/chat/completions");
    struct located truncation = located_field(body, "truncation");
    if (truncation.value && !str_is(json_str(truncation.value), "disabled"))
        chat_body_unsupported(body, truncation, "must be disabled, since moed never trims a prompt");

    chat_body_pass(body, (const char *[]){ "temperature", "top_p", "top_k", "min_p", "seed", "presence_penalty",
                                           "frequency_penalty", "parallel_tool_calls", "reasoning", "moderation",
                                           "chat_template_kwargs", "cache_salt", NULL });
    chat_body_set(body, "max_tokens", json_object_get(json_get(body->given.map, "max_output_tokens")),
                  "max_output_tokens");
    chat_body_set(body, "response_format", json_object_get(json_get(options_map(&body->given, "text"), "format")),
                  "text.format");
}

int responses_create(struct exchange *exchange, const struct route_request *request, struct err *err)
{
    AUTO_CHAT_BODY struct chat_body body = chat_body_of(request->body);
    read_options(&body);
    responses_read_input(&body);
    struct response *response = xcalloc(1, sizeof *response);
    *response = (struct response){
        .output = { &HOOKS, exchange, options_flag(&body.given, "stream", false) },
        .fixed = encode_fixed(request->body),
        .items = json_object_new_array(),
        .tools = responses_read_tools(&body),
    };
    return output_start(&response->output, &body, err);
}
