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
    bool may_pass = resident->residency->load_blocked && task->request->priority == PRIORITY_INTERACTIVE;
    return resident->runner.engine && !resident->residency->suspended &&
           (task->holding || (!resident->demand.wants_new_split && (resident->state != RESIDENT_DRAINING || may_pass)));
}

/* A task holds weights that are already loaded while it is prepared, unless it has media, which may take minutes. */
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
    struct media_parts media = conversation_find_media(request->chat.messages);
    task->has_media = media.count > 0;
    free(media.each);
    hold_early(task);
    return task;
}

void task_fail(struct task *task, const struct err *err)
{
    if (!task->fault.code)
        task->fault = *err;
    task->slot.job.cancelled = true;
}

static void prepare(uv_work_t *work)
{
    struct task *task = CONTAINER_OF(work, struct task, work);
    struct resident *resident = task->resident;
    task->stale = !task->reopened && fileset_has_changed(resident->resolved.files);
    struct err err;
    struct mm_context mm_context = { task->info, &resident->runner.encoder_cache, resident->residency->url_policy,
                                     .cancelled = &task->slot.job.cancelled };
    if (!task->stale && prepare_request(mm_context, task->request, &err) < 0)
        task->refusal = err;
}

/* Moves to a fresh copy of a model whose files have changed. Requests under way finish on the old one. */
static void reopen(struct task *task)
{
    struct resident *old = task->resident;
    struct resolved_model resolved = resolved_copy(&old->resolved);
    resident_transition(old, ON_RETIRE);
    struct resident *fresh = residency_join(old->residency, &resolved, (int)old->quantize, &task->fault);
    if (!fresh)
        return;
    fresh->pinned = old->pinned;
    fresh->keep_alive = old->keep_alive;
    hold(task, false);
    resident_leave(old);
    task->resident = fresh;
    task->reopened = true;
    task->state = TASK_AWAITING_INFO;
}

static int check_prompt(const struct resident *resident, size_t tokens, struct err *err)
{
    return residency_uses_vram(resident->residency) ? placement_check_prompt(resident, tokens, err)
                                                    : evict_check_prompt(resident, tokens, err);
}

static int *count_of_preparing(const struct task *task)
{
    struct residency *residency = task->resident->residency;
    return task->has_media ? &residency->fetching_media : &residency->preparing[task->request->priority];
}

