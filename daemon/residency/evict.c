#include "residency/evict.h"

static struct expert_status experts_of(const struct resident *resident)
{
    return resident->runner.engine ? engine_experts(resident->runner.engine) : (struct expert_status){ 0 };
}

static uint64_t spare_of(const struct resident *resident)
{
    struct expert_status experts = experts_of(resident);
    return experts.room - experts.bytes.least;
}

static bool is_elastic(const struct resident *resident)
{
    struct expert_status experts = experts_of(resident);
    return experts.room < experts.bytes.most;
}

static void begin_resize(struct resident *resident, struct resize resize)
{
    resident->chore = CHORE_RESIZE;
    executor_resize(resident->residency->executor, &resident->runner, resize);
}

void room_forget_sequences(struct resident *resident)
{
    begin_resize(resident, (struct resize){ UINT64_MAX, UINT64_MAX });
}

static bool is_moving_memory(const struct residency *residency)
{
    const struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        if (resident->chore == CHORE_RESIZE || resident->chore == CHORE_LOAD || resident->chore == CHORE_EVICT)
            break;
    return resident != NULL;
}

/* What kind of thing wants memory. Only a load waits for other models' requests to end, since nothing can be waiting
 * for its own. */
enum want { WANT_LOAD, WANT_EXPERTS, WANT_PAGES };

/* To the policy a model is three holders, so that its extras go before its weights, and those before its sequences,
 * which are dearer to get back. */
struct holdings {
    struct holder weights, context, extras;
};

static struct holdings holdings_of(const struct resident *other, enum want want, bool replaced)
{
    bool busy = other->holders > 0, stays = (busy && want != WANT_LOAD) || other->chore == CHORE_LOAD;
    bool unwanted = other->retired || replaced, going = unwanted && !stays && other->users == other->holders;
    struct holder weights = { other->weights.used, .busy = busy, .elastic = is_elastic(other) };
    weights.spare = MIN(spare_of(other), weights.used);
    weights.pinned = stays || (other->pinned && !unwanted);
    weights.leaving = going || (other->draining && !weights.pinned);

    const struct extras *own = &other->runner.extras;
    struct holder extras = { own->account.used, .pinned = true, .elastic = true, .leaving = going };
    bool idle = other->chore == CHORE_NONE && !own->in_use[SENSE_SIGHT] && !own->in_use[SENSE_HEARING];
    extras.spare = idle ? extras.used : 0;
    extras.leaving |= weights.leaving;
    if (!idle && !weights.pinned) { /* they go with the weights, if those must */
        weights.used += extras.used;
        extras.used = 0;
    }

    /* A busy model's sequences may all be in use. A load can have them when it has drained, and pages can try. */
    struct holder context = { other->tokenizer_bytes + resident_state_bytes(other), .busy = busy, .leaving = going };
    context.elastic = other->runner.cache.count > 0 && other->chore == CHORE_NONE && (!busy || want == WANT_PAGES);
    context.spare = context.elastic ? context.used - other->tokenizer_bytes : 0;
    context.pinned = busy ? want != WANT_LOAD : other->users > 0 || other->pinned;
    return (struct holdings){ weights, context, extras };
}

static void carry_out(struct resident *other, struct holdings verdict)
{
    if (other->shelf && verdict.context.evict && verdict.context.elastic &&
        !verdict.context.busy) { /* RAM is not short */
        verdict.context.evict = false;
        verdict.context.shed = UINT64_MAX;
    }
    other->draining |= verdict.weights.evict || verdict.context.evict;
    other->retired |= verdict.context.evict && !verdict.context.busy;
    uint64_t room = experts_of(other).room;
    if (verdict.extras.shed)
        verdict.context.shed = MIN(verdict.context.shed, UINT64_MAX - verdict.extras.used) + verdict.extras.shed;
    if (verdict.weights.shed || verdict.context.shed)
        begin_resize(other, (struct resize){ verdict.weights.shed ? room - MIN(verdict.weights.shed, room) : UINT64_MAX,
                                             verdict.context.shed });
}

void room_supplant_rivals(struct resident *newcomer)
{
    struct resident *other;
    TAILQ_FOREACH (other, &newcomer->residency->residents, link) {
        if (residents_are_rivals(newcomer, other) && (other->runner.engine || !newcomer->runner.engine)) {
            newcomer->pinned |= other->pinned;
            newcomer->keep_alive = other->keep_alive;
            other->retired = true;
        }
    }
}

