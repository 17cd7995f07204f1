#include "executor/spec/spec.h"

#include "residency/policy.h"

#include <math.h>
#include <uv.h>

/* In tokens: the end of a prompt that drafters are shown, and how long they rest when they have not paid. */
enum { SHOWN = 256, LEAST_REST = 32, MOST_REST = 1024 };

static const float FIRST_ODDS = 0.7f;

static bool may_use(const struct job *job, enum draft kind)
{
    const struct request *request = job->request;
    return request->kind == REQUEST_GENERATE && request->max_tokens > 1 &&
           (request->draft == DRAFT_AUTO || request->draft == kind);
}

static int begin_mtp(struct runner *runner, struct err *err)
{
    const struct ledger *ledger = runner->extras.account.ledger;
    uint64_t bytes = mtp_bytes(runner->profile->model);
    if (!mtp_suits(runner->engine) || ledger_unused(ledger) < bytes + policy_headroom(ledger->budget))
        return err_set(err, ERR_OUT_OF_MEMORY,
                       "the draft heads need the whole model on one device, and %s free beside it; leave `draft` at "
                       "auto, or %s",
                       size_text(bytes).text, ledger_remedy(ledger));
    return mtp_begin(runner->engine, &runner->extras.account, &runner->extras.mtp, err);
}

bool drafts_get_ready(struct job *job)
{
    struct extras *extras = &job->runner->extras;
    bool insists = job->request->draft == DRAFT_MTP;
    if (extras->mtp_ready || !may_use(job, DRAFT_MTP) || job->runner->profile->model->drafter_count == 0 ||
        (!insists && (extras->mtp_damaged || (!extras->mtp && job->drafting.asked_for_mtp))))
        return true;
    job->drafting.asked_for_mtp = true;
    struct err err;
    int status = !extras->mtp && begin_mtp(job->runner, &err) < 0 ? -1 : mtp_await(extras->mtp, insists, &err);
    extras->mtp_ready = status > 0;
    if (status < 0) {
        extras->mtp_damaged = err.code != ERR_OUT_OF_MEMORY;
        extras_drop_mtp(extras);
    }
    if (status < 0 && insists)
        job_fail(job, &err);
    return status > 0 || !insists;
}

static void average(float *mean, float value)
{
    *mean += *mean ? (value - *mean) / 8 : value;
}

static struct wager weigh(const struct job *job, const float *odds, int most, float making_ns)
{
    if (job->request->draft_tokens)
        return (struct wager){ MIN(most, job->request->draft_tokens), most ? 1 + odds[0] : 0 };
    return wager_best(&job->runner->tariff, odds, most, making_ns / job->drafting.pass_ns);
}

static struct wager weigh_mtp(struct job *job, int most)
{
    struct drafting *own = &job->drafting;
    if (job->runner->extras.followed != job)
        return (struct wager){ 0 };
    struct wager wager = weigh(job, own->mtp_odds, MIN(most, mtp_depth(job->runner->profile->model)), own->mtp_ns);
    if (wager.guesses == 0) {
        own->rest = MIN(MAX(2 * own->rest, LEAST_REST), MOST_REST);
        own->rests_until = (int)job->tokens.count + own->rest;
    }
    return wager;
}

static int ask_mtp(struct job *job, int most, int32_t *guesses)
{
    struct extras *extras = &job->runner->extras;
    int vocabulary = job->runner->profile->model->vocabulary;
    for (int count = 0; count < most; count++) {
        uint64_t began = uv_hrtime();
        const float *logits = mtp_predict(extras->mtp, guesses, count);
        if (!logits || !logits_are_finite(logits, vocabulary))
            return count;
        struct scored best;
        logits_best(logits, vocabulary, 1, &best);
        guesses[count] = best.token;
        if (job->drafting.by_mtp) /* or else it had catching up to do */
            average(&job->drafting.mtp_ns, (float)(uv_hrtime() - began));
    }
    return most;
}