static void prepared(uv_work_t *work, UNUSED int status)
{
    struct task *task = CONTAINER_OF(work, struct task, work);
    const struct request *request = task->request;
    struct err err;
    --*count_of_preparing(task);
    task->state = request->kind < REQUEST_LOAD ? TASK_ENDED : TASK_AWAITING_WEIGHTS;
    if (task->refusal.code)
        task_fail(task, &task->refusal);
    else if (task->stale && !task->fault.code)
        reopen(task);
    else if (request->kind > REQUEST_LOAD && check_prompt(task->resident, request->result.prompt.count, &err) < 0)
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

/* libuv has four workers, which also load and free models. So normal and background requests leave one free, and a
 * request that may wait for a download gets a thread of its own. */
static void await_info(struct task *task)
{
    enum { MAX_FETCHING = 4 };
    static const int max[] = { [PRIORITY_INTERACTIVE] = 2, [PRIORITY_NORMAL] = 2, [PRIORITY_BACKGROUND] = 1 };
    struct resident *resident = task->resident;
    int *preparing = count_of_preparing(task);
    resident->demand.wants_tokenizer |= task->request->kind < REQUEST_LOAD;
    if (resident->state == RESIDENT_OPENING && resident->verifying.total)
        report(task, "verify", resident->verifying.done, resident->verifying.total);
    if (!resident->info || *preparing == (task->has_media ? MAX_FETCHING : max[task->request->priority]))
        return;
    ++*preparing;
    task->state = TASK_PREPARING;
    task->info = resident->info;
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
    size_t drawn = request->result.reply.count, max = request->kind == REQUEST_GENERATE ? request->max_tokens : 0;
    return MAX(request->result.prompt.count + MIN(drawn + SOON, max), 1);
}

static void submit_job(struct task *task)
{
    struct residency *residency = task->resident->residency;
    struct job *job = &task->slot.job;
    task->state = TASK_RUNNING;
    task->freed = residency->freed;
    job_transition(job, ON_JOB_RETRY);
    job->fault.code = ERR_NONE;
    job->expendable_before = evict_oldest_use(task->resident);
    executor_submit(residency->executor, &task->slot);
}

void task_retry(struct task *task, bool last_resort)
{
    task->slot.job.last_resort |= last_resort;
    submit_job(task);
}

void task_preempt(struct task *task)
{
    job_transition(&task->slot.job, ON_JOB_PREEMPT);
    if (task->state == TASK_OUT_OF_MEMORY)
        submit_job(task);
}

void task_resume(struct task *task)
{
    job_transition(&task->slot.job, ON_JOB_RESUME);
    task->slot.job.last_resort = false;
    task->state = TASK_AWAITING_WEIGHTS;
    uv_async_send(task->resident->residency->changed);
}

/* Time spent waiting for other models' memory counts as queue_ms, and not as load_ms. */
static void note_blocked(struct task *task, bool blocked)
{
    uint64_t now = uv_hrtime();
    if (task->blocked_at)
        task->request->result.queue_ms += (double)(now - task->blocked_at) / 1e6;
    task->blocked_at = blocked ? now : 0;
}

static void run(struct task *task)
{
    struct request *request = task->request;
    struct resident *resident = task->resident;
    struct job *job = &task->slot.job;
    evict_note_missing_experts(resident);
    placement_note_context(resident, task_tokens_wanted(task));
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
        request->result.quantize = resident_quantized(resident);
        request->result.load_ms = (double)(job->submitted_at - task->submitted_at) / 1e6 - request->result.queue_ms;
    }
    free(request->result.notice);
    request->result.notice = placement_notice(resident);
    if (request->kind == REQUEST_LOAD)
        task->state = TASK_ENDED;
    else
        submit_job(task);
}

static void await_weights(struct task *task)
{
    struct resident *resident = task->resident;
    hold(task, false);
    note_blocked(task, resident->blocked || resident->state == RESIDENT_DRAINING || task->held_back);
    if (resident->residency->suspended)
        return;
    resident->demand.wants_weights |=
        !task->held_back || resident->state == RESIDENT_LOADING || resident->state == RESIDENT_UNPACKING;
    resident->demand.tokens_wanted = MAX(resident->demand.tokens_wanted, task_tokens_wanted(task));
    resident->demand.interactive_waiting |= !task->held_back && task->request->priority == PRIORITY_INTERACTIVE;
    bool just_unpacked = resident->state == RESIDENT_UNLOADED && !task->blocked_at;
    if ((resident->state == RESIDENT_UNPACKING || just_unpacked) && resident->unpacking.total)
        report(task, "unpack", resident->unpacking.done, resident->unpacking.total);
    else if (resident->state == RESIDENT_LOADING && resident->progress.total)
        report(task, "load", resident->progress.done, resident->progress.total);
    else if (task->blocked_at)
        report(task, "memory", 0, 0);
}

static bool is_alone(const struct task *task)
{
    int holders = 0;
    const struct resident *resident;
    TAILQ_FOREACH (resident, &task->resident->residency->residents, link)
        holders += resident->holders;
    return holders == task->holding;
}

/* A model moves back to the GPU only when that makes the request wait for no other. */
static bool wants_new_split(const struct task *task)
{
    size_t tokens = task_tokens_wanted(task);
    return placement_is_outgrown(task->resident, tokens) ||
           (!task->slot.job.request && placement_can_improve(task->resident, tokens) && is_alone(task));
}

