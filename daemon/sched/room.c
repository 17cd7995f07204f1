#include "sched/room.h"

static struct expert_status experts_of(const struct resident *resident)
{
    return resident->runner.engine ? engine_experts(resident->runner.engine) : (struct expert_status){ 0 };
}

static void begin_resize(struct resident *resident, uint64_t room)
{
    resident->chore = CHORE_RESIZE;
    executor_resize(resident->residency->executor, &resident->runner, room);
}

static bool is_moving_memory(const struct residency *residency)
{
    const struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        if (resident->chore == CHORE_RESIZE || resident->chore == CHORE_LOAD)
            break;
    return resident != NULL;
}

/* What kind of thing wants memory. */
enum want { WANT_LOAD, WANT_EXPERTS, WANT_PAGES };

static struct holder holder_of(const struct resident *asker, enum want want, const struct resident *other)
{
    struct expert_status experts = experts_of(other);
    struct holder holder = { other->account.used, .busy = other->users > 0,
                             .elastic = experts.room < experts.bytes.most };
    holder.spare = MIN(experts.room - experts.bytes.least, holder.used);
    /* Only a load waits for other models' requests to end, since nothing can be waiting for its own. */
    bool stays = holder.busy && (want != WANT_LOAD || !other->runner.engine);
    holder.leaving = !stays && (other->retired || (want == WANT_LOAD && residents_are_rivals(asker, other)));
    holder.pinned = stays || other->pinned;
    return holder;
}

/* Plans for `asker` to get more memory, and has the others start giving it up. */
static struct plan claim(struct resident *asker, enum want want, struct appetite more)
{
    struct residency *residency = asker->residency;
    struct resident *other;
    size_t all = 0;
    TAILQ_FOREACH (other, &residency->residents, link)
        all++;
    AUTO_FREE struct holder *holders = xcalloc(all, sizeof *holders);
    struct holder *holder = holders;
    TAILQ_FOREACH_REVERSE (other, &residency->residents, residents, link)
        if (other != asker)
            *holder++ = holder_of(asker, want, other);

    /* Other threads are changing the counts, so the total is that of the ones just read. */
    uint64_t budget = residency->ledger.budget, used = asker->account.used;
    for (const struct holder *each = holders; each < holder; each++)
        used += each->used;
    uint64_t unused = want == WANT_PAGES ? 0 : budget - MIN(used, budget);
    struct plan plan = policy_plan(budget, unused, more, holders, (int)(holder - holders));
    holder = holders;
    TAILQ_FOREACH_REVERSE (other, &residency->residents, residents, link) {
        if (other == asker || plan.step == PLAN_REFUSE)
            continue;
        if (want == WANT_LOAD && residents_are_rivals(asker, other)) {
            asker->pinned |= other->pinned;
            asker->keep_alive = other->keep_alive;
            other->retired = true;
        }
        other->retired |= holder->evict;
        uint64_t room = experts_of(other).room;
        if (holder->shed)
            begin_resize(other, room - MIN(holder->shed, room));
        holder++;
    }
    return plan;
}

bool room_for_pages(struct resident *asker)
{
    struct residency *residency = asker->residency;
    uint64_t bite = MAX(policy_headroom(residency->ledger.budget), 1);
    struct appetite more = { 1, 1 }; /* a good bite of experts, but no more whole models than need be */
    struct resident *other;
    TAILQ_FOREACH (other, &residency->residents, link) {
        if (other->chore == CHORE_RESIZE || other->chore == CHORE_FREE)
            return true;
        if (other != asker && experts_of(other).room - experts_of(other).bytes.least >= bite)
            more.most = bite;
    }
    if (claim(asker, WANT_PAGES, more).step == PLAN_REFUSE)
        return false;
    uv_async_send(residency->changed);
    return true;
}

/* Beside a busy model a load needs room for a first sequence too, or the two could leave each other none. */
static uint64_t context_to_spare(const struct resident *newcomer)
{
    const struct residency *residency = newcomer->residency;
    const struct resident *other;
    TAILQ_FOREACH (other, &residency->residents, link)
        if (other->users > 0 && other->runner.engine)
            return sequence_footprint(newcomer->profile->model, residency->ledger.backend).per_sequence +
                   STATE_SLAB_BYTES;
    return 0;
}

struct plan room_for_load(struct resident *newcomer)
{
    struct appetite needed = engine_bytes(newcomer->profile->model);
    uint64_t context = context_to_spare(newcomer);
    struct plan plan = claim(newcomer, WANT_LOAD, (struct appetite){ needed.least + context, needed.most + context });
    if (plan.step == PLAN_REFUSE && context)
        plan = claim(newcomer, WANT_LOAD, needed);
    else
        plan.grant -= context;
    return plan;
}

/* Finds it more room for experts, if there is enough to be worth having. Its requests do not wait for that. */
static void feed(struct resident *resident)
{
    struct expert_status experts = experts_of(resident);
    uint64_t missing = experts.bytes.most - experts.room;
    struct plan plan = claim(resident, WANT_EXPERTS, (struct appetite){ 0, missing });
    resident->hungry = plan.step == PLAN_WAIT;
    if (plan.step == PLAN_GO && plan.grant >= MIN(missing, policy_headroom(resident->residency->ledger.budget)))
        begin_resize(resident, experts.room + plan.grant);
}

void room_feed_hungry(struct residency *residency)
{
    struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link) {
        resident->hungry &= resident->users > 0 && !resident->retired;
        if (resident->hungry && !is_moving_memory(residency))
            feed(resident);
    }
}

bool room_is_changing(struct residency *residency)
{
    struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link) {
        if (resident->chore == CHORE_RESIZE && !resident->runner.resizing) {
            resident->chore = CHORE_NONE;
            residency->freed++;
            uv_async_send(residency->changed);
        }
    }
    return is_moving_memory(residency);
}
