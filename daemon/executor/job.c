#include "executor/job.h"

#include "executor/disk_prefix.h"
#include "executor/snapshots.h"
#include "proto/util/mem.h"
#include "text/grammar/matcher.h"
#include "text/parse/reply.h"

#include <assert.h>
#include <float.h>
#include <uv.h>

static double ms_between(uint64_t from, uint64_t to)
{
    return (double)(to - from) / 1e6;
}

static int prompt_length(const struct job *job)
{
    return (int)job->request->result.prompt.count;
}

static enum job_state state_after(enum job_state state, enum job_event event)
{
    switch (event) {
    case ON_JOB_NO_MEMORY:
        return MAX(state, JOB_OUT_OF_MEMORY);
    case ON_JOB_RETRY:
        return state == JOB_OUT_OF_MEMORY ? JOB_RUNNING : state;
    case ON_JOB_PREEMPT:
        return MAX(state, JOB_PREEMPTED);
    case ON_JOB_RESUME:
        return state == JOB_PREEMPTED ? JOB_RUNNING : state;
    default:
        return JOB_ENDED;
    }
}

void job_transition(struct job *job, enum job_event event)
{
    enum job_state state = job->state;
    while (!atomic_compare_exchange_weak(&job->state, &state, state_after(state, event)))
        continue;
}

static struct reply *begin_reply(struct request *request)
{
    struct reply_rules rules = {
        .format = request->chat_format,
        .start = request->reply_start,
        .tools = request->chat.tools,
        .stops = request->stops,
        .stop_count = request->stop_count,
        .continues = request->continues,
        .endless = request->ignore_eos,
        .one_call = request->constraints.one_call,
        .streams_arguments = request->stream_arguments,
        .constrained = request->grammar != NULL,
        .formatted = request->constraints.formatted,
    };
    return reply_new(&rules, &request->result.message);
}

void job_build_tokens(struct job *job)
{
    struct request *request = job->request;
    struct tokens *prompt = &request->result.prompt;
    if (request->attachments.count) {
        job->rows = xcalloc(prompt->count, sizeof *job->rows);
        attachments_place(&request->attachments, job->runner->info, prompt, &job->tokens, job->rows);
    }
    while (job->tokens.count < prompt->count)
        tokens_add(&job->tokens, prompt->ids[job->tokens.count]);
    job->encoded = (struct count){ 0 };
    job->tokens_built_at = uv_hrtime();
}

void job_start(struct job *job)
{
    struct request *request = job->request;
    if (job->started_at)
        return;
    job->started_at = uv_hrtime();
    request->result.queue_ms += ms_between(job->submitted_at, job->started_at);
    if (!attachments_next(&request->attachments, &job->runner->encoder_cache))
        job_build_tokens(job);
    int vocabulary = job->runner->info->model->vocab_size;
    request->result.top_count = MIN(request->top_logprobs, vocabulary);
    if (request->kind != REQUEST_GENERATE)
        return;
    job->sampler = sampler_new(&request->sampling, vocabulary, request->result.prompt.ids, prompt_length(job));
    job->reply = begin_reply(request);
    if (request->grammar)
        job->matcher = matcher_new(request->grammar, job->runner->info->tokenizer, &request->ends);
}

/* Recomputing a prompt some day costs less than reading experts for every token, so the extra snapshots go first. */
static bool free_last_resort(struct job *job, const struct jobs *started)
{
    return snapshots_drop_extra(job, started) || runner_shrink_experts(job->runner) || snapshots_drop_own(job, started);
}

bool job_find_memory(struct job *job, const struct jobs *started, const struct err *err)
{
    if (err->code != ERR_OUT_OF_MEMORY) {
        job_fail(job, err);
        return false;
    }
    if (disk_prefix_refund_write(job) || snapshots_drop_spare(job, started) ||
        runner_free_some(job->runner, job->last_resort ? UINT64_MAX : job->expendable_before) ||
        (job->last_resort && free_last_resort(job, started)))
        return true;
    job->fault = *err;
    job_transition(job, ON_JOB_NO_MEMORY);
    return false;
}

int job_skippable(const struct job *job)
{
    return (int)(job->request->kind == REQUEST_SCORE ? job->request->result.logprob_count : job->tokens.count - 1);
}

