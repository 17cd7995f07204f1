#include "residency/evict.h"

static struct expert_status experts_of(const struct resident *resident)
{
    return resident->runner.engine ? engine_experts(resident->runner.engine) : (struct expert_status){ 0 };
}

static uint64_t spare_of(const struct resident *resident)
{
    struct expert_status experts = experts_of(resident);
    return experts.room - experts.bytes.min;
}

static bool is_partial(const struct resident *resident)
{
    struct expert_status experts = experts_of(resident);
    return experts.room < experts.bytes.max;
}

static void begin_resize(struct resident *resident, struct resize resize)
{
    resident_transition(resident, ON_RESIZE);
    executor_resize(resident->residency->executor, &resident->runner, resize);
}

void evict_prefix_cache(struct resident *resident)
{
    begin_resize(resident, (struct resize){ UINT64_MAX, UINT64_MAX });
}

static bool is_moving_memory(const struct residency *residency)
{
    const struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        if (resident->resizing || resident->state == RESIDENT_LOADING || resident->state == RESIDENT_EVICTING)
            break;
    return resident != NULL;
}

/* What the memory is wanted for. Only a load may wait for other models' requests to end, since none of those can be
 * waiting for the load. */
enum want { WANT_LOAD, WANT_EXPERTS, WANT_PAGES };

/* The policy sees a model as three candidates, so that its aux weights go before its weights, and those before its
 * sequences, which cost most to get back. */
struct candidates {
    struct candidate weights, context, aux;
};

static struct candidates candidates_of(const struct resident *other, enum want want, bool replaced)
{
    bool busy = other->holders > 0, stays = (busy && want != WANT_LOAD) || other->state == RESIDENT_LOADING;
    bool unwanted = resident_is_retired(other) || replaced,
         going = unwanted && !stays && other->users == other->holders;
    struct candidate weights = { other->weights.used, .busy = busy, .partial = is_partial(other) };
    weights.spare = MIN(spare_of(other), weights.used);
    weights.pinned = stays || (other->pinned && !unwanted);
    weights.leaving = going || (other->state == RESIDENT_DRAINING && !weights.pinned);

    const struct aux_weights *own = &other->runner.aux;
    struct candidate aux = { own->account.used, .pinned = true, .partial = true, .leaving = going };
    bool idle = !resident_is_changing(other) && !own->in_use[MODALITY_VISION] && !own->in_use[MODALITY_AUDIO];
    aux.spare = idle ? aux.used : 0;
    aux.leaving |= weights.leaving;
    if (!idle && !weights.pinned) { /* aux weights that are in use go only with the weights */
        weights.used += aux.used;
        aux.used = 0;
    }

    /* A busy model's sequences may all be in use. A load can have them once the model has drained, and a request for
     * pages can try for the cached ones. */
    struct candidate context = { other->tokenizer_bytes + resident_state_bytes(other), .busy = busy, .leaving = going };
    context.partial = other->runner.cache.count > 0 && !resident_is_changing(other) && (!busy || want == WANT_PAGES);
    context.spare = context.partial ? context.used - other->tokenizer_bytes : 0;
    context.pinned = busy ? want != WANT_LOAD : other->users > 0 || other->pinned;
    return (struct candidates){ weights, context, aux };
}

static void carry_out(struct resident *other, struct candidates verdict)
{
    if (other->offloaded && verdict.context.evict && verdict.context.partial &&
        !verdict.context.busy) { /* only VRAM is short, so the copy in RAM stays */
        verdict.context.evict = false;
        verdict.context.reclaim = UINT64_MAX;
    }
    if (verdict.weights.evict || verdict.context.evict)
        resident_transition(other, ON_DRAIN);
    if (verdict.context.evict && !verdict.context.busy)
        resident_transition(other, ON_RETIRE);
    uint64_t room = experts_of(other).room;
    if (verdict.aux.reclaim)
        verdict.context.reclaim = MIN(verdict.context.reclaim, UINT64_MAX - verdict.aux.used) + verdict.aux.reclaim;
    if (verdict.weights.reclaim || verdict.context.reclaim)
        begin_resize(other,
                     (struct resize){ verdict.weights.reclaim ? room - MIN(verdict.weights.reclaim, room) : UINT64_MAX,
                                      verdict.context.reclaim });
}

void evict_other_variants(struct resident *newcomer)
{
    struct resident *other;
    TAILQ_FOREACH (other, &newcomer->residency->residents, link) {
        if (residents_are_variants(newcomer, other) && (other->runner.engine || !newcomer->runner.engine)) {
            newcomer->pinned |= other->pinned;
            newcomer->keep_alive = other->keep_alive;
            resident_transition(other, ON_RETIRE);
        }
    }
}

