/* Answers /v1/messages, whole or as events, and /v1/messages/count_tokens. */
#include "api/anthropic/anthropic.h"

#include "api/openai/fields.h"
#include "api/translate/output.h"

/* Claude Code gives up after ten minutes of pings, but not while deltas come. A delta needs a block, and one that is
 * opened for that purpose may stay empty, so the first minute has only pings. */
enum { MAX_PINGS = 30 };

struct message_output {
    struct output output;
    char *id;
    struct json_object *content; /* the closed blocks, if they are not streamed */
};

static const struct {
    const char *type, *delta_type, *key;
} BLOCKS[] = {
    [BLOCK_REASONING] = { "thinking", "thinking_delta", "thinking" },
    [BLOCK_TEXT] = { "text", "text_delta", "text" },
    [BLOCK_CALL] = { "tool_use", "input_json_delta", "partial_json" },
};

static struct message_output *message_of(struct output *output)
{
    return CONTAINER_OF(output, struct message_output, output);
}

static struct json_object *typed(const char *type)
{
    return json_set_text(NULL, "type", type);
}

static struct json_object *encode_block(const struct output_block *block)
{
    struct json_object *object = typed(BLOCKS[block->kind].type), *input = NULL;
    if (block->kind == BLOCK_REASONING)
        json_set_text(object, "signature", "");
    if (block->kind != BLOCK_CALL)
        return json_set(object, BLOCKS[block->kind].key, json_from_str(buf_str(&block->text)));
    json_share(object, "id", block->call, "id");
    json_share(object, "name", json_get(block->call, "function"), "name");
    struct err ignored; /* the arguments are empty while the block opens */
    return json_set(object, "input",
                    json_parse(buf_str(&block->text), &input, &ignored) == 0 ? input : json_object_new_object());
}

/* `input_tokens` are those that did not come from the cache. */
static struct json_object *encode_usage(const struct json_object *result)
{
    const struct json_object *usage = json_get(result, "usage");
    int64_t cached = json_integer(usage, "cached_tokens", 0);
    struct json_object *object =
        json_set_integer(NULL, "input_tokens", json_integer(usage, "prompt_tokens", 0) - cached);
    json_set_integer(object, "cache_creation_input_tokens", 0);
    json_set_integer(object, "cache_read_input_tokens", cached);
    return json_set_integer(object, "output_tokens", json_integer(usage, "completion_tokens", 0));
}

/* `result` is NULL while the reply is under way. */
static struct json_object *with_stop(struct json_object *object, const struct json_object *result)
{
    const char *finish = json_text(result, "finish_reason", ""), *stop = json_text(result, "stop_sequence", NULL);
    const char *reason = !result                            ? NULL
                         : text_equal(finish, "length")     ? "max_tokens"
                         : text_equal(finish, "tool_calls") ? "tool_use"
                         : stop                             ? "stop_sequence"
                                                            : "end_turn";
    return json_set_text(json_set_text(object, "stop_reason", reason), "stop_sequence", stop);
}

static struct json_object *encode_message(struct output *output, const struct json_object *result)
{
    struct json_object *message = json_set_text(NULL, "id", message_of(output)->id);
    json_set_text(message, "type", "message");
    json_set_text(message, "role", "assistant");
    json_set_text(message, "model", output->exchange->model);
    json_set(message, "content", json_object_get(message_of(output)->content));
    json_share(message, "notice", result, "notice");
    return json_set(with_stop(message, result), "usage", encode_usage(result));
}

static struct json_object *block_event(const struct output *output, const char *type)
{
    return json_set_integer(typed(type), "index", output->block.index);
}

static void on_begin(struct output *output)
{
    output_send(output, json_set(typed("message_start"), "message", encode_message(output, NULL)));
}

static void on_open(struct output *output)
{
    output_send(output,
                json_set(block_event(output, "content_block_start"), "content_block", encode_block(&output->block)));
}

static void on_grow(struct output *output, struct str more)
{
    enum block_kind kind = output->block.kind;
    struct json_object *delta = json_set(typed(BLOCKS[kind].delta_type), BLOCKS[kind].key, json_from_str(more));
    output_send(output, json_set(block_event(output, "content_block_delta"), "delta", delta));
}

static void on_close(struct output *output)
{
    output_send(output, block_event(output, "content_block_stop"));
    if (!output->stream)
        json_object_array_add(message_of(output)->content, encode_block(&output->block));
}

static void on_end(struct output *output, struct json_object *result)
{
    if (!output->stream) {
        exchange_reply_json(output->exchange, 200, encode_message(output, result));
        return;
    }
    struct json_object *event = json_set(typed("message_delta"), "delta", with_stop(NULL, result));
    json_share(event, "notice", result, "notice");
    output_send(output, json_set(event, "usage", encode_usage(result)));
    output_send(output, typed("message_stop"));
    exchange_end_stream(output->exchange, NULL);
}

static void on_heartbeat(struct output *output)
{
    if (output->is_open || output->heartbeats > MAX_PINGS)
        output_grow(output, str_of(""));
    else
        output_send(output, typed("ping"));
}

static void on_done(struct output *output)
{
    free(message_of(output)->id);
    json_object_put(message_of(output)->content);
}

static const struct output_hooks HOOKS = { on_begin, on_open, on_grow, on_close, on_end, on_heartbeat, NULL, on_done };

/* `output_format` is the name that the field had in Anthropic's beta. */
static void read_format(struct chat_body *body)
{
    struct located config = located_field(body, "output_config"), format = located_member(&config, "format");
    if (!format.value)
        format = located_field(body, "output_format");
    if (format.value &&
        !(text_equal(json_text(format.value, "type", ""), "json_schema") && json_get(format.value, "schema")))
        chat_body_invalid(body, format, "must be {type: \"json_schema\", schema}");
    chat_body_set(body, "response_format", json_object_get(format.value), format.path);
}

int messages_create(struct exchange *exchange, const struct route_request *request, struct err *err)
{
    AUTO_CHAT_BODY struct chat_body body = chat_body_of(request->body);
    bool shows_reasoning = messages_read_conversation(&body);
    read_format(&body);
    chat_body_pass(&body, (const char *[]){ "max_tokens", "temperature", "top_p", "top_k", NULL });
    chat_body_set(&body, "stop", json_object_get(json_get(request->body, "stop_sequences")), "stop_sequences");

    struct message_output *message = xcalloc(1, sizeof *message);
    *message = (struct message_output){
        .output = { &HOOKS, exchange, options_flag(&body.given, "stream", false), .hides_reasoning = !shows_reasoning },
        .id = http_new_id("msg_"),
        .content = json_object_new_array(),
    };
    return output_start(&message->output, &body, err);
}

static void on_rendered(void *owner, struct json_object *result, const struct err *err)
{
    struct exchange *exchange = owner;
    if (err) {
        fields_fail(exchange, exchange->state, err);
        return;
    }
    int64_t count = (int64_t)json_length(json_get(result, "tokens"));
    exchange_reply_json(exchange, 200, json_set_integer(NULL, "input_tokens", count));
}

int messages_count_tokens(struct exchange *exchange, const struct route_request *request, struct err *err)
{
    AUTO_CHAT_BODY struct chat_body body = chat_body_of(request->body);
    messages_read_conversation(&body);
    struct json_object *options;
    if (chat_body_translate(&body, exchange, FIELDS_CHAT, &options, err) < 0)
        return -1;
    exchange_keep_json(exchange, body.sources);
    local_call_start(&exchange->local_calls, "render", options, (struct local_call_hooks){ on_rendered }, exchange);
    return 0;
}
