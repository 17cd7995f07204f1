#include "api/openai/fields.h"

#include "api/http/body.h"
#include "proto/util/mem.h"

int fields_choose_model(struct exchange *exchange, const char *name, const char *fallback, const char *setting,
                        struct err *err)
{
    if (!name || !*name)
        name = fallback;
    if (!name)
        return err_param(err, ERR_INVALID_REQUEST, "model", "must be given, or %s set in moed.conf", setting);
    exchange->model = xstrdup(name);
    if (*name == '/' && !(fallback && strcmp(name, fallback) == 0))
        return err_set(err, ERR_NOT_FOUND, "a path is not opened over HTTP; give it a name with `moe tag PATH NAME`");
    return 0;
}

int fields_call(struct exchange *exchange, const char *name, const struct options *fields, const char *method,
                struct json_object *options, struct local_call_hooks hooks, struct err *err)
{
    AUTO(json_object) *owned = options;
    if (fields && fields->fault.code)
        return err_copy(err, &fields->fault);
    if (fields_choose_model(exchange, name, exchange->server->config->default_model, "default-model", err) < 0)
        return -1;
    local_call_start(&exchange->local_calls, method, json_set_text(TAKE(owned), "model", exchange->model), hooks,
                     exchange);
    return 0;
}

struct translation {
    struct options *fields;
    struct json_object *options, *sources;
    const struct field *field; /* the field that is being read */
};

typedef void convert_fn(struct translation *translation, struct json_object *value);

/* A field with an `option` is obeyed, and one with a `remedy` is refused. `convert` may do either. */
struct field {
    const char *name; /* "a.b" is the member b of the map a */
    int routes;
    const char *option;
    convert_fn *convert; /* NULL passes the value on as it is */
    const char *neutral; /* NULL, or a JSON list of the values that ask for nothing, which clients send as defaults */
    const char *remedy;
};

static bool is_neutral(const struct field *field, struct json_object *value)
{
    AUTO(json_object) *list = field->neutral ? json_tokener_parse(field->neutral) : NULL;
    for (size_t i = 0; i < json_length(list); i++) {
        struct json_object *item = json_item(list, i);
        if (json_is_number(item) && json_is_number(value)
                ? json_object_get_double(item) == json_object_get_double(value)
                : json_object_equal(item, value))
            return true;
    }
    return false;
}

static void refuse(struct translation *translation, const char *remedy)
{
    struct err *fault = &translation->fields->fault;
    if (!fault->code)
        err_write_param(fault, ERR_UNSUPPORTED, translation->field->name, "is not supported; %s", remedy);
}

static void require_form(struct translation *translation, const char *form)
{
    options_refuse(translation->fields, translation->field->name, "must be %s", form);
}

/* Sets an option whatever it held before, and consumes the value. */
static void replace(struct translation *translation, const char *option, struct json_object *value)
{
    json_set(translation->options, option, value);
    json_set_text(translation->sources, option, translation->field->name);
}

/* Gives the field's option a value, which is consumed. Two fields may set one option if they agree, or one is neutral.
 */
static void set(struct translation *translation, struct json_object *given)
{
    AUTO(json_object) *value = given;
    const struct field *field = translation->field;
    struct json_object *earlier = json_get(translation->options, field->option);
    if (!earlier || is_neutral(field, earlier))
        replace(translation, field->option, TAKE(value));
    else if (!is_neutral(field, value) && !json_object_equal(earlier, value))
        options_refuse(translation->fields, field->name, "must be left out, since %s asks for something else",
                       json_text(translation->sources, field->option, ""));
}

static bool is_integer(struct json_object *value, int64_t integer)
{
    return json_is_number(value) && json_object_get_double(value) == (double)integer;
}

/* For a count where -1 stands for no limit. The method would refuse a wrong one too, but would not mention -1. */
static void set_count(struct translation *translation, struct json_object *value, int unlimited)
{
    int count = json_object_get_int(value);
    if (count < -1 || !is_integer(value, count))
        require_form(translation, "a whole number from -1 to 2147483647");
    set(translation, json_object_new_int(count == -1 ? unlimited : count));
}

