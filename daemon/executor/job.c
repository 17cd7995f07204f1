#include "executor/job.h"

#include "base/mem.h"
#include "text/grammar/cursor.h"
#include "text/reply.h"

#include <assert.h>
#include <float.h>
#include <uv.h>

static double ms_between(uint64_t from, uint64_t to)
{
    return (double)(to - from) / 1e6;
}

static int prompt_length(const struct job *job)
{
    return (int)job->request->outcome.prompt.count;
}

static struct reply *begin_reply(struct request *request)
{
    struct reply_rules rules = {
        .dialect = request->dialect,
        .opening = request->opening,
        .tools = request->chat.tools,
        .stops = request->stops,
        .stop_count = request->stop_count,
        .continues = request->continues,
        .endless = request->ignore_eos,
        .one_call = request->demand.one_call,
        .constrained = request->grammar != NULL,
        .formatted = request->demand.formatted,
    };
    return reply_new(&rules, &request->outcome.message);
}

void job_lay_out(struct job *job)
{
    struct request *request = job->request;
    struct tokens *prompt = &request->outcome.prompt;
    if (request->attachments.count) {
        job->rows = xcalloc(prompt->count, sizeof *job->rows);
        attachments_place(&request->attachments, job->runner->profile, prompt, &job->tokens, job->rows);
    }
    while (job->tokens.count < prompt->count)
        tokens_add(&job->tokens, prompt->ids[job->tokens.count]);
    job->encoded = (struct count){ 0 };
    job->laid_out_at = uv_hrtime();
}

void job_start(struct job *job)
{
    struct request *request = job->request;
    if (job->started_at)
        return;
    job->started_at = uv_hrtime();
    request->outcome.queue_ms += ms_between(job->submitted_at, job->started_at);
    if (!attachments_next(&request->attachments, &job->runner->percepts))
        job_lay_out(job);
    if (request->kind != REQUEST_GENERATE)
        return;
    int vocabulary = job->runner->profile->model->vocabulary;
    request->outcome.top_count = MIN(request->top_logprobs, vocabulary);
    job->sampler = sampler_new(&request->sampling, vocabulary, request->outcome.prompt.ids, prompt_length(job));
    job->reply = begin_reply(request);
    if (request->grammar)
        job->cursor = cursor_new(request->grammar, job->runner->profile->tokenizer, &request->ends);
}

bool job_find_memory(struct job *job, const struct err *err)
{
    if (err->code != ERR_OUT_OF_MEMORY) {
        job_fail(job, err);
        return false;
    }
    if (runner_give_way(job->runner, job->last_resort ? UINT64_MAX : job->expendable_before) ||
        (job->last_resort && (runner_pare_down(job->runner) || sequence_unmark(job->sequence))))
        return true;
    job->fault = *err;
    job->starved = true;
    return false;
}

int job_skippable(const struct job *job)
{
    return (int)(job->request->kind == REQUEST_SCORE ? job->request->outcome.logprob_count : job->tokens.count - 1);
}

struct feed job_feed(const struct job *job)
{
    int fed = job->sequence->length;
    return (struct feed){ job->sequence, job->tokens.ids + fed, (int)job->tokens.count - fed,
                          job->rows && fed < prompt_length(job) ? job->rows + fed : NULL };
}

bool job_wants(const struct job *job, int position)
{
    if (job->request->kind == REQUEST_SCORE)
        return position >= job_skippable(job) && position + 1 < prompt_length(job);
    return position == job_skippable(job) && job->request->max_tokens > 0;
}

static void record_logprobs(struct outcome *outcome, const float *logits, int vocabulary, int32_t token)
{
    float normalizer = logits_normalizer(logits, vocabulary);
    size_t index = outcome->logprob_count++;
    GROW(outcome->logprobs, outcome->logprob_capacity, index + 1);
    outcome->logprobs[index] = logits[token] - normalizer;

    GROW(outcome->top, outcome->top_capacity, (index + 1) * outcome->top_count);
    struct scored *top = outcome->top + index * outcome->top_count;
    logits_best(logits, vocabulary, outcome->top_count, top);
    for (int i = 0; i < outcome->top_count; i++)
        top[i].score -= normalizer;
}

static void finish(struct job *job, enum finish reason)
{
    job->request->outcome.finish = reason;
    job->finished = true;
}

/* Returns whether that ended the reply. */
static bool add_token(struct job *job, int32_t token)
{
    const struct request *request = job->request;
    const struct profile *profile = job->runner->profile;
    struct str piece = tokenizer_piece(profile->tokenizer, token);
    if (request_ends_at(request, token))
        return true;
    if (tokenizer_is_special(profile->tokenizer, token))
        return reply_add_special(job->reply, piece);
    bool opens = request->chat.messages && !request->continues && request->outcome.reply.count == 1;
    if (opens && piece.size && piece.at[0] == ' ' && tokenizer_drops_first_space(profile->tokenizer))
        piece = (struct str){ piece.at + 1, piece.size - 1 };
    if (request->outcome.reply.count == 1) {
        size_t typed = MIN(request->retyped.size, piece.size);
        piece = (struct str){ piece.at + typed, piece.size - typed };
    }
    return reply_add(job->reply, piece);
}

