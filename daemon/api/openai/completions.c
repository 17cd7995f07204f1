#include "api/openai/openai.h"

#include "api/openai/choices.h"
#include "api/openai/fields.h"
#include "proto/util/mem.h"
#include "store/store.h"

enum { MAX_CHOICES = 128, DEFAULT_TEXT_TOKENS = 16 };

static void plan_free(struct completion_plan *plan)
{
    json_object_put(plan->options);
    json_object_put(plan->prompts);
    json_object_put(plan->sources);
    free(plan);
}

DEFINE_AUTO(completion_plan, plan_free);

static struct completion_plan *read_plan(struct options *fields, bool chat)
{
    struct completion_plan *plan = xcalloc(1, sizeof *plan);
    plan->chat = chat;
    plan->stream = options_flag(fields, "stream", false);
    struct options streaming = { options_map(fields, "stream_options") };
    plan->include_usage = options_flag(&streaming, "include_usage", false) && plan->stream;
    if (streaming.fault.code)
        options_refuse(fields, "stream_options.include_usage", "must be true or false");
    plan->options = json_object_new_object();
    plan->sources = fields_translate(fields, chat ? FIELDS_CHAT : FIELDS_TEXT, plan->options);

    struct options own = { plan->options };
    plan->n = (int)options_integer(&own, "n", 1, 1, MAX_CHOICES);
    plan->include_reasoning = options_flag(&own, "include_reasoning", true);
    plan->echo = options_flag(&own, "echo", false);
    if (plan->echo && json_get(plan->options, "suffix"))
        options_refuse(&own, "echo", "cannot go with a suffix; leave one out");
    json_object_object_del(plan->options, "n");
    json_object_object_del(plan->options, "echo");
    json_object_object_del(plan->options, "include_reasoning");
    if (own.fault.code && !fields->fault.code)
        fields->fault = fields_rename_param(plan->sources, &own.fault);
    return plan;
}

/* The method applies a name's settings too late for two options. Each choice's seed is derived here from `seed`. A
 * stored `max_tokens` outranks OpenAI's default, which keeps a base model from writing to the end of its context. */
static void add_defaults(struct exchange *exchange, struct completion_plan *plan)
{
    AUTO(json_object) *settings = NULL;
    struct err ignored;
    if (store_settings(exchange->server->services->store, exchange->model, &settings, &ignored) < 0)
        return;
    if (!json_get(plan->options, "seed"))
        json_share(plan->options, "seed", settings, "seed");
    if (!plan->chat && !json_get(plan->options, "max_tokens") && !json_get(settings, "max_tokens"))
        json_set_integer(plan->options, "max_tokens", DEFAULT_TEXT_TOKENS);
}

/* Chooses the model and starts the choices, once the other fields have been read. The choices will hold `bytes`. */
static int start(struct exchange *exchange, struct completion_plan *plan, struct options *fields, size_t bytes,
                 struct err *err)
{
    const char *name = options_text(fields, "model");
    if (fields->fault.code)
        return err_copy(err, &fields->fault);
    if (fields_choose_model(exchange, name, exchange->server->config->default_model, "default-model", err) < 0)
        return -1;
    json_set_text(plan->options, "model", exchange->model);
    add_defaults(exchange, plan);
    if (exchange_hold(exchange, bytes))
        choices_start(exchange, plan);
    return 0;
}

int completions_chat(struct exchange *exchange, const struct route_request *request, struct err *err)
{
    struct options fields = { .map = request->body };
    AUTO(completion_plan) *plan = read_plan(&fields, true);
    return start(exchange, plan, &fields, request->cost * plan->n, err);
}

/* A prompt is a text or a list of ids, and there may be a list of either. */
static struct json_object *list_prompts(struct json_object *prompt)
{
    struct json_object *first = json_item(prompt, 0);
    if (json_is_string(first) || json_is_array(first))
        return json_object_get(prompt);
    struct json_object *prompts = json_object_new_array();
    json_object_array_add(prompts, json_object_get(prompt));
    return prompts;
}

int completions_text(struct exchange *exchange, const struct route_request *request, struct err *err)
{
    struct options fields = { request->body };
    AUTO(completion_plan) *plan = read_plan(&fields, false);
    plan->prompts = list_prompts(json_get(request->body, "prompt"));
    size_t count = json_length(plan->prompts) * plan->n;
    if (count > MAX_CHOICES)
        options_fail(&fields, "prompt and n ask for %zu choices, and the limit is %d", count, MAX_CHOICES);
    return start(exchange, plan, &fields, request->cost * count, err);
}
