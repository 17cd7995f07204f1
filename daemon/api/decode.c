#include "api/decode.h"

#include "engine/sequence.h"
#include "proto/util/mem.h"

#include <math.h>
#include <uv.h>

enum { MAX_STOPS = 64, MAX_STOP_BYTES = 1024, MAX_CONTEXT_FILES = 1024 };
enum { MAX_STOP_TOKENS = 64 };

struct request request_default(enum request_kind kind)
{
    return (struct request){ kind,      PRIORITY_NORMAL, .context_size = INT_MAX, .keep_alive = NAN,
                             .pin = -1, .quantize = -1 };
}

void request_done(struct request *request)
{
    free(request->sampling.biases);
    free(request->stops);
    free(request->stop_tokens.ids);
    free(request->ends.ids);
    json_object_put(request->text_schema);
    grammar_free(request->grammar);
    attachments_done(&request->attachments);
    request_result_done(&request->result);
}

static bool is_text(struct json_object *value)
{
    return json_is_string(value) && str_is_utf8(json_str(value));
}

static bool is_file(struct json_object *value)
{
    struct json_object *name = json_get(value, "filename");
    return is_text(json_get(value, "text")) && (!name || is_text(name));
}

static void refuse_item(struct options *options, const char *list, size_t index, const char *problem)
{
    AUTO_FREE char *name = xformat("%s[%zu]", list, index);
    options_refuse(options, name, "%s", problem);
}

void decode_infill(struct options *options, struct request *request)
{
    struct json_object *prompt = options_any(options, "prompt");
    struct json_object *suffix = options_any(options, "suffix"), *context = options_list(options, "context");
    const char *filename = options_text(options, "filename");
    if (!suffix) {
        if (context || filename)
            options_fail(options, "context and filename need a suffix, which may be empty");
        return;
    }
    if (!is_text(prompt) || !is_text(suffix))
        options_fail(options, "to fill a gap, %s must be a string of UTF-8", is_text(suffix) ? "prompt" : "suffix");
    if (json_length(context) > MAX_CONTEXT_FILES)
        options_refuse(options, "context", "has %zu files, and the limit is %d", json_length(context),
                       MAX_CONTEXT_FILES);
    for (size_t i = 0; i < json_length(context) && !options->fault.code; i++)
        if (!is_file(json_item(context, i)))
            refuse_item(options, "context", i, "must be a map of filename and text, which are strings of UTF-8");
    request->infill = (struct infill_input){ json_str(prompt), json_str(suffix), str_of(filename ?: ""), context };
    request->priority = PRIORITY_INTERACTIVE;
}

static void decode_ids(struct options *options, const char *name, struct json_object *list, struct tokens *out)
{
    for (size_t i = 0; i < json_length(list) && !options->fault.code; i++) {
        int64_t id = json_as_integer(json_item(list, i), -1);
        if (id < 0 || id > INT32_MAX)
            refuse_item(options, name, i, "is not a token id");
        tokens_add(out, (int32_t)id);
    }
}

void decode_prompt(struct options *options, const char *name, int forms, struct request *request)
{
    static const char *const wanted[] = { "", "a string", "a list of token ids", "a string or a list of token ids" };
    options_require(options, name);
    struct json_object *value = options_any(options, name);
    if (forms == (AS_TEXT | AS_IDS))
        request->no_special_tokens = !options_flag(options, "add_special_tokens", true);
    if (forms & AS_TEXT && json_is_string(value)) {
        request->text = json_str(value);
        return;
    }
    if (!(forms & AS_IDS && json_is_array(value)))
        options_refuse(options, name, "must be %s", wanted[forms]);
    decode_ids(options, name, value, &request->result.prompt);
}

/* OpenAI has the schema in json_schema.schema. Clients of llama.cpp put it beside the type, those of vLLM may call it
 * json_schema again, and some leave out the wrapper. */
