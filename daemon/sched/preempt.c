/* A task that finds no memory for its context
 * 1. has idle models give some up, and then its own model. That has a time limit, since others may take what is freed;
 * 2. is stuck until another ends, and meanwhile no younger one begins. A less urgent one is set aside for it, once;
 * 3. gives up its sequence if all are stuck and it is the youngest, to be recomputed when another has finished;
 * 4. fails only if it is stuck and alone, and more of its model cannot move from a GPU to the CPU. */
#include "sched/preempt.h"

#include "residency/evict.h"
#include "residency/placement.h"

/* Until it has been short for this long, a more urgent request may still pass it. */
static bool is_patient(const struct task *task)
{
    static const uint64_t PATIENCE_NS = 30000000000;
    return uv_hrtime() - task->out_of_memory_at < PATIENCE_NS;
}

static bool is_stuck(const struct task *task)
{
    return task->stage == TASK_OUT_OF_MEMORY && task->slot.job.last_resort;
}

/* It still counts while it tries again. */
static bool holds_others_back(const struct task *task)
{
    bool trying =
        task->stage == TASK_RUNNING && task->slot.job.last_resort && task_work_done(task) <= task->out_of_memory_after;
    return trying || is_stuck(task) || task->stage == TASK_PREEMPTED;
}

void preempt_hold_back(const struct tasks *tasks)
{
    int bar = INT_MAX;
    struct task *task;
    TAILQ_FOREACH (task, tasks, link) {
        task->held_back = (int)task->request->priority >= bar;
        if (holds_others_back(task))
            bar = MIN(bar, is_patient(task) ? (int)task->request->priority : 0);
    }
}

/* 1. False if nothing is being done for it, and nothing can be. */
static bool seek_memory(struct task *task)
{
    bool freed = task->freed != task->resident->residency->freed;
    freed &= !task->retried || is_stuck(task); /* or a stream of short requests could keep it trying for ever */
    task->retried = freed;
    task->freed = task->resident->residency->freed;
    if (!freed && (placement_free_ram(task->resident) || evict_for_pages(task->resident)))
        return true;
    if (!freed && is_stuck(task))
        return false;
    task->slot.job.last_resort |= !freed || !is_patient(task);
    task_submit_job(task);
    return true;
}

static void set_aside(struct task *task)
{
    task->slot.job.yielding = true;
    task_submit_job(task);
}

/* 2. The least urgent, and of those the youngest. */
static void preempt_for(const struct task *stuck, const struct tasks *tasks)
{
    struct task *task, *victim = NULL;
    TAILQ_FOREACH (task, tasks, link) {
        if (task->stage != TASK_RUNNING && task->stage != TASK_OUT_OF_MEMORY)
            continue;
        if (task->slot.job.yielding)
            return;
        if (!task->preempted_for_priority && task->request->priority > stuck->request->priority &&
            (!victim || task->request->priority >= victim->request->priority))
            victim = task;
    }
    if (!victim)
        return;
    victim->preempted_for_priority = true;
    victim->slot.job.yielding = true;
    if (victim->stage == TASK_OUT_OF_MEMORY)
        task_submit_job(victim);
}

static void resume(struct task *task)
{
    struct job *job = &task->slot.job;
    job->yielding = false;
    job->last_resort = false;
    task->stage = TASK_AWAITING_WEIGHTS;
    uv_async_send(task->resident->residency->changed);
}

/* 3. Those that have read nothing lose nothing, so they all go at once. */
static void break_deadlock(struct task *eldest, struct task *youngest)
{
    if (youngest == eldest && placement_is_outgrown(eldest->resident, task_tokens_wanted(eldest))) { /* 4. */
        set_aside(eldest);
        return;
    }
    if (youngest == eldest) {
        err_prefix(&eldest->slot.job.fault, "after %d tokens", eldest->computed);
        task_fail(eldest, &eldest->slot.job.fault);
        task_submit_job(eldest);
        return;
    }
    for (struct task *task = TAILQ_NEXT(eldest, link); task; task = TAILQ_NEXT(task, link))
        if (task->stage == TASK_OUT_OF_MEMORY && (task == youngest || task->computed == 0))
            set_aside(task);
}

void preempt_resolve(const struct tasks *tasks, bool one_has_finished)
{
    struct task *task, *eldest = NULL, *youngest = NULL, *aside = NULL;
    TAILQ_FOREACH (task, tasks, link)
        if (is_stuck(task) && task->freed == task->resident->residency->freed)
            preempt_for(task, tasks);
    bool working = false, coming = false;
    TAILQ_FOREACH (task, tasks, link) {
        if (task->stage == TASK_OUT_OF_MEMORY && !seek_memory(task)) {
            eldest = eldest ?: task;
            youngest = task;
        } else {
            working |= task->holding || task->resident->chore == CHORE_LOAD;
        }
        coming |= !aside && task->stage == TASK_AWAITING_WEIGHTS && !task->held_back;
        if (!aside && task->stage == TASK_PREEMPTED)
            aside = task;
    }
    if (eldest && !working)
        break_deadlock(eldest, youngest);
    if (aside && !eldest && (one_has_finished || !(working || coming)))
        resume(aside);
}
