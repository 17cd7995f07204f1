/* Reads a request to /api/chat or /api/generate. */
#include "api/ollama/ollama.h"

#include <ctype.h>
#include <math.h>

/* The members of `options` that are passed on, each with its name in openai/fields.c if that differs. The others are
 * about Ollama's threads and memory, and cannot change an answer. */
static const char *const OPTIONS[][2] = {
    { "num_predict", "max_tokens" },
    { "num_ctx", "context_size" },
    { "temperature" },
    { "top_k" },
    { "top_p" },
    { "min_p" },
    { "typical_p" },
    { "mirostat" },
    { "seed" },
    { "stop" },
    { "repeat_penalty" },
    { "repeat_last_n" },
    { "presence_penalty" },
    { "frequency_penalty" },
};

static void read_options(struct chat_body *body)
{
    options_map(&body->given, "options");
    struct located options = located_field(body, "options");
    for (size_t i = 0; i < COUNT(OPTIONS); i++) {
        struct located option = located_member(&options, OPTIONS[i][0]);
        bool unlimited = OPTIONS[i][1] && json_as_integer(option.value, 1) <= 0; /* as Ollama takes 0, -1 and -2 */
        if (!unlimited)
            chat_body_set(body, OPTIONS[i][1] ?: OPTIONS[i][0], json_object_get(option.value), option.path);
    }
    struct located format = located_field(body, "format");
    if (json_is_object(format.value))
        chat_body_set(body, "response_format",
                      json_set(json_set_text(NULL, "type", "json_schema"), "schema", json_object_get(format.value)),
                      "format");
    else if (str_is(json_str(format.value), "json"))
        chat_body_set(body, "response_format", json_set_text(NULL, "type", "json_object"), "format");
    else if (format.value && !(json_is_string(format.value) && json_str(format.value).size == 0))
        chat_body_invalid(body, format, "must be \"json\" or a JSON schema");
    chat_body_refuse(body, "logprobs", "use /v1/chat/completions");
    chat_body_pass(body, (const char *[]){ "template", "cache_salt", NULL });
}

static void read_think(struct chat_body *body)
{
    struct json_object *think = json_get(body->given.map, "think");
    if (json_is_string(think))
        chat_body_set_reasoning(body, think, "think");
    else if (options_flag(&body->given, "think", false))
        chat_body_set_reasoning(body, NULL, "think");
    else if (think)
        chat_body_set(body, "reasoning_effort", json_object_new_string("none"), "think");
}

static struct str read_optional_text(struct chat_body *body, struct located at)
{
    return at.value ? chat_body_str(body, at) : str_of("");
}

static void add_images(struct chat_body *body, struct located images)
{
    chat_body_list(body, images);
    for (size_t i = 0; i < json_length(images.value); i++)
        chat_body_add_image(body, "data", located_item(&images, i));
}

static void add_message(struct chat_body *body, struct located given)
{
    chat_body_map(body, given);
    AUTO_FREE char *role = xstrdup(chat_body_str(body, located_member(&given, "role")).at);
    for (char *letter = role; *letter; letter++) /* as Ollama does */
        *letter = (char)tolower((unsigned char)*letter);
    struct json_object *message = chat_body_add_message(body, role, &given);
    if (*json_text(given.value, "tool_name", ""))
        json_share(message, "name", given.value, "tool_name");
    if (*json_text(given.value, "tool_call_id", ""))
        json_share(message, "tool_call_id", given.value, "tool_call_id");
    add_images(body, located_member(&given, "images"));
    chat_body_add_text(body, read_optional_text(body, located_member(&given, "content")));
    chat_body_add_reasoning(body, read_optional_text(body, located_member(&given, "thinking")));
    struct located calls = chat_body_list(body, located_member(&given, "tool_calls"));
    for (size_t i = 0; i < json_length(calls.value); i++) {
        struct located call = located_item(&calls, i), function = located_member(&call, "function");
        chat_body_add_call(body, json_get(call.value, "id"), chat_body_str(body, located_member(&function, "name")),
                           json_get(function.value, "arguments"));
    }
}

const char *ollama_read_chat(struct chat_body *body)
{
    struct located messages = chat_body_list(body, located_field(body, "messages"));
    if (json_length(messages.value) == 0)
        return "load";
    for (size_t i = 0; i < json_length(messages.value) && !body->given.fault.code; i++)
        add_message(body, located_item(&messages, i));
    chat_body_continue_last(body);
    chat_body_pass(body, (const char *[]){ "tools", NULL });
    read_think(body);
    read_options(body);
    return "chat";
}

const char *ollama_read_generate(struct chat_body *body)
{
    struct located prompt = located_field(body, "prompt"), system = located_field(body, "system");
    struct located images = located_field(body, "images");
    bool has_suffix = read_optional_text(body, located_field(body, "suffix")).size > 0;
    if (read_optional_text(body, prompt).size == 0 && !has_suffix && json_length(images.value) == 0)
        return "load";
    read_options(body);
    chat_body_refuse(body, "context", "send the earlier turns to /api/chat");
    if (has_suffix || options_flag(&body->given, "raw", false)) {
        chat_body_refuse(body, "images", "with raw or a suffix, a prompt can only be text");
        chat_body_pass(body, (const char *[]){ "suffix", NULL });
        return "complete";
    }
    if (read_optional_text(body, system).size > 0) {
        chat_body_add_message(body, "system", &system);
        chat_body_add_text(body, json_str(system.value));
    }
    chat_body_add_message(body, "user", &prompt);
    add_images(body, images);
    chat_body_add_text(body, json_str(prompt.value));
    read_think(body);
    return "chat";
}

/* Parses one of Go's durations, such as 1h30m, or a bare number of seconds. Returns NaN for any other text. */
static double parse_duration(const char *text)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {
        { "ns", 1e-9 }, { "us", 1e-6 }, { "µs", 1e-6 }, { "ms", 1e-3 }, { "s", 1 }, { "m", 60 }, { "h", 3600 }
    };
    double sign = *text == '-' ? -1 : 1, total = 0;
    const char *start = text + (*text == '-' || *text == '+'), *at = start;
    do {
        char *end;
        double count = strtod(at, &end);
        size_t unit = 0;
        if (end == at || end != at + strspn(at, "0123456789."))
            return NAN;
        if (at == start && !*end)
            return sign * count;
        while (unit < COUNT(units) && !starts_with(end, units[unit].name))
            unit++;
        if (unit == COUNT(units))
            return NAN;
        total += count * units[unit].seconds;
        at = end + strlen(units[unit].name);
    } while (*at);
    return sign * total;
}

double ollama_read_keep_alive(struct chat_body *body)
{
    struct located given = located_field(body, "keep_alive");
    double seconds =
        json_is_number(given.value) ? json_object_get_double(given.value) : parse_duration(json_str(given.value).at);
    if (given.value && isnan(seconds))
        chat_body_invalid(body, given, "must be a number of seconds, or a time such as \"5m\"");
    return seconds < 0 || seconds > 1e9 ? -1 : seconds;
}