static struct json_object *find_schema(struct json_object *format)
{
    static const char *const keywords[] = { "type", "properties", "items", "enum", "const",
                                            "$ref", "anyOf",      "oneOf", "allOf" };
    struct json_object *wrapper = json_get(format, "json_schema");
    struct json_object *schema = json_get(wrapper, "schema") ?: json_get(wrapper, "json_schema") ?: json_get(format, "schema");
    for (size_t i = 0; i < COUNT(keywords) && !schema; i++)
        if (json_object_object_get_ex(wrapper, keywords[i], NULL))
            schema = wrapper;
    return schema;
}

/* Whether a regex has a ")" with no "(" before it, which would close the group that anchors the regex. */
static bool closes_unopened_group(struct str regex)
{
    int depth = 0;
    bool in_class = false;
    for (size_t i = 0; i < regex.size && depth >= 0; i++) {
        char letter = regex.at[i];
        i += letter == '\\';
        in_class = in_class ? letter != ']' : letter == '[';
        depth += in_class ? 0 : (letter == '(') - (letter == ')');
    }
    return depth < 0;
}

static struct json_object *schema_of_regex(struct options *options, struct json_object *regex)
{
    if (!is_text(regex))
        options_refuse(options, "response_format", "must have a regex that is a string");
    if (closes_unopened_group(json_str(regex)))
        options_refuse(options, "response_format", "has a regex with a ) that closes nothing; write \\) to match one");
    AUTO_BUF struct buf pattern = { 0 };
    buf_add(&pattern, str_of("^(?:"));
    buf_add(&pattern, json_str(regex));
    buf_add(&pattern, str_of(")$"));
    return json_set(NULL, "pattern", json_from_str(buf_str(&pattern)));
}

static struct json_object *schema_of_choice(struct options *options, struct json_object *choices)
{
    size_t texts = 0;
    while (is_text(json_item(choices, texts)))
        texts++;
    if (texts == 0 || texts < json_length(choices))
        options_refuse(options, "response_format", "must have a choice that is a list of one string or more");
    return json_set(NULL, "enum", json_object_get(choices));
}

void decode_format(struct options *options, struct request *request)
{
    struct json_object *format = options_map(options, "response_format");
    const char *type = format ? json_text(format, "type", "") : "text";
    struct constraints *constraints = &request->constraints;
    constraints->schema = find_schema(format);
    constraints->formatted = strcmp(type, "text") != 0;
    if (strcmp(type, "regex") == 0)
        request->text_schema = schema_of_regex(options, json_get(format, "regex"));
    else if (strcmp(type, "choice") == 0)
        request->text_schema = schema_of_choice(options, json_get(format, "choice"));
    else if (strcmp(type, "json_schema") == 0 && !constraints->schema)
        options_refuse(options, "response_format",
                       "must have json_schema: {name, schema}; for any object, use the type json_object");
    else if (constraints->formatted && strcmp(type, "json_schema") != 0 && strcmp(type, "json_object") != 0)
        options_refuse(options, "response_format",
                       "must have the type text, json_object, json_schema, regex or choice");
    constraints->plain_text = request->text_schema != NULL;
    if (constraints->schema && (constraints->plain_text || !constraints->formatted))
        options_refuse(options, "response_format", "must have the type json_schema, since it has a schema");
    bool untyped = json_is_object(constraints->schema) ? !json_get(constraints->schema, "type")
                                                       : json_object_is_type(constraints->schema, json_type_boolean) &&
                                                             json_object_get_boolean(constraints->schema);
    if (untyped &&
        strcmp(type, "json_object") == 0) /* a schema that names no type, such as {}, is narrowed to objects */
        request->text_schema = json_set_text(json_share_all(NULL, constraints->schema), "type", "object");
    constraints->schema = request->text_schema ?: constraints->schema;
}

static void decode_calling(struct options *options, struct request *request)
{
    struct json_object *choice = options_any(options, "tool_choice");
    struct constraints *constraints = &request->constraints;
    constraints->one_call = !options_flag(options, "parallel_tool_calls", true);
    constraints->function = json_text(json_get(choice, "function"), "name", NULL);
    if (constraints->function && strcmp(json_text(choice, "type", "function"), "function") == 0)
        constraints->tool_choice = TOOL_CHOICE_NAMED;
    else if (str_is(json_str(choice), "required"))
        constraints->tool_choice = TOOL_CHOICE_REQUIRED;
    else if (str_is(json_str(choice), "none"))
        request->chat.tools = NULL;
    else if (choice && !str_is(json_str(choice), "auto"))
        options_refuse(options, "tool_choice",
                       "must be auto, none, required or {type: \"function\", function: {name}}");
}