struct batch_entry job_batch_entry(const struct job *job)
{
    int computed = job->sequence->length;
    return (struct batch_entry){ job->sequence, job->tokens.ids + computed, (int)job->tokens.count - computed,
                                 job->rows && computed < prompt_length(job) ? job->rows + computed : NULL };
}

bool job_wants(const struct job *job, int position)
{
    if (job->request->kind == REQUEST_SCORE)
        return position >= job_skippable(job) && position + 1 < prompt_length(job);
    return position == job_skippable(job) && job->request->max_tokens > 0;
}

static void record_logprobs(struct request_result *result, const float *logits, int vocabulary, int32_t token)
{
    float normalizer = logits_normalizer(logits, vocabulary);
    size_t index = result->logprob_count++;
    GROW(result->logprobs, result->logprob_capacity, index + 1);
    result->logprobs[index] = logits[token] - normalizer;

    GROW(result->top, result->top_capacity, (index + 1) * result->top_count);
    struct scored *top = result->top + index * result->top_count;
    logits_best(logits, vocabulary, result->top_count, top);
    for (int i = 0; i < result->top_count; i++)
        top[i].score -= normalizer;
}

static void finish(struct job *job, enum finish reason)
{
    job->request->result.finish = reason;
    job_transition(job, ON_JOB_END);
}

/* Returns whether the token ended the reply. */
static bool add_token(struct job *job, int32_t token)
{
    const struct request *request = job->request;
    const struct model_info *info = job->runner->info;
    struct str piece = tokenizer_piece(info->tokenizer, token);
    if (tokens_has(&request->ends, token))
        return true;
    if (tokenizer_is_special(info->tokenizer, token))
        return reply_add_special(job->reply, piece);
    bool opens = request->chat.messages && !request->continues && request->result.reply.count == 1;
    if (opens && piece.size && piece.at[0] == ' ' && tokenizer_drops_first_space(info->tokenizer))
        piece = (struct str){ piece.at + 1, piece.size - 1 };
    if (request->result.reply.count == 1) {
        size_t typed = MIN(request->token_healing.size, piece.size);
        piece = (struct str){ piece.at + typed, piece.size - typed };
    }
    return reply_add(job->reply, piece);
}

/* The parser holds back markers and white space, so a token that added no text counts with the next one that does. */
static void count_reasoning(struct job *job, size_t reasoning_before, size_t content_before)
{
    struct request_result *result = &job->request->result;
    job->tokens_held_back++;
    if (result->message.reasoning.size > reasoning_before)
        result->reasoning_tokens += job->tokens_held_back;
    if (result->message.reasoning.size > reasoning_before || result->message.content.size > content_before)
        job->tokens_held_back = 0;
}

static void take_token(struct job *job, int32_t token)
{
    struct request *request = job->request;
    tokens_add(&request->result.reply, token);
    tokens_add(&job->tokens, token);
    int sampled = (int)request->result.reply.count;
    size_t reasoning = request->result.message.reasoning.size, content = request->result.message.content.size;
    bool ended = add_token(job, token);
    count_reasoning(job, reasoning, content);
    if (ended)
        finish(job, FINISH_STOP);
    else if (sampled == request->max_tokens || prompt_length(job) + sampled == request->context_size ||
             ms_between(job->started_at, uv_hrtime()) >= request->max_time_ms)
        finish(job, FINISH_LENGTH);
}

void job_fail(struct job *job, const struct err *err)
{
    job->fault = *err;
    job_transition(job, ON_JOB_END);
}

static const struct err NOT_FINITE = { ERR_BAD_CHECKPOINT,
                                       "the model computed NaN or infinity; its weights may be damaged" };

static bool must_heal_token(const struct job *job)
{
    return job->request->token_healing.size > 0 && job->request->result.reply.count == 0;
}

static int32_t sample_healing_token(struct job *job, const float *logits, int vocabulary)
{
    const struct tokenizer *tokenizer = job->runner->info->tokenizer;
    struct str typed = job->request->token_healing;
    AUTO_FREE float *allowed = xcalloc((size_t)vocabulary, sizeof *allowed);
    for (int32_t token = 0; token < vocabulary; token++) {
        struct str piece = tokenizer_piece(tokenizer, token);
        bool fits = piece.size >= typed.size && piece.at[0] == typed.at[0] &&
                    memcmp(piece.at, typed.at, typed.size) == 0 && !tokenizer_is_special(tokenizer, token);
        allowed[token] = fits ? logits[token] : -FLT_MAX;
    }
    return sampler_sample(job->sampler, allowed);
}

