#include "sched/job.h"

#include "text/reply.h"

#include <uv.h>

static double ms_between(uint64_t from, uint64_t to)
{
    return (double)(to - from) / 1e6;
}

static int prompt_length(const struct job *job)
{
    return (int)job->request->outcome.prompt.count;
}

struct match job_match(const struct job *job)
{
    /* Logits are not kept, so each token whose logits are wanted has to run. */
    int count = job->request->kind == REQUEST_SCORE ? 0 : prompt_length(job) - 1;
    return (struct match){ job->request->outcome.prompt.ids, count };
}

static struct reply *begin_reply(struct request *request, const struct profile *profile)
{
    struct reply_rules rules = {
        .dialect = request->chat.messages ? profile->dialect : (struct dialect){ 0 },
        .opening = request->opening,
        .tools = request->chat.tools,
        .stops = request->stops,
        .stop_count = request->stop_count,
        .endless = request->ignore_eos,
    };
    return reply_new(&rules, &request->outcome.message);
}

void job_start(struct job *job, const struct match *match)
{
    struct request *request = job->request;
    struct err ignored; /* with no memory to fork, start afresh */
    job->started_at = uv_hrtime();
    job->sequence = match->sequence ? sequence_fork(match->sequence, match->length, &ignored) : NULL;
    if (!job->sequence)
        job->sequence = sequence_new(job->runner->states);
    request->outcome.cached_tokens = job->sequence->length;
    request->outcome.queue_ms = ms_between(job->submitted_at, job->started_at);
    if (request->kind != REQUEST_GENERATE)
        return;
    int vocabulary = job->runner->profile->model->vocabulary;
    request->outcome.top_count = MIN(request->top_logprobs, vocabulary);
    job->sampler = sampler_new(&request->sampling, vocabulary, request->outcome.prompt.ids, prompt_length(job));
    job->reply = begin_reply(request, job->runner->profile);
}

struct feed job_feed(const struct job *job)
{
    const struct outcome *outcome = &job->request->outcome;
    int fed = job->sequence->length;
    if (fed < prompt_length(job))
        return (struct feed){ job->sequence, outcome->prompt.ids + fed, prompt_length(job) - fed };
    return (struct feed){ job->sequence, outcome->reply.ids + (fed - prompt_length(job)), 1 };
}

bool job_wants(const struct job *job, int position)
{
    bool known = position + 1 < prompt_length(job); /* the token that follows */
    return job->request->kind == REQUEST_SCORE ? known : !known && job->request->max_tokens > 0;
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
    if (!request->ignore_eos && profile_ends_reply(profile, token))
        return true;
    if (tokenizer_is_special(profile->tokenizer, token))
        return reply_add_special(job->reply, piece);
    bool opens = request->chat.messages && request->outcome.reply.count == 1;
    if (opens && piece.size && piece.at[0] == ' ' && tokenizer_drops_first_space(profile->tokenizer))
        piece = (struct str){ piece.at + 1, piece.size - 1 };
    return reply_add(job->reply, piece);
}

static void draw(struct job *job, const float *logits)
{
    struct request *request = job->request;
    const struct profile *profile = job->runner->profile;
    int32_t token = sampler_draw(job->sampler, logits);
    tokens_add(&request->outcome.reply, token);
    if (request->logprobs)
        record_logprobs(&request->outcome, logits, profile->model->vocabulary, token);

    int drawn = (int)request->outcome.reply.count;
    if (add_token(job, token))
        finish(job, FINISH_STOP);
    else if (drawn == request->max_tokens || prompt_length(job) + drawn == request->context_size ||
             ms_between(job->started_at, uv_hrtime()) >= request->max_time_ms)
        finish(job, FINISH_LENGTH);
}

void job_predict(struct job *job, int position, const float *logits)
{
    struct outcome *outcome = &job->request->outcome;
    int vocabulary = job->runner->profile->model->vocabulary;
    if (job->finished)
        return;
    if (!logits_are_finite(logits, vocabulary)) {
        err_write(&job->fault, ERR_BAD_CHECKPOINT, "the model computed NaN or infinity; its weights may be damaged");
        job->finished = true;
    } else if (job->request->kind == REQUEST_SCORE) {
        record_logprobs(outcome, logits, vocabulary, outcome->prompt.ids[position + 1]);
    } else {
        draw(job, logits);
    }
}

void job_fed(struct job *job)
{
    if (job->sequence->length != prompt_length(job))
        return;
    job->prefilled_at = uv_hrtime();
    if (!job_wants(job, prompt_length(job) - 1))
        finish(job, FINISH_LENGTH);
}

void job_end(struct job *job)
{
    struct outcome *outcome = &job->request->outcome;
    if (job->prefilled_at) {
        outcome->prefill_ms = ms_between(job->started_at, job->prefilled_at);
        outcome->decode_ms = ms_between(job->prefilled_at, uv_hrtime());
    }
    if (job->reply)
        reply_finish(job->reply, outcome->finish == FINISH_LENGTH);
    reply_free(TAKE(job->reply));
    sampler_free(TAKE(job->sampler));
    if (job->sequence && job->sequence->length > 0 && !job->fault.code)
        prompt_cache_keep(&job->runner->cache, TAKE(job->sequence));
    sequence_free(TAKE(job->sequence));
}
