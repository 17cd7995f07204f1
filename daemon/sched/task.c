#include "sched/task.h"

#include "base/log.h"
#include "request/prepare.h"
#include "residency/evict.h"
#include "residency/placement.h"
#include "residency/residency.h"

#include <math.h>

static void hold(struct task *task, bool holding)
{
    task->resident->holders += holding - task->holding;
    task->holding = holding;
}

static bool may_have_weights(const struct task *task)
{
    const struct resident *resident = task->resident;
    bool may_pass = resident->residency->detained && task->request->priority == PRIORITY_INTERACTIVE;
    return resident->runner.engine && !resident->residency->suspended &&
           (task->holding || (!resident->outgrown && (!resident->draining || may_pass)));
}

/* Weights that are there stay for it while it is being prepared, unless that may take minutes. */
static void hold_early(struct task *task)
{
    hold(task, task->request->kind >= REQUEST_LOAD && !task->has_media && may_have_weights(task));
}

struct task *task_new(struct resident *resident, struct request *request)
{
    struct task *task = xcalloc(1, sizeof *task);
    task->request = request;
    task->resident = resident;
    task->submitted_at = uv_hrtime();
    struct parts media = conversation_find_media(request->chat.messages);
    task->has_media = media.count > 0;
    free(media.each);
    hold_early(task);
    return task;
}

void task_fail(struct task *task, const struct err *err)
{
    if (!task->fault.code)
        task->fault = *err;
    task->ticket.job.cancelled = true;
}

static void prepare(uv_work_t *work)
{
    struct task *task = CONTAINER_OF(work, struct task, work);
    struct resident *resident = task->resident;
    task->stale = !task->reopened && fileset_has_changed(resident->located.files);
    struct err err;
    struct gathering gathering = { task->profile, &resident->runner.percepts, resident->residency->reach,
                                   .cancelled = &task->ticket.job.cancelled };
    if (!task->stale && prepare_request(gathering, task->request, &err) < 0)
        task->refusal = err;
}

/* Moves to a fresh copy of a model whose files have changed. Requests under way finish on the old one. */
static void reopen(struct task *task)
{
    struct resident *old = task->resident;
    struct located located = located_copy(&old->located);
    old->retired = true;
    struct resident *fresh = residency_join(old->residency, &located, (int)old->quantize, &task->fault);
    if (!fresh)
        return;
    fresh->pinned = old->pinned;
    fresh->keep_alive = old->keep_alive;
    hold(task, false);
    resident_leave(old);
    task->resident = fresh;
    task->reopened = true;
    task->stage = AWAITING_PROFILE;
}

static int check_prompt(const struct resident *resident, size_t tokens, struct err *err)
{
    return residency_uses_gpu(resident->residency) ? tiers_check_prompt(resident, tokens, err)
                                                   : room_check_prompt(resident, tokens, err);
}

static int *count_of_preparing(const struct task *task)
{
    struct residency *residency = task->resident->residency;
    return task->has_media ? &residency->gathering : &residency->preparing[task->request->priority];
}

static void prepared(uv_work_t *work, int status)
{
    (void)status;
    struct task *task = CONTAINER_OF(work, struct task, work);
    const struct request *request = task->request;
    struct err err;
    --*count_of_preparing(task);
    task->stage = request->kind < REQUEST_LOAD ? OVER : AWAITING_WEIGHTS;
    if (task->refusal.code)
        task_fail(task, &task->refusal);
    else if (task->stale && !task->fault.code)
        reopen(task);
    else if (request->kind > REQUEST_LOAD && check_prompt(task->resident, request->outcome.prompt.count, &err) < 0)
        task_fail(task, &err);
    else if (request->on_accepted && !task->fault.code)
        request->on_accepted(task->request);
    uv_async_send(task->resident->residency->changed);
}

static void report(struct task *task, const char *stage, uint64_t done, uint64_t total)
{
    if (task->request->on_progress && !task->fault.code && (stage != task->reported_stage || done != task->reported))
        task->request->on_progress(task->request, stage, done, total);
    task->reported_stage = stage;
    task->reported = done;
}

static void prepare_alone(void *argument)
{
    struct task *task = argument;
    prepare(&task->work);
    task->thread_ended = true;
    uv_async_send(task->resident->residency->changed);
}