/* Clients send several names for max_tokens to suit any server, so the first in the table outranks the rest. */
static void convert_limit(struct translation *translation, struct json_object *value)
{
    if (!json_get(translation->options, "max_tokens"))
        set_count(translation, value, INT_MAX);
}

static void convert_top_k(struct translation *translation, struct json_object *value)
{
    set_count(translation, value, 0);
}

/* llama.cpp asks for a random seed with -1, which it also shows as 32 unsigned bits. */
static void convert_seed(struct translation *translation, struct json_object *value)
{
    if (!is_integer(value, -1) && !is_integer(value, UINT32_MAX))
        set(translation, json_object_get(value));
}

static bool is_empty_text(struct json_object *value)
{
    return json_is_string(value) && json_str(value).size == 0;
}

/* Clients send an empty string for a setting that was left blank. */
static void convert_text(struct translation *translation, struct json_object *value)
{
    if (!is_empty_text(value))
        set(translation, json_object_get(value));
}

static void convert_stop(struct translation *translation, struct json_object *value)
{
    if (!json_is_array(value)) {
        convert_text(translation, value);
        return;
    }
    struct json_object *stops = json_object_new_array();
    for (size_t i = 0; i < json_length(value); i++)
        if (!is_empty_text(json_item(value, i)))
            json_object_array_add(stops, json_object_get(json_item(value, i)));
    set(translation, stops);
}

static void add_bias(struct json_object *biases, const char *token, struct json_object *bias)
{
    bool banned = json_object_is_type(bias, json_type_boolean) && !json_object_get_boolean(bias);
    json_set(biases, token, banned ? json_object_new_double(-1e30) : json_object_get(bias));
}

/* llama-server also takes a list of [id, bias], and false for a token that must never come. */
static void convert_biases(struct translation *translation, struct json_object *value)
{
    struct json_object *biases = json_object_new_object();
    if (json_is_object(value)) {
        json_object_object_foreach (value, token, bias)
            add_bias(biases, token, bias);
    } else if (!json_is_array(value)) {
        require_form(translation, "a map");
    }
    for (size_t i = 0; i < json_length(value); i++) {
        struct json_object *pair = json_item(value, i);
        if (json_length(pair) == 2 && json_object_is_type(json_item(pair, 0), json_type_int))
            add_bias(biases, json_object_get_string(json_item(pair, 0)), json_item(pair, 1));
        else
            require_form(translation, "a map, or a list of [token id, bias]");
    }
    set(translation, biases);
}

/* On /v1/completions, `logprobs` is the number of the likeliest tokens to list. */
static void convert_text_logprobs(struct translation *translation, struct json_object *value)
{
    bool flag = json_object_is_type(value, json_type_boolean);
    set(translation, flag ? json_object_get(value) : json_object_new_boolean(true));
    if (!flag)
        replace(translation, "top_logprobs", json_object_get(value));
}

static void set_format(struct translation *translation, const char *type, const char *key, struct json_object *value)
{
    struct json_object *format = json_set_text(NULL, "type", type);
    if (key)
        json_set(format, key, json_object_get(value));
    set(translation, format);
}

/* The value is a schema, its JSON text, or OpenAI's {name, schema} around one. */
static void convert_schema(struct translation *translation, struct json_object *value)
{
    AUTO(json_object) *parsed = NULL;
    struct err err;
    if (is_empty_text(value))
        return;
    if (json_is_string(value) && body_read(json_str(value), &parsed, &(size_t){ 0 }, &err) < 0)
        require_form(translation, "a JSON schema, or the text of one");
    struct json_object *schema = parsed ?: value;
    set_format(translation, "json_schema", json_get(schema, "schema") ? "json_schema" : "schema", schema);
}

static void convert_regex(struct translation *translation, struct json_object *value)
{
    if (!is_empty_text(value))
        set_format(translation, "regex", "regex", value);
}

static void convert_choice(struct translation *translation, struct json_object *value)
{
    if (!json_is_array(value) || json_length(value) > 0)
        set_format(translation, "choice", "choice", value);
}

static void convert_json_object(struct translation *translation, struct json_object *value)
{
    if (!json_object_is_type(value, json_type_boolean))
        require_form(translation, "true or false");
    else if (json_object_get_boolean(value))
        set_format(translation, "json_object", NULL, NULL);
}