/* Mistral's and DeepSeek's APIs ask for a continuation with `prefix` on the last message. */
static bool ends_with_prefix(struct json_object *messages)
{
    struct json_object *last = json_length(messages) > 0 ? json_item(messages, json_length(messages) - 1) : NULL;
    return json_flag(last, "prefix", false) && strcmp(json_text(last, "role", ""), "assistant") == 0;
}

static enum continuation decode_continuation(struct options *options)
{
    struct json_object *value = options_any(options, "continue_final_message");
    if (!value || json_object_is_type(value, json_type_boolean))
        return json_object_get_boolean(value) || ends_with_prefix(options_any(options, "messages")) ? CONTINUE_AUTO
                                                                                                    : CONTINUE_NONE;
    if (str_is(json_str(value), "reasoning_content"))
        return CONTINUE_REASONING;
    if (!str_is(json_str(value), "content"))
        options_refuse(options, "continue_final_message", "must be true, false, \"content\" or \"reasoning_content\"");
    return CONTINUE_CONTENT;
}

void decode_chat(struct options *options, struct request *request)
{
    options_require(options, "messages");
    enum continuation continuation = decode_continuation(options);
    request->chat = (struct chat_input){
        .messages = options_list(options, "messages"),
        .tools = options_list(options, "tools"),
        .documents = options_list(options, "documents"),
        .variables = options_map(options, "chat_template_kwargs"),
        .reasoning_effort = options_text(options, "reasoning_effort"),
        .add_generation_prompt =
            options_flag(options, "add_generation_prompt", request->kind != REQUEST_SCORE && !continuation),
        .continuation = continuation,
        .now = time(NULL),
    };
    if (continuation && request->chat.add_generation_prompt)
        options_refuse(options, "add_generation_prompt", "must be false with continue_final_message");
    const char *template = options_text(options, "template");
    if (template)
        request->template = str_of(template);
    decode_calling(options, request);
    decode_format(options, request);
}

static void decode_stops(struct options *options, struct request *request)
{
    struct json_object *value = options_any(options, "stop");
    bool list = json_is_array(value);
    size_t count = list ? json_length(value) : value != NULL;
    if (count > MAX_STOPS) {
        options_refuse(options, "stop", "has %zu strings, and the limit is %d", count, MAX_STOPS);
        return;
    }
    request->stops = xcalloc(count, sizeof *request->stops);
    for (size_t i = 0; i < count; i++) {
        struct str stop = request->stops[request->stop_count++] = json_str(list ? json_item(value, i) : value);
        if (stop.size == 0 || stop.size > MAX_STOP_BYTES || !str_is_utf8(stop))
            options_refuse(options, "stop", "must be a string, or a list of strings, of 1 to %d bytes of UTF-8",
                           MAX_STOP_BYTES);
    }
}

static void decode_stop_tokens(struct options *options, struct request *request)
{
    struct json_object *list = options_list(options, "stop_token_ids");
    if (json_length(list) > MAX_STOP_TOKENS)
        options_refuse(options, "stop_token_ids", "has %zu tokens, and the limit is %d", json_length(list),
                       MAX_STOP_TOKENS);
    decode_ids(options, "stop_token_ids", list, &request->stop_tokens);
}

static void decode_biases(struct options *options, struct sampling *sampling)
{
    struct json_object *map = options_map(options, "logit_bias");
    if (!map)
        return;
    sampling->biases = xcalloc((size_t)json_object_object_length(map), sizeof *sampling->biases);
    json_object_object_foreach (map, key, value) {
        char *end;
        long token = strtol(key, &end, 10);
        if (end == key || *end || token < 0 || token > INT32_MAX)
            options_refuse(options, "logit_bias", "has the key \"%.40s\", which is not a token id", key);
        if (!json_is_number(value) || isnan(json_object_get_double(value))) {
            AUTO_FREE char *name = xformat("logit_bias[\"%.40s\"]", key);
            options_refuse(options, name, "must be a number");
        }
        double bias = fmin(fmax(json_object_get_double(value), -1e30), 1e30);
        sampling->biases[sampling->bias_count++] = (struct scored){ (int32_t)token, (float)bias };
    }
}