void drafts_add(struct batch *batch)
{
    struct job *job = batch->jobs[0];
    struct drafting *own = &job->drafting;
    const struct request *request = job->request;
    int length = (int)job->tokens.count, drawn = (int)request->outcome.reply.count;
    int most = MIN(MIN(request->max_tokens - drawn, request->context_size - length) - 1,
                   own->too_many ? own->too_many / 2 : MAX_GUESSES);
    if (batch->count > 1 || batch->rows > 1 || drawn == 0 || most < 1 || !(own->pass_ns || request->draft_tokens))
        return;

    GROW(job->tokens.ids, job->tokens.capacity, (size_t)length + MAX_GUESSES);
    int32_t *guesses = job->tokens.ids + length;
    struct wager wager = { 0 }, other = weigh_mtp(job, most);
    if (may_use(job, DRAFT_LOOKUP)) {
        float odds[MAX_GUESSES];
        own->lookup = own->lookup ?: lookup_new(length - drawn);
        wager = weigh(job, odds, lookup_guess(own->lookup, job->tokens.ids, length, most, guesses, odds), 0);
    }
    bool by_mtp = other.guesses > 0 && other.gain > wager.gain;
    int count = by_mtp ? ask_mtp(job, other.guesses, guesses) : wager.guesses;
    own->by_mtp = by_mtp;
    batch->feeds[0] = job_feed(job);
    uint64_t began = uv_hrtime();
    if (count > 0 && sequence_guess(job->sequence, count))
        batch->rows = batch->feeds[0].count += count;
    else if (count > 0)
        own->too_many = count;
    batch->pass_ns += uv_hrtime() - began;
}

static void take_back(struct job *job, uint64_t ns)
{
    struct drafting *own = &job->drafting;
    struct sequence *sequence = job->sequence;
    int guesses = sequence->guesses, kept = MAX(guesses - (sequence->length + 1 - (int)job->tokens.count), 0);
    job->request->outcome.drafted_tokens += guesses;
    job->request->outcome.accepted_tokens += kept;
    if (own->pass_ns)
        wager_note(&job->runner->tariff, guesses, (float)ns / own->pass_ns);
    for (int i = 0; own->by_mtp && i < MIN(kept + 1, guesses); i++)
        average(&own->mtp_odds[i], i < kept);

    sequence_rewind(sequence, sequence->length - guesses + kept);
    const struct ledger *ledger = job->runner->extras.account.ledger;
    if (ledger_unused(ledger) < policy_headroom(ledger->budget))
        sequence_relax(sequence);
}

/* The drafters stay with one reply for as long as it has its passes to itself. */
static void show_mtp(const struct batch *batch, struct job *job, int first)
{
    struct extras *extras = &job->runner->extras;
    const struct tokens *prompt = &job->request->outcome.prompt;
    int end = job->sequence->length, from = MAX(first, (int)prompt->count - SHOWN);
    bool able = extras->mtp_ready && may_use(job, DRAFT_MTP) && batch->count == 1 && !job->finished && from < end &&
                end >= job->drafting.rests_until;
    if (!able && extras->followed == job)
        extras->followed = NULL;
    if (!able || (extras->followed && extras->followed != job))
        return;
    if (!extras->followed || extras->followed_to != from) {
        mtp_forget(extras->mtp);
        for (int i = 0; i < MAX_DRAFTERS; i++)
            job->drafting.mtp_odds[i] = FIRST_ODDS;
    }
    extras->followed = job;
    extras->followed_to = end;
    int32_t next[BATCH_MAX_ROWS];
    for (int i = from + 1; i <= end; i++)
        next[i - from - 1] = i < (int)prompt->count ? prompt->ids[i] : job->tokens.ids[i];
    mtp_follow(extras->mtp, batch->pass, from - first, end - from, next);
}

void drafts_settle(struct batch *batch, uint64_t ns)
{
    for (int i = 0; i < batch->count; i++) {
        struct job *job = batch->jobs[i];
        int first = job->sequence->length - batch->feeds[i].count;
        if (job->sequence->guesses) {
            take_back(job, ns);
        } else if (batch->rows == 1) {
            average(&job->drafting.pass_ns, (float)ns);
            wager_note(&job->runner->tariff, 0, 1);
        } else if (batch->count > 1) {
            sequence_relax(job->sequence);
        }
        show_mtp(batch, job, first);
    }
}
