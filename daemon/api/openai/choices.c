#include "api/openai/choices.h"

#include "api/decode.h"
#include "api/openai/fields.h"
#include "api/openai/logprobs.h"
#include "proto/util/mem.h"

enum { MAX_LOGPROB_BYTES = 64 << 20 };

struct completion_choice {
    struct completion *completion;
    int index;
    bool accepted, begun;
    struct logprobs logprobs;
    struct json_object *options; /* of its method, until that is called */
    struct buf echoed;           /* the text of the prompt, if that is echoed */
};

struct completion {
    struct exchange *exchange;
    struct completion_plan plan; /* only `sources` of its JSON trees is kept */
    char *id;
    int64_t created;
    int count, accepted, ended;
    int64_t prompt_tokens, cached_tokens, completion_tokens;
    bool wants_logprobs;
    size_t logprob_bytes;
    struct json_object *finished;     /* the choices, if they are not streamed */
    struct json_object *extra_fields; /* `notice` and `quantize`, from the methods' results */
    struct completion_choice choices[];
};

static void completion_free(void *state)
{
    struct completion *completion = state;
    for (int i = 0; i < completion->count; i++) {
        logprobs_done(&completion->choices[i].logprobs);
        json_object_put(completion->choices[i].options);
        buf_done(&completion->choices[i].echoed);
    }
    json_object_put(completion->finished);
    json_object_put(completion->extra_fields);
    json_object_put(completion->plan.sources);
    free(completion->id);
    free(completion);
}

/* Builds a response or a chunk around a list of choices, which it consumes. */
static struct json_object *encode_envelope(const struct completion *completion, struct json_object *choices)
{
    const struct completion_plan *plan = &completion->plan;
    struct json_object *object = json_object_new_object();
    json_set_text(object, "id", completion->id);
    json_set_text(object, "object",
                  !plan->chat    ? "text_completion"
                  : plan->stream ? "chat.completion.chunk"
                                 : "chat.completion");
    json_set_integer(object, "created", completion->created);
    json_set_text(object, "model", completion->exchange->model);
    json_set_text(object, "system_fingerprint", "moed-" MOE_VERSION);
    json_set(object, "choices", choices);
    if (plan->include_usage)
        json_set(object, "usage", NULL);
    return json_share_all(object, completion->extra_fields);
}

static struct json_object *with_usage(const struct completion *completion, struct json_object *object)
{
    struct json_object *usage = json_add_object(object, "usage");
    json_set_integer(usage, "prompt_tokens", completion->prompt_tokens);
    json_set_integer(usage, "completion_tokens", completion->completion_tokens);
    json_set_integer(usage, "total_tokens", completion->prompt_tokens + completion->completion_tokens);
    json_set_integer(json_add_object(usage, "prompt_tokens_details"), "cached_tokens", completion->cached_tokens);
    return object;
}

/* Consumes `output` and `logprobs`. */
static struct json_object *encode_choice(const struct completion_choice *choice, struct json_object *output,
                                         struct json_object *logprobs, const char *finish_reason)
{
    const struct completion_plan *plan = &choice->completion->plan;
    struct json_object *object = json_object_new_object();
    json_set_integer(object, "index", choice->index);
    json_set(object, !plan->chat ? "text" : plan->stream ? "delta" : "message", output);
    json_set(object, "logprobs", logprobs);
    json_set_text(object, "finish_reason", finish_reason);
    return object;
}

static void send_choice(struct completion *completion, struct json_object *encoded)
{
    struct json_object *choices = json_object_new_array_ext(1);
    json_object_array_add(choices, encoded);
    exchange_send_event(completion->exchange, encode_envelope(completion, choices));
}

static void send_chunk(struct completion_choice *choice, struct json_object *output, const char *finish_reason)
{
    if (choice->completion->plan.chat && !choice->begun) {
        struct json_object *role_delta = json_set_text(json_set_text(NULL, "role", "assistant"), "content", "");
        send_choice(choice->completion, encode_choice(choice, role_delta, NULL, NULL));
    }
    choice->begun = true;
    send_choice(choice->completion, encode_choice(choice, output, logprobs_take(&choice->logprobs), finish_reason));
}

/* Copies the content, reasoning and tool calls of a message or a delta. */
static void add_parts(const struct completion_plan *plan, struct json_object *to, struct json_object *from)
{
    json_share(to, "content", from, "content");
    if (plan->include_reasoning)
        json_share(to, "reasoning_content", from, "reasoning_content");
    if (json_length(json_get(from, "tool_calls")) > 0)
        json_share(to, "tool_calls", from, "tool_calls");
}

static struct json_object *encode_message(const struct completion_plan *plan, struct json_object *given)
{
    struct json_object *message = json_set_text(NULL, "role", "assistant");
    add_parts(plan, message, given);
    if (json_str(json_get(message, "content")).size == 0)
        json_set_text(message, "content", json_get(message, "tool_calls") ? NULL : "");
    json_set(message, "refusal", NULL);
    return message;
}