static void take_token(struct job *job, int32_t token)
{
    struct request *request = job->request;
    tokens_add(&request->outcome.reply, token);
    tokens_add(&job->tokens, token);
    int drawn = (int)request->outcome.reply.count;
    if (add_token(job, token))
        finish(job, FINISH_STOP);
    else if (drawn == request->max_tokens || prompt_length(job) + drawn == request->context_size ||
             ms_between(job->started_at, uv_hrtime()) >= request->max_time_ms)
        finish(job, FINISH_LENGTH);
}

void job_fail(struct job *job, const struct err *err)
{
    job->fault = *err;
    job->finished = true;
}

static const struct err NOT_FINITE = { ERR_BAD_CHECKPOINT,
                                       "the model computed NaN or infinity; its weights may be damaged" };

static bool must_retype(const struct job *job)
{
    return job->request->retyped.size > 0 && job->request->outcome.reply.count == 0;
}

static int32_t draw_retyping(struct job *job, const float *logits, int vocabulary)
{
    const struct tokenizer *tokenizer = job->runner->profile->tokenizer;
    struct str typed = job->request->retyped;
    AUTO_FREE float *allowed = xcalloc((size_t)vocabulary, sizeof *allowed);
    for (int32_t token = 0; token < vocabulary; token++) {
        struct str piece = tokenizer_piece(tokenizer, token);
        bool fits = piece.size >= typed.size && piece.at[0] == typed.at[0] &&
                    memcmp(piece.at, typed.at, typed.size) == 0 && !tokenizer_is_special(tokenizer, token);
        allowed[token] = fits ? logits[token] : -FLT_MAX;
    }
    return sampler_draw(job->sampler, allowed);
}

/* The logits may be NULL unless it wants logprobs. Returns whether the grammar allowed the token. */
static bool offer(struct job *job, int32_t token, const float *logits)
{
    if (job->cursor && !cursor_take(job->cursor, token))
        return false;
    sampler_accept(job->sampler, token);
    if (job->request->logprobs && logits)
        record_logprobs(&job->request->outcome, logits, job->runner->profile->model->vocabulary, token);
    take_token(job, token);
    return true;
}

/* A model that knows what is wanted is seldom refused, so the whole vocabulary is tried only then. */
void job_draw_again(struct job *job, const float *logits)
{
    const struct tokens *allowed;
    struct err err;
    if (cursor_list(job->cursor, job->runner->profile->model->vocabulary - job->request->sampling.padding, &allowed,
                    &err) < 0) {
        job_fail(job, &err);
    } else if (allowed->count == 0) { /* the value is whole, and the model has no end token */
        finish(job, FINISH_STOP);
    } else {
        bool taken = offer(job, sampler_draw_among(job->sampler, logits, allowed->ids, (int)allowed->count), logits);
        assert(taken);
    }
}

void job_predict(struct job *job, int position, const float *logits)
{
    struct outcome *outcome = &job->request->outcome;
    int vocabulary = job->runner->profile->model->vocabulary;
    if (job->finished)
        return;
    if (!logits_are_finite(logits, vocabulary)) {
        job_fail(job, &NOT_FINITE);
    } else if (job->request->kind == REQUEST_SCORE) {
        record_logprobs(outcome, logits, vocabulary, outcome->prompt.ids[position + 1]);
    } else {
        int32_t token = must_retype(job) ? draw_retyping(job, logits, vocabulary) : sampler_draw(job->sampler, logits);
        if (!offer(job, token, logits))
            job_draw_again(job, logits);
    }
}

bool job_plan_draw(struct job *job, struct draw *ret)
{
    if (job->finished || job->request->kind != REQUEST_GENERATE || job->request->logprobs || must_retype(job))
        return false;
    *ret = sampler_plan(job->sampler);
    return true;
}

bool job_take_drawn(struct job *job, int32_t token)
{
    if (token < 0)
        job_fail(job, &NOT_FINITE);
    return token < 0 || offer(job, token, NULL);
}

void job_fed(struct job *job)
{
    job->fed_at = uv_hrtime();
    job->advanced = true;
    if (job->sequence->length < prompt_length(job) || job->prefilled_at)
        return;
    job->prefilled_at = job->fed_at;
    if (job->request->kind == REQUEST_SCORE || job->request->max_tokens == 0)
        finish(job, FINISH_LENGTH);
}

void job_set_aside(struct job *job)
{
    job->was_set_aside = true;
    if (job->runner->extras.followed == job)
        job->runner->extras.followed = NULL;
    if (job->sequence)
        sequence_relax(job->sequence);
    if (job->sequence && job->sequence->length > 0 && !job->fault.code)
        prompt_cache_keep(&job->runner->cache, TAKE(job->sequence), job->request->tenant, uv_hrtime());
    sequence_free(TAKE(job->sequence));
}

void job_end(struct job *job)
{
    struct outcome *outcome = &job->request->outcome;
    if (job->prefilled_at) {
        outcome->prefill_ms = ms_between(job->laid_out_at, job->prefilled_at);
        outcome->decode_ms = ms_between(job->prefilled_at, uv_hrtime());
    }
    if (job->reply)
        reply_finish(job->reply, outcome->finish == FINISH_LENGTH);
    job_set_aside(job);
}

void job_done(struct job *job)
{
    reply_free(job->reply);
    cursor_free(job->cursor);
    sampler_free(job->sampler);
    lookup_free(job->drafting.lookup);
    free(job->rows);
    free(job->tokens.ids);
}
