#include "api/result.h"

void result_add_tool_call(struct json_object *list, struct str id, struct str name, struct str arguments, int64_t index)
{
    struct json_object *call = json_object_new_object();
    json_set(call, "id", json_from_str(id));
    json_set_text(call, "type", "function");
    struct json_object *function = json_add_object(call, "function");
    json_set(function, "name", json_from_str(name));
    json_set(function, "arguments", json_from_str(arguments));
    if (index >= 0)
        json_set_integer(call, "index", index);
    json_object_array_add(list, call);
}

void result_add_arguments(struct json_object *list, struct str piece, int64_t index)
{
    struct json_object *call = json_set_integer(NULL, "index", index);
    json_set(json_add_object(call, "function"), "arguments", json_from_str(piece));
    json_object_array_add(list, call);
}

void result_set_reply(struct json_object *result, bool chat, struct str content, struct str reasoning,
                      struct json_object *calls)
{
    AUTO(json_object) *owned = calls;
    if (!chat) {
        json_set(result, "text", json_from_str(content));
        return;
    }
    struct json_object *message = json_add_object(result, "message");
    json_set_text(message, "role", "assistant");
    json_set(message, "content", json_from_str(content));
    if (reasoning.size > 0)
        json_set(message, "reasoning_content", json_from_str(reasoning));
    if (json_length(calls) > 0)
        json_set(message, "tool_calls", TAKE(owned));
}

void result_set_usage(struct json_object *result, int64_t prompt, int64_t cached, int64_t completion)
{
    struct json_object *usage = json_add_object(result, "usage");
    json_set_integer(usage, "prompt_tokens", prompt);
    json_set_integer(usage, "cached_tokens", cached);
    json_set_integer(usage, "completion_tokens", completion);
}

void result_set_timings(struct json_object *result, const struct request_result *generated)
{
    struct json_object *timings = json_add_object(result, "timings");
    json_set_number(timings, "load_ms", generated->load_ms);
    json_set_number(timings, "queue_ms", generated->queue_ms);
    json_set_number(timings, "encode_ms", generated->encode_ms);
    json_set_number(timings, "prefill_ms", generated->prefill_ms);
    json_set_number(timings, "decode_ms", generated->decode_ms);
    json_set_integer(timings, "drafted_tokens", generated->drafted_tokens);
    json_set_integer(timings, "accepted_tokens", generated->accepted_tokens);
}
