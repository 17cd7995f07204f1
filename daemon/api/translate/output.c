#include "api/translate/output.h"

#include "api/openai/fields.h"

static void forget_block(struct output_block *block)
{
    buf_done(&block->text);
    json_object_put(block->call);
}

static void output_free(void *state)
{
    struct output *output = state;
    output->hooks->done(output);
    forget_block(&output->block);
    json_object_put(output->sources);
    free(output);
}

void output_send(struct output *output, struct json_object *event)
{
    if (output->stream)
        exchange_send_event(output->exchange, event);
    else
        json_object_put(event);
}

/* Nothing is sent until there is a reason, so that a model which fails to load still gets an HTTP status. */
static void begin(struct output *output)
{
    if (!output->begun)
        output->hooks->begin(output);
    output->begun = true;
}

static bool is_json(struct str text)
{
    AUTO(json_object) *value = NULL;
    struct err ignored;
    return json_parse(text, &value, &ignored) == 0;
}

static void close_block(struct output *output)
{
    begin(output);
    if (!output->is_open)
        return;
    output->block.incomplete = output->block.kind == BLOCK_CALL ? !is_json(buf_str(&output->block.text)) : output->cut;
    if (output->block.incomplete && !output->cut)
        exchange_refuse(output->exchange, HTTP_UNREADABLE_CALL);
    output->hooks->close(output);
    output->is_open = false;
    forget_block(&output->block);
    output->block = (struct output_block){ .index = output->block.index + 1 };
}

static void open_block(struct output *output, enum block_kind kind, struct json_object *call)
{
    close_block(output);
    output->block.kind = kind;
    output->block.call = json_object_get(call);
    output->is_open = true;
    output->hooks->open(output);
}

void output_grow(struct output *output, struct str more)
{
    if (!output->is_open)
        open_block(output, BLOCK_TEXT, NULL);
    buf_add(&output->block.text, more);
    output->hooks->grow(output, more);
}

static void add_text(struct output *output, enum block_kind kind, struct str text)
{
    if (text.size == 0)
        return;
    if (!output->is_open || output->block.kind != kind)
        open_block(output, kind, NULL);
    output_grow(output, text);
}

static void on_delta(void *owner, struct json_object *delta)
{
    struct output *output = owner;
    if (!output->hides_reasoning)
        add_text(output, BLOCK_REASONING, json_str(json_get(delta, "reasoning_content")));
    add_text(output, BLOCK_TEXT, json_str(json_get(delta, "content")));
    struct json_object *calls = json_get(delta, "tool_calls");
    for (size_t i = 0; i < json_length(calls); i++) {
        struct json_object *call = json_item(calls, i);
        if (json_get(call, "id"))
            open_block(output, BLOCK_CALL, call);
        add_text(output, BLOCK_CALL, json_str(json_get(json_get(call, "function"), "arguments")));
    }
}

static void on_accept(void *owner)
{
    struct output *output = owner;
    if (output->stream)
        exchange_allow_stream(output->exchange);
}

static void on_end(void *owner, struct json_object *result, const struct err *err)
{
    struct output *output = owner;
    if (err) {
        fields_fail(output->exchange, output->sources, err);
        return;
    }
    output->cut = text_equal(json_text(result, "finish_reason", ""), "length");
    close_block(output);
    output->hooks->end(output, result);
}

static void on_heartbeat(void *state)
{
    struct output *output = state;
    begin(output);
    output->heartbeats++;
    output->hooks->heartbeat(output);
}

int output_start(struct output *output, struct chat_body *body, struct err *err)
{
    struct exchange *exchange = output->exchange;
    exchange->state = output;
    exchange->free_state = output_free;
    exchange->send_heartbeat = on_heartbeat;
    exchange->send_failure = output->hooks->fail;
    output->sources = json_object_get(body->sources);
    struct json_object *options;
    if (chat_body_translate(body, exchange, FIELDS_CHAT, &options, err) < 0)
        return -1;
    json_set_flag(options, "stream", true);
    json_set_flag(options, "stream_arguments", output->stream);
    local_call_start(&exchange->local_calls, "chat", options, (struct local_call_hooks){ on_end, on_delta, on_accept },
                     output);
    return 0;
}
