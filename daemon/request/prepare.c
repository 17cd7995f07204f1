#include "request/prepare.h"

#include "proto/util/mem.h"

#include <math.h>

/* So that a result fits in one message. */
enum { MAX_TOP_PAIRS = 500 * 1000 };

/* A model that was never shown its tools would answer as though it had chosen not to call them. */
static int check_tools_shown(const struct chat_template *template, struct chat_input input, struct str prompt,
                             struct err *err)
{
    if (json_length(input.tools) == 0)
        return 0;
    struct chat_prompt without = { 0 };
    input.tools = NULL;
    bool same = chat_render(template, &input, &without, err) == 0 && str_equal(buf_str(&without.text), prompt);
    chat_prompt_done(&without);
    return same ? err_set(err, ERR_UNSUPPORTED, "this model's chat template makes no use of tools; leave them out") : 0;
}

static int write_prompt(const struct chat_template *template, const struct request *request,
                        const struct media_parts *media, struct chat_prompt *prompt, struct err *err)
{
    struct chat_input input = request->chat;
    input.media = media->count ? media : NULL;
    chat_prompt_done(prompt);
    if (chat_render(template, &input, prompt, err) < 0)
        return -1;
    if (request->kind == REQUEST_GENERATE && check_tools_shown(template, input, buf_str(&prompt->text), err) < 0)
        return -1;
    if (request->chat_format.calls == CALLS_UNREADABLE)
        return err_param(err, ERR_UNSUPPORTED, "tools",
                         "cannot be used, since this model's chat template writes calls in a syntax that moed cannot "
                         "read; leave them out, or give it another template with `moe configure --template`");
    return 0;
}

/* Comet's template writes no placeholder for a message whose text spells one. To us that stays text, so the template is
 * then handed ours. */
static int write_with_media(const struct mm_context *mm_context, const struct chat_template *template,
                            struct request *request, struct media_parts *media, struct chat_prompt *prompt,
                            struct err *err)
{
    const struct mm_config *mm_config = &mm_context->info->multimodal->mm_config;
    for (int attempt = 0; attempt < 2; attempt++) {
        if (write_prompt(template, request, media, prompt, err) < 0)
            return -1;
        if (attachments_spell(&request->attachments, mm_config, prompt))
            return 0;
        for (struct media_part *part = media->each; part < media->each + media->count; part++)
            part->spelling = mm_config_markers(mm_config, part->medium)->placeholder;
    }
    return err_set(err, ERR_INVALID_REQUEST, "the chat template left out some media; send them in a user's message");
}

static int render(const struct mm_context *mm_context, const struct chat_template *template, struct request *request,
                  struct media_parts *media, struct err *err)
{
    const struct tokenizer *tokenizer = mm_context->info->tokenizer;
    struct tokens *tokens = &request->result.prompt;
    bool reads_calls = request->kind == REQUEST_GENERATE && json_length(request->chat.tools) > 0;
    request->chat_format = chat_format_of(template, tokenizer, reads_calls, request->chat.variables);
    request->chat.tokenizer = tokenizer;
    request->chat.cancelled = mm_context->cancelled;
    struct chat_prompt prompt = { 0 };
    bool rendered = (media->count ? write_with_media(mm_context, template, request, media, &prompt, err)
                                  : write_prompt(template, request, media, &prompt, err)) == 0 &&
                    tokenizer_encode(tokenizer, buf_str(&prompt.text), (const uint8_t *)prompt.literal.at,
                                     mm_context->cancelled, tokens, err) == 0 &&
                    (media->count == 0 || attachments_adopt(&request->attachments, tokenizer, tokens, err) == 0);
    if (rendered)
        request->reply_start = chat_format_reply_start(&request->chat_format, &prompt);
    if (rendered && request->kind == REQUEST_GENERATE)
        request->turns = chat_turns_find(template, &request->chat, &prompt, tokenizer, tokens);
    request->continues = prompt.continued != CONTINUED_NOTHING;
    if (rendered && request->kind == REQUEST_RENDER)
        buf_add(&request->result.text, buf_str(&prompt.text));
    chat_prompt_done(&prompt);
    return rendered ? 0 : -1;
}

static int prepare_chat(const struct mm_context *mm_context, const struct chat_template *template,
                        struct request *request, struct err *err)
{
    struct json_object *given = request->chat.messages;
    struct media_parts media = conversation_find_media(given);
    if (media.count == 0)
        return render(mm_context, template, request, &media, err);
    int status = attachments_gather(&request->attachments, mm_context, &media, &request->result.warnings, err);
    AUTO(json_object) *shown = request->chat.messages = conversation_omit_media(given, &media);
    if (status == 0)
        status = render(mm_context, template, request, &media, err);
    request->chat.messages = given;
    free(media.each);
    return status;
}