/* libuv has four workers, which also load and free models, so one is kept from the lesser requests, and all from those
 * that may wait for a download. */
static void await_profile(struct task *task)
{
    enum { MOST_GATHERING = 4 };
    static const int most[] = { [PRIORITY_INTERACTIVE] = 2, [PRIORITY_NORMAL] = 2, [PRIORITY_BACKGROUND] = 1 };
    struct resident *resident = task->resident;
    int *preparing = count_of_preparing(task);
    resident->wants_tokenizer |= task->request->kind < REQUEST_LOAD;
    if (resident->chore == CHORE_OPEN && resident->verifying.total)
        report(task, "verify", resident->verifying.done, resident->verifying.total);
    if (!resident->profile || *preparing == (task->has_media ? MOST_GATHERING : most[task->request->priority]))
        return;
    ++*preparing;
    task->stage = PREPARING;
    task->profile = resident->profile;
    if (!task->has_media) {
        uv_queue_work(resident->residency->loop, &task->work, prepare, prepared);
    } else if (uv_thread_create(&task->thread, prepare_alone, task) < 0) {
        err_write(&task->refusal, ERR_BUSY, "the system refused a thread; try again later");
        prepared(&task->work, 0);
    } else {
        report(task, "media", 0, 0);
    }
}

size_t task_tokens_wanted(const struct task *task)
{
    enum { SOON = 256 };
    const struct request *request = task->request;
    size_t drawn = request->outcome.reply.count, most = request->kind == REQUEST_GENERATE ? request->max_tokens : 0;
    return MAX(request->outcome.prompt.count + MIN(drawn + SOON, most), 1);
}

void task_hand_over(struct task *task)
{
    struct residency *residency = task->resident->residency;
    struct job *job = &task->ticket.job;
    task->stage = RUNNING;
    task->freed = residency->freed;
    job->starved = false;
    job->fault.code = ERR_NONE;
    job->expendable_before = room_oldest_use(task->resident);
    executor_submit(residency->executor, &task->ticket);
}

/* That wait is the queue's, and not the load's. */
static void note_blocked(struct task *task, bool blocked)
{
    uint64_t now = uv_hrtime();
    if (task->blocked_at)
        task->request->outcome.queue_ms += (double)(now - task->blocked_at) / 1e6;
    task->blocked_at = blocked ? now : 0;
}

static void note_hunger(struct resident *resident)
{
    struct expert_status experts = engine_experts(resident->runner.engine);
    resident->hungry = experts.room < experts.bytes.most;
}

static void run(struct task *task)
{
    struct request *request = task->request;
    struct resident *resident = task->resident;
    struct job *job = &task->ticket.job;
    note_hunger(resident);
    hold(task, true);
    note_blocked(task, false);
    if (!job->request) {
        if (request->pin >= 0)
            resident->pinned = request->pin;
        if (!isnan(request->keep_alive))
            resident->keep_alive = request->keep_alive;
        job->request = request;
        job->runner = &resident->runner;
        job->submitted_at = uv_hrtime();
        request->outcome.quantize = resident_quantized(resident);
        request->outcome.load_ms = (double)(job->submitted_at - task->submitted_at) / 1e6 - request->outcome.queue_ms;
    }
    free(request->outcome.notice);
    request->outcome.notice = tiers_notice(resident);
    if (request->kind == REQUEST_LOAD)
        task->stage = OVER;
    else
        task_hand_over(task);
}

static void await_weights(struct task *task)
{
    struct resident *resident = task->resident;
    hold(task, false);
    note_blocked(task, resident->blocked || resident->draining || task->held_back);
    if (resident->residency->suspended)
        return;
    resident->wants_weights |= !task->held_back || resident->chore == CHORE_LOAD || resident->chore == CHORE_UNPACK;
    resident->tokens_wanted = MAX(resident->tokens_wanted, task_tokens_wanted(task));
    resident->urgent |= !task->held_back && task->request->priority == PRIORITY_INTERACTIVE;
    bool just_unpacked = resident->chore == CHORE_NONE && !resident->evicted && !task->blocked_at;
    if ((resident->chore == CHORE_UNPACK || just_unpacked) && resident->unpacking.total)
        report(task, "unpack", resident->unpacking.done, resident->unpacking.total);
    else if (resident->chore == CHORE_LOAD && resident->watch.total)
        report(task, "load", resident->watch.done, resident->watch.total);
    else if (task->blocked_at)
        report(task, "memory", 0, 0);
}

