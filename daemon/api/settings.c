#include "api/settings.h"

#include "api/decode.h"
#include "remote/remote_post.h"
#include "store/store.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>

enum { MAX_KEY_BYTES = 8192 };

static const struct {
    const char *name;
    int group;
} SETTINGS[] = {
    { "context_size", FOR_CONTEXT },
    { "keep_alive", FOR_LOADING },
    { "pin", FOR_LOADING },
    { "quantize", FOR_LOADING },
    { "system", FOR_MESSAGES },
    { "template", FOR_MESSAGES },
    { "remote", FOR_REMOTE },
    { "remote_model", FOR_REMOTE },
    { "remote_key", FOR_REMOTE },
    { "max_tokens", FOR_SAMPLING },
    { "max_time_ms", FOR_SAMPLING },
    { "temperature", FOR_SAMPLING },
    { "top_p", FOR_SAMPLING },
    { "top_k", FOR_SAMPLING },
    { "min_p", FOR_SAMPLING },
    { "seed", FOR_SAMPLING },
    { "stop", FOR_SAMPLING },
    { "stop_token_ids", FOR_SAMPLING },
    { "presence_penalty", FOR_SAMPLING },
    { "frequency_penalty", FOR_SAMPLING },
    { "repetition_penalty", FOR_SAMPLING },
    { "repetition_window", FOR_SAMPLING },
    { "logit_bias", FOR_SAMPLING },
    { "ignore_eos", FOR_SAMPLING },
    { "logprobs", FOR_SAMPLING },
    { "top_logprobs", FOR_SAMPLING },
    { "draft", FOR_SAMPLING },
    { "draft_tokens", FOR_SAMPLING },
};

/* 0 if there is no such setting. */
static int group_of(const char *name)
{
    for (size_t i = 0; i < COUNT(SETTINGS); i++)
        if (strcmp(SETTINGS[i].name, name) == 0)
            return SETTINGS[i].group;
    return 0;
}

static void add_system_message(struct call *call, struct json_object *text)
{
    struct json_object *options = call->options.map;
    struct json_object *given = json_get(options, "messages");
    const char *role = json_text(json_item(given, 0), "role", "");
    if (json_length(given) == 0 || strcmp(role, "system") == 0 || strcmp(role, "developer") == 0)
        return;
    struct json_object *messages = json_object_new_array(), *system = json_set_text(NULL, "role", "system");
    json_object_array_add(messages, json_set(system, "content", json_object_get(text)));
    for (size_t i = 0; i < json_length(given); i++)
        json_object_array_add(messages, json_object_get(json_item(given, i)));
    json_set(options, "messages", messages);
    call->added_system_message = true;
}

void settings_apply(struct call *call, int groups)
{
    struct options *options = &call->options;
    const char *model = options_model(options);
    AUTO(json_object) *settings = NULL;
    struct err err;
    if (!model)
        return;
    if (store_settings(call->services->store, model, &settings, &err) < 0) {
        if (err.code == ERR_IO) /* a wrong name is reported when the model is looked for, after any wrong option */
            err_write_first(&options->fault, err.code, "%s", err.msg);
        return;
    }
    json_object_object_foreach (settings, name, value) {
        int group = group_of(name) & groups;
        if (group && strcmp(name, "system") == 0)
            add_system_message(call, value);
        else if (group && !json_get(options->map, name))
            json_set(options->map, name, json_object_get(value));
    }
}

void settings_fail_call(struct call *call, const struct err *err)
{
    struct err shifted = *err;
    AUTO_FREE char *param = call->added_system_message ? err_span_text(err, err->param) : NULL;
    char *rest = NULL;
    size_t index = param && starts_with(param, "messages[") ? strtoul(param + strlen("messages["), &rest, 10) : 0;
    if (index > 0)
        err_replace(&shifted, &shifted.param, "messages[%zu%s", index - 1, rest);
    call_fail(call, &shifted);
}