static uint64_t decode_seed(struct options *options)
{
    struct json_object *value = options_any(options, "seed");
    if (json_as_integer(value, -1) >= 0)
        return json_object_get_uint64(value);
    return (uint64_t)options_integer(options, "seed", (int64_t)uv_hrtime(), INT64_MIN, INT64_MAX);
}

/* The index of an option's value among these words, which end with NULL. */
static int decode_word(struct options *options, const char *name, const char *const *words, int fallback)
{
    const char *given = options_text(options, name) ?: words[fallback];
    AUTO_BUF struct buf all = { 0 };
    for (int i = 0; words[i]; i++) {
        if (strcmp(words[i], given) == 0)
            return i;
        buf_format(&all, "%s%s", i == 0 ? "" : words[i + 1] ? ", " : " or ", words[i]);
    }
    options_refuse(options, name, "must be %s", all.at);
    return fallback;
}

bool decode_logprobs(struct options *options)
{
    return options_flag(options, "logprobs", false) ||
           options_integer(options, "top_logprobs", 0, 0, MAX_TOP_LOGPROBS) > 0;
}

void decode_sampling(struct options *options, struct request *request)
{
    struct sampling *sampling = &request->sampling;
    sampling->temperature = options_number(options, "temperature", NAN, 0, INFINITY);
    sampling->top_p = options_number(options, "top_p", NAN, 0, 1);
    sampling->min_p = options_number(options, "min_p", NAN, 0, 1);
    sampling->top_k = (int)options_integer(options, "top_k", -1, 0, INT_MAX);
    sampling->presence_penalty = options_number(options, "presence_penalty", NAN, -100, 100);
    sampling->frequency_penalty = options_number(options, "frequency_penalty", NAN, -100, 100);
    sampling->repetition_penalty = options_number(options, "repetition_penalty", NAN, 0.01, 100);
    sampling->repetition_window = (int)options_integer(options, "repetition_window", -1, 0, INT_MAX);
    sampling->presence_window = MAX(sampling->repetition_window, 0);
    sampling->seed = decode_seed(options);
    decode_biases(options, sampling);
    decode_stops(options, request);
    decode_stop_tokens(options, request);
    request->max_tokens = (int)options_integer(options, "max_tokens", INT_MAX, 0, INT_MAX);
    request->max_time_ms = options_number(options, "max_time_ms", INFINITY, 0, INFINITY);
    request->ignore_eos = options_flag(options, "ignore_eos", false);
    request->top_logprobs = (int)options_integer(options, "top_logprobs", 0, 0, MAX_TOP_LOGPROBS);
    request->logprobs = decode_logprobs(options);
    request->draft =
        decode_word(options, "draft", (const char *[]){ "auto", "off", "lookup", "mtp", NULL }, DRAFT_AUTO);
    request->draft_tokens = (int)options_integer(options, "draft_tokens", 0, 0, MAX_DRAFT_TOKENS);
}

void decode_residency(struct options *options, struct request *request)
{
    request->keep_alive = options_number(options, "keep_alive", NAN, -1e9, 1e9);
    if (options_any(options, "pin"))
        request->pin = options_flag(options, "pin", false);
    const char *mode = options_text(options, "quantize");
    for (int i = 0; mode && i < QUANTIZE_COUNT; i++)
        if (strcmp(mode, quantize_name(i)) == 0)
            request->quantize = i;
    if (mode && request->quantize < 0)
        options_refuse(options, "quantize", "must be q8, q4, q8-trunk, q4-trunk or none");
}

void decode_running(struct options *options, struct request *request)
{
    static const char *const priorities[] = { "interactive", "normal", "background", NULL };
    request->priority = decode_word(options, "priority", priorities, request->priority);
    request->context_size = (int)options_integer(options, "context_size", INT_MAX, 1, INT_MAX - 1);
    decode_residency(options, request);
}