/* After the extras, the line-up has two places for each model, and then one more for each: a small context is the last
 * to go. */
static struct holder *place_of_context(struct holder *holders, int count, int index, uint64_t used, uint64_t budget)
{
    return &holders[used < policy_headroom(budget) ? 2 * count + index : 2 * index + 1];
}

/* Plans for `asker` to get more memory, and has the others start giving it up. An asker of NULL is the system. */
static struct plan claim_for(struct residency *residency, struct resident *asker, enum want want, struct appetite more)
{
    struct resident *other;
    int count = 0, index = 0;
    TAILQ_FOREACH (other, &residency->residents, link)
        count++;
    AUTO_FREE struct holder *extras = xcalloc(4 * (size_t)count, sizeof *extras);
    struct holder *holders = extras + count;
    AUTO_FREE struct holder **contexts = xcalloc(count, sizeof *contexts);

    /* Other threads are changing the counts, so the total is that of the ones read here. */
    uint64_t budget = residency->ledger->budget, used = asker ? asker->weights.used + asker->context.used : 0;
    TAILQ_FOREACH_REVERSE (other, &residency->residents, residents, link) {
        bool replaced = want == WANT_LOAD && residents_are_rivals(asker, other);
        struct holdings holdings = other == asker ? (struct holdings){ 0 } : holdings_of(other, want, replaced);
        used += holdings.weights.used + holdings.context.used + holdings.extras.used;
        extras[index] = holdings.extras;
        holders[2 * (size_t)index] = holdings.weights;
        contexts[index] = place_of_context(holders, count, index, holdings.context.used, budget);
        *contexts[index++] = holdings.context;
    }
    uint64_t unused = want == WANT_PAGES ? 0 : budget - MIN(used, budget);
    struct plan plan = policy_plan(budget, unused, more, extras, 4 * count);
    if (plan.step == PLAN_REFUSE)
        return plan;
    if (want == WANT_LOAD && plan.step == PLAN_WAIT)
        room_supplant_rivals(asker);
    index = 0;
    TAILQ_FOREACH_REVERSE (other, &residency->residents, residents, link) {
        carry_out(other, (struct holdings){ holders[2 * (size_t)index], *contexts[index], extras[index] });
        index++;
    }
    return plan;
}

static struct plan claim(struct resident *asker, enum want want, struct appetite more)
{
    return claim_for(asker->residency, asker, want, more);
}

bool room_release(struct residency *residency, uint64_t bytes)
{
    struct plan plan = claim_for(residency, NULL, WANT_PAGES, (struct appetite){ bytes, bytes });
    if (plan.step == PLAN_REFUSE && plan.possible > 0)
        plan = claim_for(residency, NULL, WANT_PAGES, (struct appetite){ plan.possible, plan.possible });
    return plan.step == PLAN_WAIT;
}

bool room_shed_experts(struct residency *residency, uint64_t bytes)
{
    struct resident *resident;
    TAILQ_FOREACH_REVERSE (resident, &residency->residents, residents, link) {
        uint64_t spare = spare_of(resident);
        if (spare > 0 && resident->chore == CHORE_NONE) {
            begin_resize(resident, (struct resize){ .expert_room = experts_of(resident).room - MIN(bytes, spare) });
            return true;
        }
    }
    return false;
}

bool room_for_pages(struct resident *asker)
{
    struct residency *residency = asker->residency;
    uint64_t bite = MAX(policy_headroom(residency->ledger->budget), 1);
    struct appetite more = { 1, 1 }; /* a good bite of experts, but no more whole models than need be */
    struct resident *other;
    TAILQ_FOREACH (other, &residency->residents, link) {
        if (other->chore == CHORE_RESIZE || other->chore == CHORE_EVICT || other->chore == CHORE_FREE)
            return true;
        if (other != asker && more.most == 1 && spare_of(other) >= bite)
            more.most = bite;
    }
    if (claim(asker, WANT_PAGES, more).step == PLAN_REFUSE)
        return false;
    uv_async_send(residency->changed);
    return true;
}

uint64_t room_oldest_use(const struct resident *asker)
{
    uint64_t oldest = UINT64_MAX;
    const struct resident *other;
    TAILQ_FOREACH (other, &asker->residency->residents, link)
        if (other->users == 0 && !other->pinned)
            oldest = MIN(oldest, other->idle_since);
    return oldest;
}