void task_advance(struct task *task)
{
    if (atomic_exchange(&task->thread_ended, false)) {
        uv_thread_join(&task->thread);
        prepared(&task->work, 0);
    }
    struct resident *resident = task->resident;
    if (task->state <= TASK_PREPARING)
        hold_early(task);
    if (task->state == TASK_OUT_OF_MEMORY && task->fault.code)
        submit_job(task);
    if (task->state == TASK_PREPARING || task->state == TASK_RUNNING || task->state == TASK_OUT_OF_MEMORY)
        return;
    if (resident->fault.code && task->state != TASK_ENDED)
        task_fail(task, &resident->fault);

    if (!task->fault.code && task->state == TASK_AWAITING_WEIGHTS && !task->held_back && wants_new_split(task)) {
        resident->demand.wants_new_split = true;
        hold(task, false);
    }
    if (task->fault.code) {
        task->state = TASK_ENDED;
    } else if (task->state == TASK_AWAITING_INFO) {
        await_info(task);
    } else if (task->state == TASK_AWAITING_WEIGHTS && may_have_weights(task) && !task->held_back) {
        run(task);
    } else if (task->state == TASK_AWAITING_WEIGHTS) {
        await_weights(task);
    }
}

static void report_scores(struct task *task, const struct scores *scores)
{
    struct request *request = task->request;
    for (size_t at = 0; at < scores->count && !task->fault.code; at += 1 + request->result.top_count)
        request->on_scores(request, task->resident->info->tokenizer, scores->at + at, 1 + request->result.top_count);
}

void task_take_output(struct job_output *output)
{
    struct task *task = CONTAINER_OF(output->slot, struct task, slot);
    size_t prompt = task->request->result.prompt.count;
    if (task->has_media && task->computed == 0 &&
        output->computed > 0) /* its encoder may have taken the room of some experts */
        evict_note_missing_experts(task->resident);
    task->computed = output->computed;
    task->encoded = MAX(task->encoded, output->encoded.done);
    if (output->encoded.total)
        report(task, "encode", output->encoded.done, output->encoded.total);
    else
        report(task, "prefill", MIN((size_t)output->computed, prompt), prompt);
    report_scores(task, &output->scores);
    free(output->scores.at);
    if (!task->fault.code)
        task->request->on_delta(task->request, &output->delta, output->calls_before);
    message_done(&output->delta);
    if (output->state == JOB_OUT_OF_MEMORY) {
        task->state = TASK_OUT_OF_MEMORY;
        if (!task->out_of_memory_at ||
            task_work_done(task) > task->out_of_memory_after) { /* a new shortage, so every remedy is tried again */
            task->out_of_memory_at = uv_hrtime();
            task->out_of_memory_after = task_work_done(task);
            task->slot.job.last_resort = task->retried = false;
        }
    } else if (output->state == JOB_PREEMPTED) {
        if (output->computed > 0)
            log_model(task->resident->resolved.name, "set-aside",
                      "short of memory: a request to %s gives up its %d tokens of context, and will go on later",
                      task->resident->resolved.name, output->computed);
        task->state = TASK_PREEMPTED;
        task->out_of_memory_at = task->out_of_memory_at ?: uv_hrtime();
        hold(task, false);
        task->resident->residency->freed++;
    } else if (output->state == JOB_ENDED) {
        task->state = TASK_ENDED;
        if (task->slot.job.fault.code)
            task_fail(task, &task->slot.job.fault);
    }
}

static void add_warnings(struct request_result *result)
{
    if (result->warnings.size == 0)
        return;
    AUTO_FREE char *before = result->notice;
    result->notice = before ? xformat("%s%s", before, result->warnings.at) : xstrdup(result->warnings.at + 1);
}

void task_end(struct task *task)
{
    struct residency *residency = task->resident->residency;
    residency->freed += task->slot.job.started_at != 0;
    hold(task, false);
    resident_leave(task->resident);
    uv_async_send(residency->changed);
    add_warnings(&task->request->result);
    task->request->done(task->request, task->fault.code ? &task->fault : NULL);
    job_done(&task->slot.job);
    free(task);
}