static int lay_out_gap(const struct model_info *info, struct request *request, const atomic_bool *cancelled,
                       struct err *err)
{
    struct infill_format format;
    if (!infill_find(info->tokenizer, &format))
        return err_set(err, ERR_UNSUPPORTED,
                       "this model has no fill-in-the-middle markers, so it cannot take a suffix; use one that was "
                       "trained on code, such as Granite or Qwen2.5-Coder");
    if (infill_encode(&format, &request->infill, cancelled, &request->result.prompt, err) < 0)
        return -1;
    if (!request->no_special_tokens)
        tokenizer_add_prefix(info->tokenizer, &request->result.prompt);
    request->reply_start = REPLY_IN_INFILL;

    /* The cursor is often inside what would be one token, and a model has never seen "ret" go on as "urn". */
    struct tokens *prompt = &request->result.prompt;
    if (request->max_tokens > 0 && prompt->ids[prompt->count - 1] != format.middle)
        request->token_healing = tokenizer_piece(info->tokenizer, prompt->ids[--prompt->count]);

    size_t capacity = request->stop_count;
    GROW(request->stops, capacity, request->stop_count + format.unflagged_count);
    for (size_t i = 0; i < format.unflagged_count && !request->ignore_eos; i++) {
        struct str spelling = tokenizer_piece(info->tokenizer, format.unflagged[i]);
        if (spelling.size > 0 && str_is_utf8(spelling))
            request->stops[request->stop_count++] = spelling;
    }
    return 0;
}

static int make_prompt(const struct mm_context *mm_context, struct request *request, struct err *err)
{
    const struct model_info *info = mm_context->info;
    const atomic_bool *cancelled = mm_context->cancelled;
    AUTO(chat_template) *own = NULL;
    if (request->template.at && chat_template_replace(info->template, request->template, &own, err) < 0)
        return -1;
    request->ends.count = 0; /* it is prepared again if the folder changes */
    if (!request->ignore_eos)
        model_info_find_ends(info, own ?: info->template, &request->ends);
    for (size_t i = 0; i < request->stop_tokens.count; i++)
        tokens_add(&request->ends, request->stop_tokens.ids[i]);
    if (request->chat.messages)
        return prepare_chat(mm_context, own ?: info->template, request, err);
    if (request->infill.suffix.at)
        return lay_out_gap(info, request, cancelled, err);
    if (!request->text.at)
        return 0;
    if (tokenizer_encode(info->tokenizer, request->text, NULL, cancelled, &request->result.prompt, err) < 0)
        return -1;
    if (!request->no_special_tokens)
        tokenizer_add_prefix(info->tokenizer, &request->result.prompt);
    return 0;
}

static int check_id(int32_t id, int vocabulary, const char *place, struct err *err)
{
    if (id >= 0 && id < vocabulary)
        return 0;
    return err_param(err, ERR_INVALID_REQUEST, place, "has the token %d, but this model's ids go from 0 to %d", id,
                     vocabulary - 1);
}

static int check_ids(const struct tokens *tokens, int vocabulary, const char *place, struct err *err)
{
    for (size_t i = 0; i < tokens->count; i++)
        if (check_id(tokens->ids[i], vocabulary, place, err) < 0)
            return -1;
    return 0;
}

static int check_prompt(const struct model *model, struct request *request, struct err *err)
{
    const struct tokens *prompt = &request->result.prompt;
    bool replies = request->kind == REQUEST_GENERATE;
    if (prompt->count == 0)
        return err_set(err, ERR_INVALID_REQUEST, "the prompt is empty, and this model has no token to begin with");
    if (request->context_size != INT_MAX && request->context_size > model->context && !request->clamps_context)
        return err_param(err, ERR_INVALID_REQUEST, "context_size", "is %d, but this model's whole context is %d tokens",
                         request->context_size, model->context);
    request->context_size = MIN(request->context_size, model->context);
    if (prompt->count + replies > (size_t)request->context_size) {
        err_write(err, ERR_CONTEXT_OVERFLOW, "the prompt has %zu tokens and the context holds %d%s; shorten it",
                  prompt->count, request->context_size, replies ? ", reply included" : "");
        err->have = (uint32_t)prompt->count;
        err->limit = (uint32_t)request->context_size;
        return -1;
    }
    if (!replies && prompt->count * request->top_logprobs > MAX_TOP_PAIRS)
        return err_param(err, ERR_INVALID_REQUEST, "top_logprobs",
                         "asks for %d for each of %zu tokens, and the limit is %d in all; ask for fewer",
                         request->top_logprobs, prompt->count, MAX_TOP_PAIRS);
    for (size_t i = 0; i < request->sampling.bias_count; i++)
        if (check_id(request->sampling.biases[i].token, model->vocab_size, "logit_bias", err) < 0)
            return -1;
    if (check_ids(&request->stop_tokens, model->vocab_size, "stop_token_ids", err) < 0)
        return -1;
    return check_ids(prompt, model->vocab_size, "prompt", err);
}