/* Ollama's `format` is "json" or a schema. */
static void convert_ollama_format(struct translation *translation, struct json_object *value)
{
    if (str_is(json_str(value), "json"))
        set_format(translation, "json_object", NULL, NULL);
    else
        convert_schema(translation, value);
}

/* Sets the chat template's variable enable_thinking. The method refuses chat_template_kwargs that are not a map. */
static void convert_thinking(struct translation *translation, struct json_object *value)
{
    struct json_object *variables = json_get(translation->options, "chat_template_kwargs");
    struct json_object *earlier = json_get(variables, "enable_thinking");
    if (!json_object_is_type(value, json_type_boolean))
        require_form(translation, "true or false");
    else if (earlier && !json_object_equal(earlier, value))
        require_form(translation, "left out, since another field sets enable_thinking otherwise");
    if (!variables || (json_is_array(variables) && json_length(variables) == 0))
        variables = json_add_object(translation->options, "chat_template_kwargs");
    if (json_is_object(variables))
        json_set(variables, "enable_thinking", json_object_get(value));
}

static void check_map(struct translation *translation, struct json_object *value)
{
    if (!json_is_object(value))
        require_form(translation, "a map");
}

/* An adapter with the scale 0 changes nothing. */
static void check_lora(struct translation *translation, struct json_object *value)
{
    size_t unused = 0;
    while (is_integer(json_get(json_item(value, unused), "scale"), 0))
        unused++;
    if ((unused == 0 || unused < json_length(value)) && !is_neutral(translation->field, value))
        refuse(translation, "merge the adapter into the model");
}

static const char *tool_name(struct json_object *tool)
{
    return json_text(json_get(tool, "function"), "name", "");
}

/* OpenAI's {type: "allowed_tools"} has a mode, and lists the tools that the model may call. */
static void convert_tool_choice(struct translation *translation, struct json_object *value)
{
    if (strcmp(json_text(value, "type", ""), "allowed_tools") != 0) {
        set(translation, json_object_get(value));
        return;
    }
    struct json_object *allowed = json_get(value, "allowed_tools"), *listed = json_get(allowed, "tools");
    struct json_object *tools = json_get(translation->options, "tools"), *kept = json_object_new_array();
    AUTO(json_object) *names = json_object_new_object();
    for (size_t i = 0; i < json_length(listed); i++)
        json_set_flag(names, tool_name(json_item(listed, i)), true);
    for (size_t i = 0; i < json_length(tools); i++)
        if (json_get(names, tool_name(json_item(tools, i))))
            json_object_array_add(kept, json_object_get(json_item(tools, i)));
    if (!json_get(allowed, "mode") || json_length(kept) == 0 ||
        json_length(kept) < (size_t)json_object_object_length(names))
        options_refuse(translation->fields, "tool_choice",
                       "must have allowed_tools: {mode, tools}, each among the request's tools");
    json_set(translation->options, "tools", kept);
    set(translation, json_object_get(json_get(allowed, "mode")));
}

static void check_best_of(struct translation *translation, struct json_object *value)
{
    if (json_object_get_double(value) > MAX(json_object_get_double(json_get(translation->options, "n")), 1))
        refuse(translation, "ask for n choices with logprobs");
}

/* Options that a sampler of llama-server stands for, and the values that turn them off. */
static const struct {
    const char *sampler, *other_name, *option;
    int off;
    char letter;
} SAMPLERS[] = {
    { "penalties", "penalty", "repetition_penalty", 1, 'e' },
    { "penalties", "penalty", "presence_penalty", 0, 'e' },
    { "penalties", "penalty", "frequency_penalty", 0, 'e' },
    { "top_k", "top-k", "top_k", 0, 'k' },
    { "top_p", "top-p", "top_p", 1, 'p' },
    { "min_p", "min-p", "min_p", 0, 'm' },
    { "temperature", "temp", "temperature", 1, 't' },
};
enum { PENALTY_COUNT = 3, SAMPLER_MIN_P = 5, SAMPLER_TEMPERATURE = 6 };