/* The stream opens only when every choice has been accepted, since until then any prompt may be refused. */
static void on_accept(void *owner)
{
    struct completion_choice *choice = owner;
    struct completion *completion = choice->completion;
    completion->accepted += !choice->accepted;
    choice->accepted = true;
    if (completion->plan.stream && completion->accepted == completion->count)
        exchange_allow_stream(completion->exchange);
}

/* A special token adds nothing to a reply's text. It is listed only with `echo`, where clients count on an entry for
 * each token. A BOS that the tokenizer has added is not in the echoed text either. */
static void add_scores(struct completion_choice *choice, struct json_object *delta)
{
    struct json_object *pairs = json_get(delta, "scores"), *token = json_item(pairs, 0);
    bool special = json_flag(delta, "special", false);
    if (!pairs || (special && !choice->completion->plan.echo))
        return;
    choice->completion->logprob_bytes += logprobs_add(&choice->logprobs, pairs);
    if (special && !json_item(token, 1) && !starts_with(buf_str(&choice->echoed).at, json_str(json_item(token, 0)).at))
        choice->logprobs.offset = 0;
}

static void on_delta(void *owner, struct json_object *delta)
{
    struct completion_choice *choice = owner;
    struct completion *completion = choice->completion;
    on_accept(choice);
    add_scores(choice, delta);
    if (!completion->plan.stream) {
        if (completion->logprob_bytes > MAX_LOGPROB_BYTES)
            exchange_refuse(completion->exchange,
                            (struct http_error){ 400, NULL, "The logprobs are over the limit of 64 MiB; stream them" });
    } else if (completion->plan.chat) {
        AUTO(json_object) *parts = json_object_new_object();
        add_parts(&completion->plan, parts, delta);
        if (json_object_object_length(parts) > 0)
            send_chunk(choice, TAKE(parts), NULL);
    } else if (json_get(delta, "text")) {
        send_chunk(choice, json_object_get(json_get(delta, "text")), NULL);
    }
}

static void add_usage(const struct completion_choice *choice, struct json_object *result)
{
    struct completion *completion = choice->completion;
    struct json_object *usage = json_get(result, "usage");
    completion->completion_tokens += json_integer(usage, "completion_tokens", 0);
    if (choice->index % completion->plan.n == 0) {
        completion->prompt_tokens += json_integer(usage, "prompt_tokens", 0);
        completion->cached_tokens += json_integer(usage, "cached_tokens", 0);
    }
    json_share(completion->extra_fields, "notice", result, "notice");
    json_share(completion->extra_fields, "quantize", result, "quantize");
}

static void answer(struct completion *completion)
{
    struct exchange *exchange = completion->exchange;
    if (!completion->plan.stream) {
        exchange_reply_json(exchange, 200,
                            with_usage(completion, encode_envelope(completion, TAKE(completion->finished))));
        return;
    }
    if (completion->plan.include_usage)
        exchange_send_event(exchange, with_usage(completion, encode_envelope(completion, json_object_new_array())));
    exchange_end_stream(exchange, "[DONE]");
}

static bool has_failed(const struct completion *completion, const struct err *err)
{
    if (err)
        fields_fail(completion->exchange, completion->plan.sources, err);
    return err != NULL;
}

/* A call that a limit has cut is incomplete too, but `finish_reason` tells the client of that. */
static bool has_unreadable_call(const struct json_object *result)
{
    const struct json_object *calls = json_get(json_get(result, "message"), "tool_calls");
    bool cut = text_equal(json_text(result, "finish_reason", ""), "length");
    for (size_t i = 0; i + cut < json_length(calls); i++)
        if (json_flag(json_item(calls, i), "incomplete", false))
            return true;
    return false;
}

static void on_end(void *owner, struct json_object *result, const struct err *err)
{
    struct completion_choice *choice = owner;
    struct completion *completion = choice->completion;
    const struct completion_plan *plan = &completion->plan;
    if (has_failed(completion, err))
        return;
    on_accept(choice);
    if (has_unreadable_call(result))
        exchange_refuse(completion->exchange, HTTP_UNREADABLE_CALL);
    add_usage(choice, result);
    const char *reason = json_text(result, "finish_reason", "stop");
    if (plan->stream) {
        send_chunk(choice, plan->chat ? json_object_new_object() : json_object_new_string(""), reason);
    } else {
        buf_add(&choice->echoed, json_str(json_get(result, "text")));
        struct json_object *output =
            plan->chat ? encode_message(plan, json_get(result, "message")) : json_from_str(buf_str(&choice->echoed));
        json_object_array_put_idx(completion->finished, (size_t)choice->index,
                                  encode_choice(choice, output, logprobs_take(&choice->logprobs), reason));
    }
    if (++completion->ended == completion->count)
        answer(completion);
}