struct json_object *settings_of_remote(struct call *call)
{
    const char *model = options_model(&call->options);
    AUTO(json_object) *settings = NULL;
    struct err ignored;
    bool found = model && store_settings(call->services->store, model, &settings, &ignored) == 0;
    return found && json_get(settings, "remote") ? TAKE(settings) : NULL;
}

void settings_complete(struct json_object *changes, const char *model, struct json_object *before)
{
    struct json_object *remote;
    if (!json_object_object_get_ex(changes, "remote", &remote))
        return;
    if (!json_get(changes, "remote_key") && !json_object_equal(remote, json_get(before, "remote")))
        json_set(changes, "remote_key", NULL);
    if (!json_get(changes, "remote_model") && !(remote && json_get(before, "remote_model")))
        json_set_text(changes, "remote_model",
                      remote ? model + (starts_with(model, "hf.co/") ? strlen("hf.co/") : 0) : NULL);
}

struct json_object *settings_redacted(struct json_object *settings)
{
    if (json_get(settings, "remote_key"))
        json_set_flag(settings, "remote_key", true);
    return settings;
}

static void check_remote(struct options *options)
{
    const char *remote = options_text(options, "remote"), *key = options_text(options, "remote_key");
    AUTO_FREE char *base = NULL;
    struct err err;
    options_text(options, "remote_model");
    if (remote && remote_parse_base_url(remote, &base, &err) < 0)
        options_fail(options, "%s", err.msg);
    size_t size = 0;
    while (key && isgraph((unsigned char)key[size]))
        size++;
    if (key && (key[size] || size == 0 || size > MAX_KEY_BYTES))
        options_refuse(options, "remote_key", "must be one word of up to %d ASCII characters", MAX_KEY_BYTES);
}

int settings_check(struct json_object *changes, struct err *err)
{
    if (!changes)
        return 0;
    json_object_object_foreach (changes, name, value) {
        if (!group_of(name))
            return err_set(err, ERR_INVALID_REQUEST, "there is no setting \"%.80s\"; see `moe configure --help`", name);
    }
    struct options options = { changes };
    struct request request = request_default(REQUEST_GENERATE);
    decode_sampling(&options, &request);
    decode_running(&options, &request);
    check_remote(&options);
    options_text(&options, "system");
    const char *source = options_text(&options, "template");
    request_done(&request);
    AUTO(chat_template) *template = NULL;
    if (options_end(&options, err) < 0)
        return -1;
    return source ? chat_template_replace(NULL, str_of(source), &template, err) : 0;
}

int settings_check_fit(struct json_object *changes, struct json_object *model, struct err *err)
{
    int64_t context = json_integer(model, "context_length", 0), vocabulary = json_integer(model, "vocabulary", 0);
    if (json_flag(model, "weightless", false))
        return 0;
    int64_t wanted = json_object_get_int64(json_get(changes, "context_size"));
    if (wanted > context)
        return err_set(err, ERR_INVALID_REQUEST,
                       "context_size is %" PRId64 ", but this model's whole context is %" PRId64 " tokens", wanted,
                       context);
    if (str_is(json_str(json_get(changes, "draft")), "mtp") && !json_has_text(json_get(model, "capabilities"), "mtp"))
        return err_set(err, ERR_INVALID_REQUEST, "this model has no MTP heads to draft with; leave `draft` at auto");
    struct json_object *biases = json_get(changes, "logit_bias");
    if (!json_is_object(biases))
        return 0;
    json_object_object_foreach (biases, token, bias) {
        if (strtoll(token, NULL, 10) >= vocabulary)
            return err_set(err, ERR_INVALID_REQUEST,
                           "logit_bias has the token %.40s, but this model's ids end at %" PRId64, token,
                           vocabulary - 1);
        if (!isfinite(json_object_get_double(bias))) /* JSON could not hold it */
            return err_set(err, ERR_INVALID_REQUEST, "as a setting, logit_bias[\"%.40s\"] must be finite", token);
    }
    return 0;
}