static double first_set(double asked, double published, double fallback)
{
    return !isnan(asked) ? asked : !isnan(published) ? published : fallback;
}

static void settle_sampling(struct sampling *sampling, const struct generation *published)
{
    /* A publisher who chose how to cut the tail of unlikely tokens gets just that. */
    bool cut = !isnan(published->top_k) || !isnan(published->top_p);
    sampling->temperature = first_set(sampling->temperature, published->temperature, 0.7);
    sampling->top_p = first_set(sampling->top_p, published->top_p, 1);
    sampling->min_p = first_set(sampling->min_p, published->min_p, cut ? 0 : 0.05);
    sampling->presence_penalty = first_set(sampling->presence_penalty, published->presence_penalty, 0);
    sampling->frequency_penalty = first_set(sampling->frequency_penalty, published->frequency_penalty, 0);
    if (sampling->repetition_window < 0) /* the publisher's window goes only with the publisher's penalty */
        sampling->repetition_window = isnan(sampling->repetition_penalty) ? published->repetition_window : 0;
    sampling->suppressed = published->suppressed;
    sampling->suppressed_count = published->suppressed_count;
    sampling->repetition_penalty = first_set(sampling->repetition_penalty, published->repetition_penalty, 1);
    if (sampling->top_k < 0)
        sampling->top_k = published->top_k > 0 ? (int)published->top_k : 0;
}

/* The publisher's stop strings end a reply as its end tokens do, beside any that the request has. */
static void add_published_stops(struct request *request, const struct generation *published)
{
    size_t capacity = request->stop_count;
    for (size_t i = 0; i < published->stop_count && !request->ignore_eos; i++) {
        GROW(request->stops, capacity, request->stop_count + 1);
        request->stops[request->stop_count++] = published->stops[i];
    }
}

static int compile_grammar(const struct model_info *info, struct request *request, const atomic_bool *cancelled,
                           struct err *err)
{
    struct grammar_ctx setting = { info->tokenizer, request->chat_format, request->reply_start, request->chat.tools,
                                   cancelled };
    grammar_free(TAKE(request->grammar));
    if (grammar_compile(&request->constraints, &setting, &request->grammar, err) < 0)
        return -1;
    bool forced = request->constraints.formatted || request->constraints.tool_choice != TOOL_CHOICE_AUTO;
    if (request->grammar && request->reply_start == REPLY_IN_INFILL)
        return err_param(err, ERR_INVALID_REQUEST, "response_format", "cannot go with a suffix; leave one out");
    if (request->grammar && request->ignore_eos)
        return err_param(err, ERR_INVALID_REQUEST, "ignore_eos",
                         "cannot go with a response_format, a forced call or a strict tool");
    if (forced && request->continues && request->reply_start == REPLY_IN_ANSWER)
        return err_param(err, ERR_INVALID_REQUEST, "continue_final_message",
                         "cannot go with a format for the reply or a forced call, unless only "
                         "reasoning is continued; leave one out");
    /* One would cut the value short, and the reply would still say that it had finished. */
    if (forced)
        request->stop_count = 0;
    return 0;
}

int prepare_request(struct mm_context mm_context, struct request *request, struct err *err)
{
    const struct model_info *info = mm_context.info;
    mm_context.max_rows = MIN(request->context_size, info->model->context);
    mm_context.tenant = request->infill.tenant = request->tenant;
    struct request_result *result = &request->result;
    if (make_prompt(&mm_context, request, err) < 0)
        return -1;
    if (request->kind == REQUEST_DETOKENIZE) {
        int vocabulary = MAX(info->model->vocab_size, tokenizer_size(info->tokenizer));
        if (check_ids(&result->prompt, vocabulary, "tokens", err) < 0)
            return -1;
        tokenizer_decode(info->tokenizer, result->prompt.ids, result->prompt.count, &result->text);
    }
    if (request->kind < REQUEST_SCORE)
        return 0;
    if (request->top_logprobs)
        request->max_tokens = MIN(request->max_tokens, MAX_TOP_PAIRS / request->top_logprobs);
    settle_sampling(&request->sampling, &info->generation);
    add_published_stops(request, &info->generation);
    request->sampling.padding = MAX(info->model->vocab_size - MAX(tokenizer_size(info->tokenizer), 1), 0);
    if (request->draft == DRAFT_MTP && info->model->mtp_head_count == 0)
        return err_set(err, ERR_UNSUPPORTED, "this model has no MTP heads to draft with; leave `draft` at auto");
    if (check_prompt(info->model, request, err) < 0)
        return -1;
    return request->kind == REQUEST_GENERATE ? compile_grammar(info, request, mm_context.cancelled, err) : 0;
}
