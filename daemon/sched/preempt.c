/* When a task finds no memory for its context:
 * 1. Idle models give some up, and then its own model. The first has a time limit, since others may take what is freed.
 * 2. It is stuck until another task ends, and meanwhile no younger one begins. A less urgent task is preempted for it,
 * but each only once.
 * 3. If all tasks are stuck, the youngest is preempted, and is recomputed when another has finished.
 * 4. It fails only if it is stuck and alone, and no more of its model can move from a GPU to the CPU. The GPU is
 * measured first, since another program may just have filled it. */
#include "sched/preempt.h"

#include "residency/evict.h"
#include "residency/placement.h"

/* Until a task has been short of memory for this long, a more urgent one may still pass it. */
static bool may_be_overtaken(const struct task *task)
{
    static const uint64_t OVERTAKE_NS = 30000000000;
    return uv_hrtime() - task->out_of_memory_at < OVERTAKE_NS;
}

static bool is_stuck(const struct task *task)
{
    return task->state == TASK_OUT_OF_MEMORY && task->slot.job.last_resort;
}

/* A stuck task goes on holding others back while it tries again. */
static bool holds_others_back(const struct task *task)
{
    bool trying =
        task->state == TASK_RUNNING && task->slot.job.last_resort && task_work_done(task) <= task->out_of_memory_after;
    return trying || is_stuck(task) || task->state == TASK_PREEMPTED;
}

void preempt_hold_back(const struct tasks *tasks)
{
    int bar = INT_MAX;
    struct task *task;
    TAILQ_FOREACH (task, tasks, link) {
        task->held_back = (int)task->request->priority >= bar;
        if (holds_others_back(task))
            bar = MIN(bar, may_be_overtaken(task) ? (int)task->request->priority : 0);
    }
}

/* Step 1. False if nothing is being done for the task, and nothing can be. */
static bool seek_memory(struct task *task)
{
    bool freed = task->freed != task->resident->residency->freed;
    /* It retries only once for what others have freed, or a stream of short requests could keep it at that for ever. */
    freed &= !task->retried || is_stuck(task);
    task->retried = freed;
    task->freed = task->resident->residency->freed;
    if (!freed && (placement_free_ram(task->resident) || evict_for_pages(task->resident)))
        return true;
    if (!freed && is_stuck(task))
        return false;
    task_retry(task, !freed || !may_be_overtaken(task));
    return true;
}

/* Step 2. The victim is the least urgent task, and of those the youngest. */
static void preempt_for(const struct task *stuck, const struct tasks *tasks)
{
    struct task *task, *victim = NULL;
    TAILQ_FOREACH (task, tasks, link) {
        if (task->state != TASK_RUNNING && task->state != TASK_OUT_OF_MEMORY)
            continue;
        if (task->slot.job.state >= JOB_PREEMPTED) /* its memory is about to be freed */
            return;
        if (!task->preempted_for_priority && task->request->priority > stuck->request->priority &&
            (!victim || task->request->priority >= victim->request->priority))
            victim = task;
    }
    if (!victim)
        return;
    victim->preempted_for_priority = true;
    task_preempt(victim);
}

/* Step 3. Tasks that have computed nothing lose nothing, so they are all preempted at once. */
static void break_deadlock(struct task *eldest, struct task *youngest)
{
    if (youngest == eldest && !gpu_budget_is_from(&eldest->resident->residency->gpu, eldest->out_of_memory_at))
        return; /* Step 4. */
    if (youngest == eldest && placement_is_outgrown(eldest->resident, task_tokens_wanted(eldest))) {
        task_preempt(eldest);
        return;
    }
    if (youngest == eldest) {
        err_prefix(&eldest->slot.job.fault, "after %d tokens", eldest->computed);
        task_fail(eldest, &eldest->slot.job.fault);
        task_retry(eldest, false);
        return;
    }
    for (struct task *task = TAILQ_NEXT(eldest, link); task; task = TAILQ_NEXT(task, link))
        if (task->state == TASK_OUT_OF_MEMORY && (task == youngest || task->computed == 0))
            task_preempt(task);
}

void preempt_resolve(const struct tasks *tasks, bool one_has_finished)
{
    struct task *task, *eldest = NULL, *youngest = NULL, *preempted = NULL;
    TAILQ_FOREACH (task, tasks, link)
        if (is_stuck(task) && task->freed == task->resident->residency->freed)
            preempt_for(task, tasks);
    bool working = false, coming = false;
    TAILQ_FOREACH (task, tasks, link) {
        if (task->state == TASK_OUT_OF_MEMORY && !seek_memory(task)) {
            eldest = eldest ?: task;
            youngest = task;
        } else {
            working |= task->holding || task->resident->state == RESIDENT_LOADING;
        }
        coming |= !preempted && task->state == TASK_AWAITING_WEIGHTS && !task->held_back;
        if (!preempted && task->state == TASK_PREEMPTED)
            preempted = task;
    }
    if (eldest && !working)
        break_deadlock(eldest, youngest);
    if (preempted && !eldest && (one_has_finished || !(working || coming)))
        task_resume(preempted);
}