/* A window of 0 turns the penalties off, and -1 is the whole context. */
static void convert_penalty_window(struct translation *translation, struct json_object *value)
{
    set_count(translation, value, 0);
    for (size_t i = 0; i < PENALTY_COUNT && is_integer(value, 0); i++)
        replace(translation, SAMPLERS[i].option, json_object_new_int(SAMPLERS[i].off));
}

/* Returns a sampler's position in a list of names or a string of letters, or -1. */
static int64_t find_sampler(struct json_object *samplers, const char *name, const char *other_name, char letter)
{
    const char *letters = json_str(samplers).at, *found = strchr(letters, letter);
    for (size_t i = 0; i < json_length(samplers); i++) {
        const char *item = json_str(json_item(samplers, i)).at;
        if (strcmp(item, name) == 0 || strcmp(item, other_name) == 0)
            return (int64_t)i;
    }
    return found ? found - letters : -1;
}

/* A sampler that is not listed is off, but greedy decoding stays greedy. Samplers that moed lacks are refused by their
 * own fields. `infill` has no field and cuts unlikely tokens, so the temperature and min_p stay on in its place.
 * llama-server usually applies the temperature last and moed applies it first, so it may stand anywhere. */
static void convert_samplers(struct translation *translation, struct json_object *value)
{
    if (!json_is_array(value) && !json_is_string(value))
        require_form(translation, "a list of names");
    if (json_length(value) + json_str(value).size == 0)
        return;
    bool infill = find_sampler(value, "infill", "infill", 'i') >= 0;
    int64_t last = -1;
    for (size_t i = 0; i < COUNT(SAMPLERS); i++) {
        int64_t place = find_sampler(value, SAMPLERS[i].sampler, SAMPLERS[i].other_name, SAMPLERS[i].letter);
        bool greedy = i == SAMPLER_TEMPERATURE && is_integer(json_get(translation->options, "temperature"), 0);
        if (place < 0 && !greedy && !(infill && i >= SAMPLER_MIN_P))
            replace(translation, SAMPLERS[i].option, json_object_new_int(SAMPLERS[i].off));
        if (place >= 0 && place < last && i != SAMPLER_TEMPERATURE)
            require_form(translation, "in the order penalties, top_k, top_p, min_p");
        last = MAX(last, place);
    }
}

static convert_fn check_structured_outputs;

enum { CHAT = FIELDS_CHAT, TEXT = FIELDS_TEXT, INFILL = FIELDS_INFILL, OPENAI = CHAT | TEXT, ALL = OPENAI | INFILL };

#define OFF "[false]"
#define EMPTY "[\"\", [], {}]"
#define NO_FORMAT "[{\"type\": \"text\"}]"
#define LEAVE_OUT "leave it out"
#define USE_CUTS "use temperature, top_k, top_p and min_p"
#define USE_SCHEMA "use a JSON schema, a regex or a choice"
#define USE_EFFORT "use reasoning_effort"
#define USE_SOCKET "the socket's methods give token ids, and `score` a prompt's logprobs"