void task_move_on(struct task *task)
{
    if (atomic_exchange(&task->thread_ended, false)) {
        uv_thread_join(&task->thread);
        prepared(&task->work, 0);
    }
    struct resident *resident = task->resident;
    if (task->stage <= PREPARING)
        hold_early(task);
    if (task->stage == STARVED && task->fault.code)
        task_hand_over(task);
    if (task->stage == PREPARING || task->stage == RUNNING || task->stage == STARVED)
        return;
    if (resident->fault.code && task->stage != OVER)
        task_fail(task, &resident->fault);

    if (!task->fault.code && task->stage == AWAITING_WEIGHTS && !task->held_back &&
        tiers_is_outgrown(resident, task_tokens_wanted(task))) {
        resident->outgrown = true;
        hold(task, false);
    }
    if (task->fault.code) {
        task->stage = OVER;
    } else if (task->stage == AWAITING_PROFILE) {
        await_profile(task);
    } else if (task->stage == AWAITING_WEIGHTS && may_have_weights(task) && !task->held_back) {
        run(task);
    } else if (task->stage == AWAITING_WEIGHTS) {
        await_weights(task);
    }
}

static void report_scores(struct task *task, const struct scores *scores)
{
    struct request *request = task->request;
    for (size_t at = 0; at < scores->count && !task->fault.code; at += 1 + request->outcome.top_count)
        request->on_scores(request, task->resident->profile->tokenizer, scores->at + at,
                           1 + request->outcome.top_count);
}

void task_hear(struct news *news)
{
    struct task *task = CONTAINER_OF(news->ticket, struct task, ticket);
    size_t prompt = task->request->outcome.prompt.count;
    if (task->has_media && task->fed == 0 && news->fed > 0) /* its tower may have taken the room of some experts */
        note_hunger(task->resident);
    task->fed = news->fed;
    task->encoded = MAX(task->encoded, news->encoded.done);
    if (news->encoded.total)
        report(task, "encode", news->encoded.done, news->encoded.total);
    else
        report(task, "prefill", MIN((size_t)news->fed, prompt), prompt);
    report_scores(task, &news->scores);
    free(news->scores.at);
    if (!task->fault.code)
        task->request->on_growth(task->request, &news->growth, news->calls_before);
    message_done(&news->growth);
    if (news->standing == STANDING_STARVED) {
        task->stage = STARVED;
        if (!task->starved_at || task_work_done(task) > task->starved_after) { /* a new shortage, with new remedies */
            task->starved_at = uv_hrtime();
            task->starved_after = task_work_done(task);
            task->ticket.job.last_resort = task->retried = false;
        }
    } else if (news->standing == STANDING_ASIDE) {
        if (news->fed > 0)
            log_model(task->resident->located.name, "set-aside",
                      "short of memory: a request to %s gives up its %d tokens of context, and will go on later",
                      task->resident->located.name, news->fed);
        task->stage = ASIDE;
        task->starved_at = task->starved_at ?: uv_hrtime();
        hold(task, false);
        task->resident->residency->freed++;
    } else if (news->standing == STANDING_ENDED) {
        task->stage = OVER;
        if (task->ticket.job.fault.code)
            task_fail(task, &task->ticket.job.fault);
    }
}

static void add_remarks(struct outcome *outcome)
{
    if (outcome->remarks.size == 0)
        return;
    AUTO_FREE char *before = outcome->notice;
    outcome->notice = before ? xformat("%s%s", before, outcome->remarks.at) : xstrdup(outcome->remarks.at + 1);
}

void task_end(struct task *task)
{
    struct residency *residency = task->resident->residency;
    residency->freed += task->ticket.job.started_at != 0;
    hold(task, false);
    resident_leave(task->resident);
    uv_async_send(residency->changed);
    add_remarks(&task->request->outcome);
    task->request->done(task->request, task->fault.code ? &task->fault : NULL);
    job_done(&task->ticket.job);
    free(task);
}
