#include "api/http/fields.h"

#include "api/http/body.h"
#include "base/mem.h"

int fields_choose_model(struct exchange *exchange, const char *name, const char *fallback, const char *setting,
                        struct err *err)
{
    if (!name || !*name)
        name = fallback;
    if (!name)
        return err_set(err, ERR_INVALID_REQUEST, "model must be given, or %s set in moed.conf", setting);
    exchange->model = xstrdup(name);
    if (*name == '/' && !(fallback && strcmp(name, fallback) == 0))
        return err_set(err, ERR_NOT_FOUND, "a path is not opened over HTTP; give it a name with `moe tag PATH NAME`");
    return 0;
}

static void pass_on(struct json_object *options, const struct json_object *body, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        body_copy(options, names[i], body, names[i]);
}

static bool is_empty_text(struct json_object *value)
{
    return json_object_is_type(value, json_type_string) && json_str(value).size == 0;
}

/* Clients send an empty string for a setting that was left blank. */
static void add_stops(struct json_object *options, struct json_object *given)
{
    if (json_object_is_type(given, json_type_array)) {
        struct json_object *stops = body_add_array(options, "stop");
        for (size_t i = 0; i < json_length(given); i++)
            if (!is_empty_text(json_item(given, i)))
                json_object_array_add(stops, json_object_get(json_item(given, i)));
    } else if (given && !is_empty_text(given)) {
        json_set(options, "stop", json_object_get(given));
    }
}

void fields_add_sampling(struct json_object *options, const struct json_object *body, const char *limit,
                         const char *other_limit)
{
    static const char *const same[] = { "temperature",
                                        "top_p",
                                        "top_k",
                                        "min_p",
                                        "seed",
                                        "logit_bias",
                                        "presence_penalty",
                                        "frequency_penalty",
                                        "ignore_eos",
                                        "max_time_ms",
                                        "repetition_penalty",
                                        "draft",
                                        "draft_tokens" };
    pass_on(options, body, same, COUNT(same));
    add_stops(options, json_get(body, "stop"));
    body_copy(options, "max_tokens", body, json_get(body, limit) ? limit : other_limit);

    /* llama.cpp and vLLM have -1 for none. */
    if (json_integer(options, "max_tokens", 0) == -1)
        json_set_integer(options, "max_tokens", INT_MAX);
    if (json_integer(options, "top_k", 0) == -1)
        json_set_integer(options, "top_k", 0);
    if (json_integer(options, "seed", 0) == -1)
        json_object_object_del(options, "seed");
}

/* To pass over one of these would give an answer that looks right and is not. */
static void refuse_unsupported(struct options *fields, const char *name, const char *remedy)
{
    err_write_first(&fields->fault, ERR_UNSUPPORTED, "%s is not supported; %s", name, remedy);
}

void fields_add_chat(struct json_object *options, struct options *fields)
{
    static const char *const same[] = { "tools",    "tool_choice",  "response_format",      "reasoning_effort",
                                        "logprobs", "top_logprobs", "chat_template_kwargs", "parallel_tool_calls" };
    pass_on(options, fields->map, same, COUNT(same));
    if (json_length(json_get(fields->map, "functions")) > 0)
        refuse_unsupported(fields, "functions", "use tools");
    if (json_get(fields->map, "audio"))
        refuse_unsupported(fields, "audio", "a reply is text");
}

void fields_add_text(struct json_object *options, struct options *fields)
{
    struct json_object *logprobs = options_any(fields, "logprobs");
    if (json_object_is_type(logprobs, json_type_boolean)) {
        body_copy(options, "logprobs", fields->map, "logprobs");
    } else if (logprobs) {
        json_set_flag(options, "logprobs", true);
        json_set_integer(options, "top_logprobs", options_integer(fields, "logprobs", 0, 0, 64));
    }
    body_copy(options, "response_format", fields->map, "response_format");
    if (!is_empty_text(json_get(fields->map, "suffix")))
        body_copy(options, "suffix", fields->map, "suffix");
    if (options_flag(fields, "echo", false))
        refuse_unsupported(fields, "echo", "the method `score` of the socket gives a prompt's logprobs");
    if (json_integer(fields->map, "best_of", 1) > json_integer(fields->map, "n", 1))
        refuse_unsupported(fields, "best_of", "ask for n choices with logprobs");
}
