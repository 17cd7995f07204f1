#include "executor/spec/spec.h"

#include <uv.h>

/* In tokens: how much of the prompt's end the MTP heads see, and how long they rest when they have not paid. */
enum { SHOWN = 256, MIN_REST = 32, MAX_REST = 1024 };

static const float FIRST_ACCEPTANCE = 0.7f;

static bool may_use(const struct job *job, enum draft kind)
{
    const struct request *request = job->request;
    return request->kind == REQUEST_GENERATE && request->max_tokens > 1 &&
           (request->draft == DRAFT_AUTO || request->draft == kind);
}

static int begin_mtp(struct runner *runner, struct err *err)
{
    const struct memory_budget *budget = runner->aux.account.budget;
    uint64_t bytes = mtp_bytes(runner->info->model);
    if (!mtp_suits(runner->engine) || budget_unused(budget) < bytes + budget_headroom(budget->limit))
        return err_set(err, ERR_OUT_OF_MEMORY,
                       "the draft heads need the whole model on one device, and %s free beside it; leave `draft` at "
                       "auto, or %s",
                       size_text(bytes).text, budget_remedy(budget));
    return mtp_begin(runner->engine, &runner->aux.account, &runner->aux.mtp, err);
}

bool spec_prepare(struct job *job)
{
    struct aux_weights *aux = &job->runner->aux;
    bool insists = job->request->draft == DRAFT_MTP;
    if (aux->mtp_ready || !may_use(job, DRAFT_MTP) || job->runner->info->model->mtp_head_count == 0 ||
        (!insists && (aux->mtp_damaged || (!aux->mtp && job->spec.asked_for_mtp))))
        return true;
    job->spec.asked_for_mtp = true;
    struct err err;
    int status = !aux->mtp && begin_mtp(job->runner, &err) < 0 ? -1 : mtp_await(aux->mtp, insists, &err);
    aux->mtp_ready = status > 0;
    if (status < 0) {
        aux->mtp_damaged = err.code != ERR_OUT_OF_MEMORY;
        aux_weights_drop_mtp(aux);
    }
    if (status < 0 && insists)
        job_fail(job, &err);
    return status > 0 || !insists;
}

static void average(float *mean, float value)
{
    *mean += *mean ? (value - *mean) / 8 : value;
}

static struct draft_len choose_len(const struct job *job, const float *acceptance, int max, float making_ns)
{
    if (job->request->draft_tokens)
        return (struct draft_len){ MIN(max, job->request->draft_tokens), max ? 1 + acceptance[0] : 0 };
    return draft_len_choose(&job->runner->verify_costs, acceptance, max, making_ns / job->spec.pass_ns);
}

static struct draft_len choose_mtp_len(struct job *job, int max)
{
    struct spec_state *own = &job->spec;
    if (job->runner->aux.followed != job)
        return (struct draft_len){ 0 };
    struct draft_len choice =
        choose_len(job, own->mtp_acceptance, MIN(max, mtp_depth(job->runner->info->model)), own->mtp_ns);
    if (choice.drafts == 0) {
        own->rest = MIN(MAX(2 * own->rest, MIN_REST), MAX_REST);
        own->rests_until = (int)job->tokens.count + own->rest;
    }
    return choice;
}

static int ask_mtp(struct job *job, int max, int32_t *drafts)
{
    struct aux_weights *aux = &job->runner->aux;
    int vocabulary = job->runner->info->model->vocab_size;
    for (int count = 0; count < max; count++) {
        uint64_t began = uv_hrtime();
        const float *logits = mtp_predict(aux->mtp, drafts, count);
        if (!logits || !logits_are_finite(logits, vocabulary))
            return count;
        struct scored best;
        logits_best(logits, vocabulary, 1, &best);
        drafts[count] = best.token;
        if (job->spec.by_mtp) /* otherwise the time includes catching up */
            average(&job->spec.mtp_ns, (float)(uv_hrtime() - began));
    }
    return max;
}