/* The candidates are in order of eviction: all aux weights, then each model's weights and context, and last the
 * contexts that are small. */
static struct candidate *context_candidate(struct candidate *models, int count, int index, uint64_t used,
                                           uint64_t limit)
{
    return &models[used < budget_headroom(limit) ? 2 * count + index : 2 * index + 1];
}

/* Plans for `asker` to get more memory, and has the other models start giving it up. An asker of NULL is the system. */
static struct evict_plan claim(struct residency *residency, struct resident *asker, enum want want,
                               struct mem_range more)
{
    struct resident *other;
    int count = 0, index = 0;
    TAILQ_FOREACH (other, &residency->residents, link)
        count++;
    AUTO_FREE struct candidate *aux = xcalloc(4 * (size_t)count, sizeof *aux);
    struct candidate *models = aux + count;
    AUTO_FREE struct candidate **contexts = xcalloc(count, sizeof *contexts);

    /* Other threads are changing the accounts, so `used` is the sum of the very values that the candidates get. */
    uint64_t limit = residency->budget->limit, used = asker ? asker->weights.used + asker->context.used : 0;
    TAILQ_FOREACH_REVERSE (other, &residency->residents, residents, link) {
        bool replaced = want == WANT_LOAD && residents_are_variants(asker, other);
        struct candidates candidates = other == asker ? (struct candidates){ 0 } : candidates_of(other, want, replaced);
        used += candidates.weights.used + candidates.context.used + candidates.aux.used;
        aux[index] = candidates.aux;
        models[2 * (size_t)index] = candidates.weights;
        contexts[index] = context_candidate(models, count, index, candidates.context.used, limit);
        *contexts[index++] = candidates.context;
    }
    uint64_t unused = want == WANT_PAGES ? 0 : limit - MIN(used, limit);
    struct evict_plan plan = policy_plan(limit, unused, more, aux, 4 * count);
    if (plan.step == PLAN_REFUSE)
        return plan;
    if (want == WANT_LOAD && plan.step == PLAN_WAIT)
        evict_other_variants(asker);
    index = 0;
    TAILQ_FOREACH_REVERSE (other, &residency->residents, residents, link) {
        carry_out(other, (struct candidates){ models[2 * (size_t)index], *contexts[index], aux[index] });
        index++;
    }
    return plan;
}

bool evict_for_system(struct residency *residency, uint64_t bytes)
{
    struct evict_plan plan = claim(residency, NULL, WANT_PAGES, (struct mem_range){ bytes, bytes });
    if (plan.step == PLAN_REFUSE && plan.possible > 0)
        plan = claim(residency, NULL, WANT_PAGES, (struct mem_range){ plan.possible, plan.possible });
    return plan.step == PLAN_WAIT;
}

bool evict_cold_experts(struct residency *residency, uint64_t bytes)
{
    struct resident *resident;
    TAILQ_FOREACH_REVERSE (resident, &residency->residents, residents, link) {
        uint64_t spare = spare_of(resident);
        if (spare > 0 && !resident_is_changing(resident)) {
            begin_resize(resident, (struct resize){ .expert_capacity = experts_of(resident).room - MIN(bytes, spare) });
            return true;
        }
    }
    return false;
}

bool evict_for_pages(struct resident *asker)
{
    struct residency *residency = asker->residency;
    uint64_t step_bytes = MAX(budget_headroom(residency->budget->limit), 1);
    struct mem_range more = { 1, 1 }; /* take many experts at once, but as few whole models as possible */
    struct resident *other;
    TAILQ_FOREACH (other, &residency->residents, link) {
        if (other->resizing || other->state == RESIDENT_EVICTING || other->state == RESIDENT_FREEING)
            return true;
        if (other != asker && more.max == 1 && spare_of(other) >= step_bytes)
            more.max = step_bytes;
    }
    if (claim(residency, asker, WANT_PAGES, more).step == PLAN_REFUSE)
        return false;
    uv_async_send(residency->changed);
    return true;
}

uint64_t evict_oldest_use(const struct resident *asker)
{
    uint64_t oldest = UINT64_MAX;
    const struct resident *other;
    TAILQ_FOREACH (other, &asker->residency->residents, link)
        if (other->users == 0 && !other->pinned)
            oldest = MIN(oldest, other->idle_since);
    return oldest;
}

uint64_t evict_pinned_bytes(const struct resident *resident)
{
    uint64_t pinned = 0;
    const struct resident *other;
    TAILQ_FOREACH (other, &resident->residency->residents, link)
        if (other != resident && other->pinned && other->runner.engine && !resident_is_retired(other) &&
            !residents_are_variants(resident, other))
            pinned += other->tokenizer_bytes + (is_partial(other) ? other->mem_range.min : other->mem_range.max);
    return pinned;
}