uint64_t room_pinned_beside(const struct resident *resident)
{
    uint64_t pinned = 0;
    const struct resident *other;
    TAILQ_FOREACH (other, &resident->residency->residents, link)
        if (other != resident && other->pinned && other->runner.engine && !other->retired &&
            !residents_are_rivals(resident, other))
            pinned += other->tokenizer_bytes + (is_elastic(other) ? other->appetite.least : other->appetite.most);
    return pinned;
}

int room_check_prompt(const struct resident *resident, size_t tokens, struct err *err)
{
    const struct ledger *ledger = resident->residency->ledger;
    uint64_t pages = sequence_least_bytes(resident_portion(resident), ledger->backend, tokens);
    uint64_t own = resident->tokenizer_bytes + resident->appetite.least, pinned = room_pinned_beside(resident);

    /* A model that cannot run at all is refused by its load, and one that needs unpacking is smaller than it seems. */
    if (own + pinned + pages <= ledger->budget || own + pinned > ledger->budget ||
        checkpoint_needs_unpacking(resident->profile->checkpoint))
        return 0;
    return err_set(err, ERR_OUT_OF_MEMORY,
                   "no room for the context: a prompt of %zu token%s needs %s, and the model%s %s of the budget of %s; "
                   "%s%s",
                   tokens, tokens == 1 ? "" : "s", size_text(pages).text,
                   pinned ? " and those that are pinned leave" : " leaves",
                   size_text(ledger->budget - own - pinned).text, size_text(ledger->budget).text,
                   tokens > PAGE_POSITIONS ? "shorten it, or " : "", ledger_remedy(ledger));
}

/* Beside a busy model a load needs room for a first sequence too, or the two could leave each other none. */
static uint64_t context_to_spare(const struct resident *newcomer)
{
    const struct residency *residency = newcomer->residency;
    const struct resident *other;
    TAILQ_FOREACH (other, &residency->residents, link)
        if (other->holders > 0)
            return sequence_footprint(resident_portion(newcomer), residency->ledger->backend).per_sequence +
                   STATE_SLAB_BYTES;
    return 0;
}

bool room_is_free_for(const struct resident *newcomer)
{
    const struct ledger *ledger = newcomer->residency->ledger;
    return newcomer->appetite.most + context_to_spare(newcomer) <= ledger_unused(ledger);
}

struct plan room_for_load(struct resident *newcomer)
{
    struct appetite needed = newcomer->appetite;
    uint64_t context = context_to_spare(newcomer);
    struct plan plan = claim(newcomer, WANT_LOAD, (struct appetite){ needed.least + context, needed.most + context });
    if (plan.step == PLAN_REFUSE && context)
        plan = claim(newcomer, WANT_LOAD, needed);
    else
        plan.grant -= context;
    uint64_t alone = plan.fixed + newcomer->tokenizer_bytes + needed.least,
             budget = newcomer->residency->ledger->budget;
    if (plan.step == PLAN_REFUSE && alone <= budget && newcomer->runner.cache.count > 0) { /* its own are in the way */
        begin_resize(newcomer, (struct resize){ UINT64_MAX, alone + resident_state_bytes(newcomer) - budget });
        plan.step = PLAN_WAIT;
    }
    return plan;
}

/* Finds it more room for experts, if there is enough to be worth having. Its requests do not wait for that. */
static void feed(struct resident *resident)
{
    struct expert_status experts = experts_of(resident);
    uint64_t missing = experts.bytes.most - experts.room;
    struct plan plan = claim(resident, WANT_EXPERTS, (struct appetite){ 0, missing });
    resident->hungry = plan.step == PLAN_WAIT;
    if (plan.step == PLAN_GO && plan.grant >= MIN(missing, policy_headroom(resident->residency->ledger->budget)))
        begin_resize(resident, (struct resize){ experts.room + plan.grant });
}

bool room_finds_hunger(struct residency *residency)
{
    bool any = false;
    struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        any |= resident->hungry &= resident->holders > 0 && !resident->retired;
    return any;
}

void room_feed_hungry(struct residency *residency)
{
    struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        if (resident->hungry && !is_moving_memory(residency))
            feed(resident);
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
