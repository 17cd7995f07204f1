#include "residency/policy.h"

/* A model that cannot be whole gains little from the last of the memory, so it leaves this part to the others. */
enum { LEFT_TO_OTHERS = 4 };

static uint64_t excess(uint64_t bytes, uint64_t over)
{
    return bytes - MIN(bytes, over);
}

/* These three return what there will be, given that there will be `coming` already. */

static uint64_t take_from_idle(struct holder *holder, uint64_t coming, uint64_t wanted)
{
    uint64_t lack = excess(wanted, coming);
    if (holder->busy || holder->leaving || (holder->pinned && !holder->elastic))
        return coming;
    holder->evict = lack > holder->spare && !holder->pinned && holder->used > 0;
    holder->shed = holder->evict ? 0 : MIN(lack, holder->spare);
    return coming + (holder->evict ? holder->used : holder->shed);
}

/* Beyond what is needed to run at all, two that are busy end up even. */
static uint64_t take_from_elastic(struct holder *holder, uint64_t coming, struct appetite wanted, uint64_t own)
{
    if (!holder->busy || holder->leaving || !holder->elastic)
        return coming;
    uint64_t even = MIN(excess(wanted.most, coming), excess(holder->used, own + coming) / 2);
    holder->shed = MIN(MAX(excess(wanted.least, coming), even), holder->spare);
    return coming + holder->shed;
}

static uint64_t take_from_busy(struct holder *holder, uint64_t coming, uint64_t least)
{
    if (!holder->busy || holder->leaving || holder->pinned || coming >= least)
        return coming;
    coming += holder->used - holder->shed;
    holder->evict = true;
    holder->shed = 0;
    return coming;
}

struct plan policy_plan(uint64_t budget, uint64_t unused, struct appetite more, struct holder *holders, int count)
{
    struct plan plan = { PLAN_REFUSE };
    uint64_t own = excess(budget, unused), coming = unused, movable = 0;
    for (struct holder *holder = holders; holder < holders + count; holder++) {
        uint64_t fixed = holder->pinned && !holder->leaving ? holder->used - (holder->elastic ? holder->spare : 0) : 0;
        own = excess(own, holder->used);
        plan.fixed += fixed;
        *(holder->leaving ? &coming : &movable) += holder->used - fixed;
    }
    uint64_t possible = plan.possible = coming + movable;
    if (possible < more.least)
        return plan;

    struct appetite wanted = more;
    if (possible < more.most)
        wanted.most = MAX(more.least, possible - MIN(movable, budget / LEFT_TO_OTHERS));
    for (int i = 0; i < count; i++)
        coming = take_from_idle(&holders[i], coming, wanted.most);
    for (int i = 0; i < count; i++)
        coming = take_from_elastic(&holders[i], coming, wanted, own);
    for (int i = 0; i < count; i++)
        coming = take_from_busy(&holders[i], coming, more.least);

    plan.step = unused < MIN(coming, wanted.most) ? PLAN_WAIT : PLAN_GO;
    plan.grant = unused >= more.most ? more.most : MAX(more.least, excess(unused, policy_headroom(budget)));
    return plan;
}