static void generate(struct completion_choice *choice)
{
    struct completion *completion = choice->completion;
    struct local_call_hooks hooks = { on_end, on_delta, on_accept, .wants_scores = completion->wants_logprobs };
    local_call_start(&completion->exchange->local_calls, completion->plan.chat ? "chat" : "complete",
                     TAKE(choice->options), hooks, choice);
}

/* With `echo`, a choice begins with up to two more calls. `detokenize` gives the text of a prompt of ids, and `score`
 * its logprobs. The completion then finds the prompt in the prefix cache. */

static void on_scored(void *owner, UNUSED struct json_object *result, const struct err *err)
{
    struct completion_choice *choice = owner;
    if (has_failed(choice->completion, err))
        return;
    if (choice->completion->plan.stream)
        send_chunk(choice, json_from_str(buf_str(&choice->echoed)), NULL);
    generate(choice);
}

static void score_prompt(struct completion_choice *choice, struct str text)
{
    static const char *const shared[] = { "model",        "prompt", "add_special_tokens", "cache_salt", "context_size",
                                          "top_logprobs", "stream" };
    buf_add(&choice->echoed, text);
    if (!choice->completion->wants_logprobs) {
        on_scored(choice, NULL, NULL);
        return;
    }
    struct json_object *options = json_object_new_object();
    for (size_t i = 0; i < COUNT(shared); i++)
        json_set(options, shared[i], json_copy(json_get(choice->options, shared[i])));
    local_call_start(&choice->completion->exchange->local_calls, "score", options,
                     (struct local_call_hooks){ on_scored, on_delta, on_accept, .wants_scores = true }, choice);
}

static void on_detokenized(void *owner, struct json_object *result, const struct err *err)
{
    struct completion_choice *choice = owner;
    if (!has_failed(choice->completion, err))
        score_prompt(choice, json_str(json_get(result, "text")));
}

static void echo_prompt(struct completion_choice *choice)
{
    struct json_object *prompt = json_get(choice->options, "prompt");
    if (!json_is_array(prompt)) {
        score_prompt(choice, json_str(prompt));
        return;
    }
    struct exchange *exchange = choice->completion->exchange;
    struct json_object *options = json_set(json_set_text(NULL, "model", exchange->model), "tokens", json_copy(prompt));
    json_set_text(choice->completion->plan.sources, "tokens", "prompt");
    local_call_start(&exchange->local_calls, "detokenize", options, (struct local_call_hooks){ on_detokenized },
                     choice);
}

/* Derives a choice's seed from the request's. An invalid seed is refused by the method, for the first choice. */
static struct json_object *vary_seed(struct json_object *seed, int choice)
{
    if (json_object_get_int64(seed) < 0)
        return json_object_new_int64(json_object_get_int64(seed) ^ choice);
    return json_object_new_uint64(json_object_get_uint64(seed) ^ (uint64_t)choice);
}

/* Workers use the options, and json-c's reference counts are not atomic, so no two choices share a tree. */
static struct json_object *options_of(const struct completion_plan *plan, int index, bool stream)
{
    struct json_object *options = json_object_new_object();
    json_object_object_foreach (plan->options, key, value)
        json_set(options, key, index == 0 ? json_object_get(value) : json_copy(value));
    if (plan->prompts)
        json_set(options, "prompt", json_copy(json_item(plan->prompts, (size_t)(index / plan->n))));
    if (index % plan->n > 0 && json_is_number(json_get(options, "seed")))
        json_set(options, "seed", vary_seed(json_get(options, "seed"), index % plan->n));
    json_set_flag(options, "stream", stream);
    if (plan->chat && plan->stream)
        json_set_flag(options, "stream_arguments", true);
    return options;
}

void choices_start(struct exchange *exchange, const struct completion_plan *plan)
{
    int count = plan->n * (plan->prompts ? (int)json_length(plan->prompts) : 1);
    struct completion *completion = xcalloc(1, sizeof *completion + count * sizeof *completion->choices);
    *completion = (struct completion){ .exchange = exchange,
                                       .plan = *plan,
                                       .id = http_new_id(plan->chat ? "chatcmpl-" : "cmpl-"),
                                       .created = time(NULL),
                                       .count = count };
    completion->plan.options = completion->plan.prompts = NULL;
    json_object_get(completion->plan.sources);
    completion->finished = json_object_new_array();
    completion->extra_fields = json_object_new_object();
    exchange->state = completion;
    exchange->free_state = completion_free;

    completion->wants_logprobs = decode_logprobs(&(struct options){ .map = plan->options });
    for (int i = 0; i < count && !exchange->finished; i++) {
        struct completion_choice *choice = &completion->choices[i];
        *choice = (struct completion_choice){ completion, i, .logprobs.chat = plan->chat };
        choice->options = options_of(plan, i, plan->stream || completion->wants_logprobs);
        if (plan->echo)
            echo_prompt(choice);
        else
            generate(choice);
    }
}