/* Appends the token if the grammar allows it, and returns whether it did. `logits` is needed only for logprobs. */
static bool offer(struct job *job, int32_t token, const float *logits)
{
    if (job->matcher && !matcher_accept(job->matcher, token))
        return false;
    sampler_accept(job->sampler, token);
    if (job->request->logprobs && logits)
        record_logprobs(&job->request->result, logits, job->runner->info->model->vocab_size, token);
    take_token(job, token);
    return true;
}

/* A model that knows what is wanted is seldom refused a token, so the grammar tries the whole vocabulary only then. */
void job_resample(struct job *job, const float *logits)
{
    const struct tokens *allowed;
    struct err err;
    if (matcher_allowed_tokens(job->matcher, job->runner->info->model->vocab_size - job->request->sampling.padding,
                               &allowed, &err) < 0) {
        job_fail(job, &err);
    } else if (allowed->count == 0) { /* the JSON value is complete, and the model has no end token */
        finish(job, FINISH_STOP);
    } else {
        bool taken = offer(job, sampler_sample_among(job->sampler, logits, allowed->ids, (int)allowed->count), logits);
        assert(taken);
    }
}

void job_predict(struct job *job, int position, const float *logits)
{
    struct request_result *result = &job->request->result;
    int vocabulary = job->runner->info->model->vocab_size;
    if (job->state == JOB_ENDED)
        return;
    if (!logits_are_finite(logits, vocabulary)) {
        job_fail(job, &NOT_FINITE);
    } else if (job->request->kind == REQUEST_SCORE) {
        record_logprobs(result, logits, vocabulary, result->prompt.ids[position + 1]);
    } else {
        int32_t token =
            must_heal_token(job) ? sample_healing_token(job, logits, vocabulary) : sampler_sample(job->sampler, logits);
        if (!offer(job, token, logits))
            job_resample(job, logits);
    }
}

bool job_plan_sample(struct job *job, struct sample_params *ret)
{
    if (job->state == JOB_ENDED || job->request->kind != REQUEST_GENERATE || job->request->logprobs ||
        must_heal_token(job))
        return false;
    *ret = sampler_plan(job->sampler);
    return true;
}

bool job_take_sampled(struct job *job, int32_t token)
{
    if (token < 0)
        job_fail(job, &NOT_FINITE);
    return token < 0 || offer(job, token, NULL);
}

void job_after_pass(struct job *job)
{
    job->served_at = uv_hrtime();
    job->advanced = true;
    job->long_pass_refused = false;
    if (job->state != JOB_ENDED)
        snapshots_follow_reply(job);
    if (job->sequence->length < prompt_length(job) || job->prefilled_at)
        return;
    job->prefilled_at = job->served_at;
    if (job->request->kind == REQUEST_SCORE || job->request->max_tokens == 0)
        finish(job, FINISH_LENGTH);
}

void job_release_sequence(struct job *job)
{
    disk_prefix_release(job);
    job->was_preempted = true;
    if (job->runner->aux.followed == job)
        job->runner->aux.followed = NULL;
    if (job->sequence)
        sequence_free_draft_state(job->sequence);
    if (job->sequence && job->sequence->length > 0 && !job->fault.code)
        prefix_cache_keep(&job->runner->cache, TAKE(job->sequence), job->request->tenant, uv_hrtime());
    sequence_free(TAKE(job->sequence));
}

void job_end(struct job *job)
{
    struct request_result *result = &job->request->result;
    if (job->prefilled_at) {
        result->prefill_ms = ms_between(job->tokens_built_at, job->prefilled_at);
        result->decode_ms = ms_between(job->prefilled_at, job->ended_at ?: uv_hrtime());
    }
    if (job->reply)
        reply_finish(job->reply, result->finish == FINISH_LENGTH);
    job_release_sequence(job);
}

void job_done(struct job *job)
{
    reply_free(job->reply);
    matcher_free(job->matcher);
    sampler_free(job->sampler);
    ngram_free(job->spec.ngram);
    free(job->rows);
    free(job->tokens.ids);
}