/* Fields are read in this order. */
static const struct field FIELDS[] = {
    /* The prompt. */
    { "messages", CHAT, "messages" },
    { "tools", CHAT, "tools" },
    { "tool_choice", CHAT, "tool_choice", convert_tool_choice },
    { "parallel_tool_calls", CHAT, "parallel_tool_calls" },
    { "documents", CHAT, "documents" },
    { "reasoning_effort", CHAT, "reasoning_effort" },
    { "chat_template_kwargs", CHAT, "chat_template_kwargs" },
    { "reasoning", CHAT, .convert = check_map },
    { "reasoning.effort", CHAT, "reasoning_effort" },
    { "reasoning.enabled", CHAT, .convert = convert_thinking },
    { "enable_thinking", CHAT, .convert = convert_thinking },
    { "context_size", ALL, "context_size" },
    { "add_generation_prompt", CHAT, "add_generation_prompt" },
    { "continue_final_message", CHAT, "continue_final_message" },
    { "suffix", TEXT, "suffix", convert_text },
    { "add_special_tokens", TEXT, "add_special_tokens" },
    { "cache_salt", ALL, "cache_salt" },
    { "input_extra", INFILL, "context" },
    { "add_special_tokens", CHAT, .neutral = OFF, .remedy = "the chat template writes them" },
    { "chat_template", CHAT, .neutral = EMPTY, .remedy = "set one with `moe configure --template`" },
    { "template", ALL, .neutral = EMPTY, .remedy = "set one with `moe configure --template`" },
    { "quantize", ALL, .neutral = EMPTY, .remedy = "set it with `moe configure --quantize`" },
    { "options", ALL, .neutral = EMPTY, .remedy = "send Ollama's options as fields, such as temperature" },
    { "functions", CHAT, .neutral = EMPTY, .remedy = "use tools" },
    { "function_call", CHAT, .neutral = "[\"none\", \"auto\"]", .remedy = "use tool_choice" },
    { "web_search_options", CHAT, .remedy = "offer a search among the tools" },
    { "moderation", CHAT, .remedy = LEAVE_OUT },
    { "verbosity", CHAT, .neutral = "[\"medium\"]", .remedy = "ask for a length in a message" },
    { "mm_processor_kwargs", CHAT, .neutral = EMPTY, .remedy = LEAVE_OUT },
    { "media_io_kwargs", CHAT, .neutral = EMPTY, .remedy = LEAVE_OUT },
    { "prompt_embeds", TEXT, .neutral = EMPTY, .remedy = "send text or token ids" },
    { "truncate_prompt_tokens", OPENAI, .neutral = "[-1]", .remedy = "shorten the prompt yourself" },
    { "kv_transfer_params", OPENAI, .neutral = EMPTY, .remedy = LEAVE_OUT },
    { "ec_transfer_params", OPENAI, .neutral = EMPTY, .remedy = LEAVE_OUT },
    { "vllm_xargs", OPENAI, .neutral = EMPTY, .remedy = LEAVE_OUT },
    { "lora", ALL, .convert = check_lora, .neutral = EMPTY },

    /* Where the reply ends. */
    { "n_predict", INFILL, "max_tokens", convert_limit },
    { "max_completion_tokens", ALL, "max_tokens", convert_limit },
    { "max_tokens", ALL, "max_tokens", convert_limit },
    { "n_predict", OPENAI, "max_tokens", convert_limit },
    { "max_time_ms", ALL, "max_time_ms" },
    { "stop", ALL, "stop", convert_stop },
    { "stop_token_ids", ALL, "stop_token_ids" },
    { "ignore_eos", ALL, "ignore_eos" },
    { "min_tokens", ALL, .neutral = "[0]", .remedy = "use ignore_eos with max_tokens" },
    { "n_indent", OPENAI, .neutral = "[0, -1]", .remedy = "only /infill has it" },
    { "t_max_predict_ms", OPENAI, .neutral = "[0, -1]", .remedy = "use max_time_ms" },
    { "repetition_detection", OPENAI, .neutral = EMPTY, .remedy = "use max_tokens" },
    { "thinking_token_budget", OPENAI, .neutral = "[-1]", .remedy = USE_EFFORT },
    { "reasoning.max_tokens", CHAT, .neutral = "[-1]", .remedy = USE_EFFORT },
    { "thinking_budget_tokens", ALL, .neutral = "[-1]", .remedy = USE_EFFORT },
    { "reasoning_budget_tokens", ALL, .neutral = "[-1]", .remedy = USE_EFFORT },

    /* Sampling. */
    { "n", OPENAI, "n", .neutral = "[1]" },
    { "n_cmpl", OPENAI, "n", .neutral = "[1]" },
    { "best_of", OPENAI, .convert = check_best_of },
    { "temperature", ALL, "temperature" },
    { "top_k", ALL, "top_k", convert_top_k },
    { "top_p", ALL, "top_p" },
    { "min_p", ALL, "min_p" },
    { "seed", ALL, "seed", convert_seed },
    { "logit_bias", ALL, "logit_bias", convert_biases },
    { "presence_penalty", ALL, "presence_penalty" },
    { "frequency_penalty", ALL, "frequency_penalty" },
    { "repetition_penalty", ALL, "repetition_penalty", .neutral = "[1]" },
    { "repeat_penalty", ALL, "repetition_penalty", .neutral = "[1]" },
    { "samplers", ALL, .convert = convert_samplers },
    { "repeat_last_n", ALL, "repetition_window", convert_penalty_window },
    { "draft", ALL, "draft" },
    { "draft_tokens", ALL, "draft_tokens" },
    { "n", INFILL, .neutral = "[1]", .remedy = "send one request for each" },
    { "n_cmpl", INFILL, .neutral = "[1]", .remedy = "send one request for each" },
    { "typical_p", ALL, .neutral = "[1]", .remedy = USE_CUTS },
    { "top_n_sigma", ALL, .neutral = "[-1, 0]", .remedy = USE_CUTS },
    { "xtc_probability", ALL, .neutral = "[0]", .remedy = USE_CUTS },
    { "dynatemp_range", ALL, .neutral = "[0]", .remedy = USE_CUTS },
    { "mirostat", ALL, .neutral = "[0]", .remedy = USE_CUTS },
    { "adaptive_target", ALL, .neutral = "[-1]", .remedy = USE_CUTS },
    { "min_keep", ALL, .neutral = "[0, 1]", .remedy = USE_CUTS },
    { "dry_multiplier", ALL, .neutral = "[0]", .remedy = "use repetition_penalty" },
    { "use_beam_search", OPENAI, .neutral = OFF, .remedy = "ask for n choices with logprobs" },
    { "watermarking", OPENAI, .neutral = OFF, .remedy = LEAVE_OUT },
    { "allowed_token_ids", OPENAI, .neutral = EMPTY, .remedy = "use logit_bias or a choice" },
    { "bad_words", OPENAI, .neutral = EMPTY, .remedy = "use logit_bias" },

    /* Constraints. */
    { "response_format", ALL, "response_format", .neutral = NO_FORMAT },
    { "json_schema", ALL, "response_format", convert_schema, NO_FORMAT },
    { "format", ALL, "response_format", convert_ollama_format, NO_FORMAT },
    { "guided_json", ALL, "response_format", convert_schema, NO_FORMAT },
    { "guided_regex", ALL, "response_format", convert_regex, NO_FORMAT },
    { "guided_choice", ALL, "response_format", convert_choice, NO_FORMAT },
    { "structured_outputs", ALL, .convert = check_structured_outputs },
    { "structured_outputs.json", ALL, "response_format", convert_schema, NO_FORMAT },
    { "structured_outputs.regex", ALL, "response_format", convert_regex, NO_FORMAT },
    { "structured_outputs.choice", ALL, "response_format", convert_choice, NO_FORMAT },
    { "structured_outputs.json_object", ALL, "response_format", convert_json_object, NO_FORMAT },
    { "structured_outputs.grammar", ALL, .neutral = EMPTY, .remedy = USE_SCHEMA },
    { "structured_outputs.structural_tag", ALL, .neutral = EMPTY, .remedy = "use strict tools" },
    { "structured_outputs.whitespace_pattern", ALL, .neutral = EMPTY, .remedy = LEAVE_OUT },
    { "structured_outputs.disable_any_whitespace", ALL, .neutral = OFF, .remedy = LEAVE_OUT },
    { "structured_outputs.disable_additional_properties", ALL, .neutral = OFF, .remedy = "say so in the schema" },
    { "grammar", ALL, .neutral = EMPTY, .remedy = USE_SCHEMA },
    { "guided_grammar", ALL, .neutral = EMPTY, .remedy = USE_SCHEMA },
    { "grammar_lazy", ALL, .neutral = OFF, .remedy = "use strict tools" },
    { "grammar_triggers", ALL, .neutral = EMPTY, .remedy = "use strict tools" },
    { "structural_tag", ALL, .neutral = EMPTY, .remedy = "use strict tools" },
    { "guided_whitespace_pattern", ALL, .neutral = EMPTY, .remedy = LEAVE_OUT },

    /* What the response holds. */
    { "logprobs", CHAT, "logprobs" },
    { "logprobs", TEXT, "logprobs", convert_text_logprobs },
    { "top_logprobs", OPENAI, "top_logprobs", .neutral = "[0]" },
    { "n_probs", OPENAI, "top_logprobs", .neutral = "[0]" },
    { "include_reasoning", CHAT, "include_reasoning" },
    { "reasoning.exclude", CHAT, .neutral = OFF, .remedy = "use include_reasoning" },
    { "logprobs", INFILL, .neutral = "[0, false]", .remedy = "use /v1/completions with a suffix" },
    { "n_probs", INFILL, .neutral = "[0]", .remedy = "use /v1/completions with a suffix" },
    { "post_sampling_probs", ALL, .neutral = OFF, .remedy = "logprobs are those before sampling" },
    { "audio", CHAT, .remedy = "a reply is text" },
    { "modalities", CHAT, .neutral = "[[\"text\"], []]", .remedy = "a reply is text" },
    { "reasoning_format", CHAT, .neutral = "[\"auto\", \"deepseek\"]",
      .remedy = "reasoning comes as reasoning_content" },
    { "echo", TEXT, "echo" },
    { "echo", CHAT | INFILL, .neutral = OFF, .remedy = "only /v1/completions has it" },
    { "include_stop_str_in_output", OPENAI, .neutral = OFF, .remedy = LEAVE_OUT },
    { "skip_special_tokens", OPENAI, .neutral = "[true]", .remedy = USE_SOCKET },
    { "preserved_tokens", ALL, .neutral = EMPTY, .remedy = USE_SOCKET },
    { "prompt_logprobs", OPENAI, .neutral = OFF, .remedy = USE_SOCKET },
    { "logprob_token_ids", OPENAI, .neutral = EMPTY, .remedy = "use top_logprobs" },
    { "return_tokens", ALL, .neutral = OFF, .remedy = USE_SOCKET },
    { "return_token_ids", OPENAI, .neutral = OFF, .remedy = USE_SOCKET },
    { "return_tokens_as_token_ids", OPENAI, .neutral = OFF, .remedy = USE_SOCKET },
    { "return_token_offsets", OPENAI, .neutral = OFF, .remedy = USE_SOCKET },
    { "return_prompt_text", CHAT, .neutral = OFF, .remedy = "the socket's method `render` gives it" },
};

