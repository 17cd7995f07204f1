#include "residency/policy.h"

/* A model that cannot fit whole gains little from the last of the memory, so it leaves this part of the budget to the
 * others. */
enum { LEFT_TO_OTHERS = 4 };

static uint64_t excess(uint64_t bytes, uint64_t over)
{
    return bytes - MIN(bytes, over);
}

/* Each of the next three functions returns how much memory will be free, given that `coming` will be already. */

static uint64_t take_from_idle(struct candidate *candidate, uint64_t coming, uint64_t wanted)
{
    uint64_t lack = excess(wanted, coming);
    if (candidate->busy || candidate->leaving || (candidate->pinned && !candidate->partial))
        return coming;
    candidate->evict = lack > candidate->spare && !candidate->pinned && candidate->used > 0;
    candidate->reclaim = candidate->evict ? 0 : MIN(lack, candidate->spare);
    return coming + (candidate->evict ? candidate->used : candidate->reclaim);
}

/* Beyond what the asker needs to run at all, two busy models end up with equal shares. */
static uint64_t take_from_partial(struct candidate *candidate, uint64_t coming, struct mem_range wanted, uint64_t own)
{
    if (!candidate->busy || candidate->leaving || !candidate->partial)
        return coming;
    uint64_t even = MIN(excess(wanted.max, coming), excess(candidate->used, own + coming) / 2);
    candidate->reclaim = MIN(MAX(excess(wanted.min, coming), even), candidate->spare);
    return coming + candidate->reclaim;
}

static uint64_t take_from_busy(struct candidate *candidate, uint64_t coming, uint64_t min)
{
    if (!candidate->busy || candidate->leaving || candidate->pinned || coming >= min)
        return coming;
    coming += candidate->used - candidate->reclaim;
    candidate->evict = true;
    candidate->reclaim = 0;
    return coming;
}

struct evict_plan policy_plan(uint64_t limit, uint64_t unused, struct mem_range more, struct candidate *holders,
                              int count)
{
    struct evict_plan plan = { PLAN_REFUSE };
    uint64_t own = excess(limit, unused), coming = unused, movable = 0;
    for (struct candidate *candidate = holders; candidate < holders + count; candidate++) {
        uint64_t fixed = candidate->pinned && !candidate->leaving
                             ? candidate->used - (candidate->partial ? candidate->spare : 0)
                             : 0;
        own = excess(own, candidate->used);
        plan.fixed += fixed;
        *(candidate->leaving ? &coming : &movable) += candidate->used - fixed;
    }
    uint64_t possible = plan.possible = coming + movable;
    if (possible < more.min)
        return plan;

    struct mem_range wanted = more;
    if (possible < more.max)
        wanted.max = MAX(more.min, possible - MIN(movable, limit / LEFT_TO_OTHERS));
    for (int i = 0; i < count; i++)
        coming = take_from_idle(&holders[i], coming, wanted.max);
    for (int i = 0; i < count; i++)
        coming = take_from_partial(&holders[i], coming, wanted, own);
    for (int i = 0; i < count; i++)
        coming = take_from_busy(&holders[i], coming, more.min);

    plan.step = unused < MIN(coming, wanted.max) ? PLAN_WAIT : PLAN_GO;
    plan.granted = unused >= more.max ? more.max : MAX(more.min, excess(unused, budget_headroom(limit)));
    return plan;
}