void spec_add_drafts(struct batch *batch)
{
    struct job *job = batch->jobs[0];
    struct spec_state *own = &job->spec;
    const struct request *request = job->request;
    int length = (int)job->tokens.count, sampled = (int)request->result.reply.count;
    int max = MIN(MIN(request->max_tokens - sampled, request->context_size - length) - 1,
                  own->too_many ? own->too_many / 2 : MAX_DRAFT_TOKENS);
    if (batch->count > 1 || batch->rows > 1 || sampled == 0 || max < 1 || !(own->pass_ns || request->draft_tokens))
        return;

    GROW(job->tokens.ids, job->tokens.capacity, (size_t)length + MAX_DRAFT_TOKENS);
    int32_t *drafts = job->tokens.ids + length;
    struct draft_len choice = { 0 }, other = choose_mtp_len(job, max);
    if (may_use(job, DRAFT_LOOKUP)) {
        float acceptance[MAX_DRAFT_TOKENS];
        own->ngram = own->ngram ?: ngram_new(length - sampled);
        choice =
            choose_len(job, acceptance, ngram_propose(own->ngram, job->tokens.ids, length, max, drafts, acceptance), 0);
    }
    bool by_mtp = other.drafts > 0 && other.gain > choice.gain;
    int count = by_mtp ? ask_mtp(job, other.drafts, drafts) : choice.drafts;
    own->by_mtp = by_mtp;
    batch->entries[0] = job_batch_entry(job);
    uint64_t began = uv_hrtime();
    if (count > 0 && sequence_reserve_drafts(job->sequence, count))
        batch->rows = batch->entries[0].count += count;
    else if (count > 0)
        own->too_many = count;
    batch->pass_ns += uv_hrtime() - began;
}

static void reject_drafts(struct job *job, uint64_t ns)
{
    struct spec_state *own = &job->spec;
    struct sequence *sequence = job->sequence;
    int drafts = sequence->drafts, kept = MAX(drafts - (sequence->length + 1 - (int)job->tokens.count), 0);
    job->request->result.drafted_tokens += drafts;
    job->request->result.accepted_tokens += kept;
    if (own->pass_ns)
        draft_len_record(&job->runner->verify_costs, drafts, (float)ns / own->pass_ns);
    for (int i = 0; own->by_mtp && i < MIN(kept + 1, drafts); i++)
        average(&own->mtp_acceptance[i], i < kept);

    sequence_rewind(sequence, sequence->length - drafts + kept);
    const struct memory_budget *budget = job->runner->aux.account.budget;
    if (budget_unused(budget) < budget_headroom(budget->limit))
        sequence_free_draft_state(sequence);
}

/* The MTP heads follow one reply for as long as it has its passes to itself. */
static void follow_with_mtp(const struct batch *batch, struct job *job, int first)
{
    struct aux_weights *aux = &job->runner->aux;
    const struct tokens *prompt = &job->request->result.prompt;
    int end = job->sequence->length, from = MAX(first, (int)prompt->count - SHOWN);
    bool able = aux->mtp_ready && may_use(job, DRAFT_MTP) && batch->count == 1 && batch->rows <= BATCH_MAX_ROWS &&
                job->state != JOB_ENDED && from < end && end >= job->spec.rests_until;
    if (!able && aux->followed == job)
        aux->followed = NULL;
    if (!able || (aux->followed && aux->followed != job))
        return;
    if (!aux->followed || aux->followed_to != from) {
        mtp_forget(aux->mtp);
        for (int i = 0; i < MAX_MTP_HEADS; i++)
            job->spec.mtp_acceptance[i] = FIRST_ACCEPTANCE;
    }
    aux->followed = job;
    aux->followed_to = end;
    int32_t next[BATCH_MAX_ROWS];
    for (int i = from + 1; i <= end; i++)
        next[i - from - 1] = i < (int)prompt->count ? prompt->ids[i] : job->tokens.ids[i];
    mtp_follow(aux->mtp, batch->pass, from - first, end - from, next);
}

void spec_after_pass(struct batch *batch, uint64_t ns)
{
    for (int i = 0; i < batch->count; i++) {
        struct job *job = batch->jobs[i];
        int first = job->sequence->length - batch->entries[i].count;
        if (job->sequence->drafts) {
            reject_drafts(job, ns);
        } else if (batch->rows == 1) {
            average(&job->spec.pass_ns, (float)ns);
            draft_len_record(&job->runner->verify_costs, 0, 1);
        } else if (batch->count > 1) {
            sequence_free_draft_state(job->sequence);
        }
        follow_with_mtp(batch, job, first);
    }
}