static bool is_field(const char *name)
{
    for (size_t i = 0; i < COUNT(FIELDS); i++)
        if (strcmp(name, FIELDS[i].name) == 0)
            return true;
    return false;
}

/* A misspelt member would leave the reply unconstrained. */
static void check_structured_outputs(struct translation *translation, struct json_object *value)
{
    check_map(translation, value);
    if (translation->fields->fault.code)
        return;
    json_object_object_foreach (value, key, member) {
        AUTO_FREE char *name = xformat("structured_outputs.%.60s", key);
        if (member && !is_field(name) && *key != '_') /* vLLM's class has private members too */
            require_form(translation, "a map with json, regex, choice or json_object");
    }
}

static struct json_object *find_value(struct json_object *body, const char *name)
{
    const char *dot = strchr(name, '.');
    AUTO_FREE char *outer = dot ? xstrndup(name, (size_t)(dot - name)) : NULL;
    return dot ? json_get(json_get(body, outer), dot + 1) : json_get(body, name);
}

struct json_object *fields_translate(struct options *fields, int route, struct json_object *options)
{
    struct translation translation = { fields, options, json_object_new_object() };
    for (const struct field *field = FIELDS; field < FIELDS + COUNT(FIELDS); field++) {
        struct json_object *value = field->routes & route ? find_value(fields->map, field->name) : NULL;
        translation.field = field;
        if (!value)
            continue;
        if (field->convert)
            field->convert(&translation, value);
        else if (field->option)
            set(&translation, json_object_get(value));
        else if (!is_neutral(field, value))
            refuse(&translation, field->remedy);
    }
    return translation.sources;
}

struct err fields_rename_param(const struct json_object *sources, const struct err *err)
{
    struct err renamed = *err;
    AUTO_FREE char *param = err_span_text(err, err->param);
    for (size_t size = err->param.size; size > 0; size--) {
        AUTO_FREE char *start = param[size] && !strchr(".[", param[size]) ? NULL : xstrndup(param, size);
        if (start && json_get(sources, start)) {
            err_replace(&renamed, &renamed.param, "%s%s", json_text(sources, start, ""), param + size);
            break;
        }
    }
    return renamed;
}

void fields_fail(struct exchange *exchange, const struct json_object *sources, const struct err *err)
{
    struct err renamed = fields_rename_param(sources, err);
    exchange_fail(exchange, &renamed);
}