int evict_check_prompt(const struct resident *resident, size_t tokens, struct err *err)
{
    const struct memory_budget *budget = resident->residency->budget;
    uint64_t pages = sequence_min_bytes(resident_layer_range(resident), budget->backend, tokens);
    uint64_t own = resident->tokenizer_bytes + resident->mem_range.min, pinned = evict_pinned_bytes(resident);

    /* A model that cannot run at all is refused by its load, and one that needs unpacking is smaller than it seems. */
    if (own + pinned + pages <= budget->limit || own + pinned > budget->limit ||
        checkpoint_needs_unpacking(resident->info->checkpoint))
        return 0;
    return err_set(err, ERR_OUT_OF_MEMORY,
                   "no room for the context: a prompt of %zu token%s needs %s, and the model%s %s of the budget of %s; "
                   "%s%s",
                   tokens, plural_s(tokens), size_text(pages).text,
                   pinned ? " and those that are pinned leave" : " leaves",
                   size_text(budget->limit - own - pinned).text, size_text(budget->limit).text,
                   tokens > PAGE_POSITIONS ? "shorten it, or " : "", budget_remedy(budget));
}

/* Beside a busy model, a load needs room for a first sequence too, or the two could leave each other none. */
static uint64_t context_to_spare(const struct resident *newcomer)
{
    const struct residency *residency = newcomer->residency;
    struct footprint sequence = sequence_footprint(resident_layer_range(newcomer), residency->budget->backend);
    const struct resident *other;
    TAILQ_FOREACH (other, &residency->residents, link)
        if (other->holders > 0)
            return sequence.per_sequence - sequence.snapshots + STATE_SLAB_BYTES;
    return 0;
}

bool fits_without_eviction(const struct resident *newcomer)
{
    const struct memory_budget *budget = newcomer->residency->budget;
    return newcomer->mem_range.max + context_to_spare(newcomer) <= budget_unused(budget);
}

struct evict_plan evict_for_load(struct resident *newcomer)
{
    struct mem_range needed = newcomer->mem_range;
    uint64_t context = context_to_spare(newcomer);
    struct evict_plan plan = claim(newcomer->residency, newcomer, WANT_LOAD,
                                   (struct mem_range){ needed.min + context, needed.max + context });
    if (plan.step == PLAN_REFUSE && context)
        plan = claim(newcomer->residency, newcomer, WANT_LOAD, needed);
    else
        plan.granted -= context;
    uint64_t alone = plan.fixed + newcomer->tokenizer_bytes + needed.min, limit = newcomer->residency->budget->limit;
    if (plan.step == PLAN_REFUSE && alone <= limit &&
        newcomer->runner.cache.count > 0) { /* its own cached sequences are in the way */
        begin_resize(newcomer, (struct resize){ UINT64_MAX, alone + resident_state_bytes(newcomer) - limit });
        plan.step = PLAN_WAIT;
    }
    return plan;
}

/* Finds a model more room for experts, if there is enough to be worth having. Its requests do not wait for that. */
static void grow_expert_cache(struct resident *resident)
{
    struct expert_status experts = experts_of(resident);
    uint64_t missing = experts.bytes.max - experts.room;
    struct evict_plan plan = claim(resident->residency, resident, WANT_EXPERTS, (struct mem_range){ 0, missing });
    resident->wants_experts = plan.step == PLAN_WAIT;
    if (plan.step == PLAN_GO && plan.granted >= MIN(missing, budget_headroom(resident->residency->budget->limit)))
        begin_resize(resident, (struct resize){ experts.room + plan.granted });
}

void evict_note_missing_experts(struct resident *resident)
{
    resident->wants_experts = is_partial(resident);
}

bool evict_anyone_wants_experts(struct residency *residency)
{
    bool any = false;
    struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        any |= resident->wants_experts &= resident->holders > 0 && !resident_is_retired(resident);
    return any;
}

void evict_for_experts(struct residency *residency)
{
    struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link)
        if (resident->wants_experts && !is_moving_memory(residency))
            grow_expert_cache(resident);
}

bool evict_is_moving_memory(struct residency *residency)
{
    struct resident *resident;
    TAILQ_FOREACH (resident, &residency->residents, link) {
        if (resident->resizing && !resident->runner.resizing) {
            resident_transition(resident, ON_RESIZE_DONE);
            residency->freed++;
            uv_async_send(residency->changed);
        }
    }
    return is_moving_memory(residency);
}
