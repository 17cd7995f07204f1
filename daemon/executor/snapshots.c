/* A snapshot can take hundreds of megabytes, so a prompt has only four. They go to the first of these that no other
 * snapshot is near:
 * 1. The prompt's end, for the next turn.
 * 2. The system prompt's end, for the next conversation.
 * 3. Where the prompt diverged from another, or else where its last medium ends.
 * 4. The start of the last user message, for an edit of it; and its end, since a template drops the reasoning of a
 * whole loop of tool calls when the next user message comes.
 * 5. 96% of the way to that message's end, for another question about a pasted document; and 96% of the way through the
 *    system prompt, which may end with the date. Without known turns: 96%, 92% and 88% of the way through the prompt.
 * 6. Those that the sequence was forked with.
 * A long reply has one more, which follows the end of its text. While memory is spare, the last turn also has one
 * every 512 tokens, or every 5% if that is more, for an edit anywhere in it. */
#include "executor/snapshots.h"

enum {
    REWRITTEN = 4,         /* the last tokens of any prompt may be tokenized otherwise once text follows them */
    SAME_PLACE = 8,        /* tokens */
    MAX_REPLY_HEADER = 64, /* the tokens between a user's text and the reply */
    MIN_POSITION = 64,     /* an earlier turn boundary is not worth a snapshot */
    MIN_GUESSED = 1024,    /* nor is a guess at where a shorter prompt will diverge */
    GUESS_PART = 25,       /* guesses lie 4% apart, so that at least 95% of what is shared is reused */
    GUESS_SLACK_PART = 256,
    NEAR_PART = 50,   /* a snapshot this little before a turn boundary saves taking another */
    SPARE_STEP = 512, /* the least distance between spare snapshots, so that writing them costs little */
    SPARE_PART = 20,
    PAST_PART = 20, /* and one this little before it is kept, when it is too late for that */
};

struct plan {
    int length;                    /* of the sequence; no new snapshot can be taken up to here */
    int inherited[SNAPSHOT_COUNT]; /* by the parent's slots; 0 for none */
    int positions[SNAPSHOT_COUNT];
};

/* The one of `positions` from `low` to `high` that is nearest to `wanted`, or 0. */
static int nearest(const int *positions, int low, int high, int wanted)
{
    int best = 0;
    for (const int *at = positions; at < positions + SNAPSHOT_COUNT; at++)
        if (*at > 0 && *at >= low && *at <= high && (!best || abs(*at - wanted) < abs(best - wanted)))
            best = *at;
    return best;
}

/* Gives the position the first empty slot, unless it has one. The first slot is only ever the prompt's end. */
static void add(struct plan *plan, int position)
{
    if (nearest(plan->positions, position, position, position))
        return;
    for (int slot = SNAPSHOT_PROMPT_END + 1; slot < SNAPSHOT_REPLY; slot++) {
        if (!plan->positions[slot]) {
            plan->positions[slot] = position;
            return;
        }
    }
}

/* Plans a snapshot at `position`, unless there is one up to `before` tokens before it or `after` tokens after it. */
static void want(struct plan *plan, int position, int before, int after)
{
    if (position < MIN_POSITION || nearest(plan->positions, position - before, position, position))
        return;
    bool past = position <= plan->length;
    int low = position - (past ? MAX(before, position / PAST_PART) : before), high = position + after;
    add(plan, nearest(plan->inherited, low, high, position)
                  ?: nearest(plan->positions, low, high, position)
                  ?: past ? 0
                          : position);
}

static void want_boundary(struct plan *plan, int position, int after)
{
    want(plan, position, position / NEAR_PART, after);
}

/* Guesses that a prompt will diverge in the `step`-th 4% before `end`, but not before `start`. */
static void want_guess(struct plan *plan, int start, int end, int step)
{
    int position = end - step * (end / GUESS_PART);
    if (end >= MIN_GUESSED)
        want(plan, position, position / GUESS_SLACK_PART, MAX(start - position, 0));
}

static void add_shared(struct plan *plan, int shared)
{
    if (shared >= plan->length + WORTH_SHARING && !nearest(plan->positions, shared - SAME_PLACE, shared, shared))
        add(plan, shared);
}

/* A first message may have an image before its text. */
static int before_media(const int32_t *tokens, int end)
{
    int position = 0;
    while (position < end && tokens[position] >= 0)
        position++;
    return position;
}

/* Where the last image or sound ends. Another question about the same file would diverge there. */
static int media_end(const int32_t *tokens, int end)
{
    while (end > 0 && tokens[end - 1] >= 0)
        end--;
    return end;
}

static void plan_by_turns(struct plan *plan, const struct chat_turns *turns, int system_end, int shared)
{
    want_boundary(plan, system_end, 0);
    add_shared(plan, shared);
    want_boundary(plan, turns->user_start, 0);
    want_boundary(plan, turns->user_end, MAX_REPLY_HEADER);
    want_guess(plan, turns->user_start, turns->user_end, 1);
    want_guess(plan, 0, system_end, 1);
}

/* Where a conversation's first prompt diverged from another, or else its first guess, stands for the end of its system
 * prompt from then on. A prompt that goes on from the whole of an earlier one has its last turn begin there. */
static void plan_by_guesses(struct plan *plan, int count, int shared)
{
    int system_end = plan->inherited[SNAPSHOT_SYSTEM_END];
    if (!system_end || shared - system_end <= shared / PAST_PART)
        add_shared(plan, shared);
    if (!plan->positions[SNAPSHOT_SYSTEM_END])
        add(plan, system_end ?: nearest(plan->inherited, MIN_POSITION, shared, shared));
    add_shared(plan, shared);
    if (plan->inherited[SNAPSHOT_PROMPT_END] && count > plan->length + count / GUESS_PART)
        want_boundary(plan, plan->length + 1, 0);
    for (int step = 1; step < SNAPSHOT_REPLY; step++)
        want_guess(plan, 0, count, step);
}

/* A snapshot that was added during a pass may have been missed. */
static bool is_kept(const struct sequence *sequence, int position)
{
    return sequence_reusable(sequence, sequence->tokens, position) == position;
}

/* Spare snapshots lie at the same positions in every prompt, so a fork keeps its parent's. The latest have the slots.
 */
static void plan_spare(struct plan *plan, const struct sequence *sequence, int start, int end)
{
    int room = sequence_spare_room(sequence), taken = 0;
    for (int at = SPARE_STEP; at < end && room; at += MAX(SPARE_STEP, at / SPARE_PART)) {
        bool possible =
            at > plan->length || (nearest(sequence->snapshot_positions, at, at, at) && is_kept(sequence, at));
        if (at > start && possible && !nearest(plan->positions, at, at, at))
            plan->positions[SNAPSHOT_SPARE + taken++ % room] = at;
    }
}

static int prompt_end(const struct job *job, int count)
{
    if (count < WORTH_SHARING) /* it is cheap to recompute after a rewrite, so its snapshot serves an exact repeat */
        return count;
    int stable_end = job->request->result.reply.count == 0 ? job->request->turns.stable_end : 0;
    return stable_end > 0 && stable_end >= count - MAX_REPLY_HEADER ? MIN(stable_end, count - REWRITTEN)
                                                                    : count - REWRITTEN;
}

void snapshots_plan(const struct job *job, int common)
{
    struct sequence *sequence = job->sequence;
    struct plan plan = { sequence->length };
    for (int slot = 0; slot < SNAPSHOT_SPARE; slot++)
        plan.inherited[slot] =
            is_kept(sequence, sequence->snapshot_positions[slot]) ? sequence->snapshot_positions[slot] : 0;
    int count = job_skippable(job), end = prompt_end(job, count);
    plan.positions[SNAPSHOT_PROMPT_END] = end > plan.length ? end : plan.inherited[SNAPSHOT_PROMPT_END];

    const struct chat_turns *turns = &job->request->turns;
    const int32_t *tokens = job->tokens.ids;
    int shared = common >= plan.length + WORTH_SHARING ? common : media_end(tokens, count) ?: common;
    if (turns->system_end && turns->user_start)
        plan_by_turns(&plan, turns, before_media(tokens, turns->system_end), shared);
    else
        plan_by_guesses(&plan, count, shared);
    for (int position = 0; (position = nearest(plan.inherited, position + 1, plan.length, position));)
        add(&plan, position);
    plan_spare(&plan, sequence, turns->user_start, end);
    sequence_set_snapshots(sequence, plan.positions);
}

void snapshots_add_shared(struct sequence *sequence, int common)
{
    if (common < sequence->length + WORTH_SHARING ||
        nearest(sequence->snapshot_positions, common - SAME_PLACE, common, common))
        return;
    struct plan plan = { sequence->length };
    memcpy(plan.positions, sequence->snapshot_positions, sizeof plan.positions);
    plan.positions[SNAPSHOT_REPLY - 1] = 0;
    add(&plan, common);
    sequence_set_snapshots(sequence, plan.positions);
}

/* A template writes a tool call back in its own way, so the next prompt often diverges just after the reply's text. The
 * message does not grow while a call is being written, and so the snapshot stays before that. */
void snapshots_follow_reply(struct job *job)
{
    const struct request_result *result = &job->request->result;
    size_t size = result->message.reasoning.size + result->message.content.size;
    bool grew = size > job->text_size;
    job->text_size = size;
    struct sequence *sequence = job->sequence;
    int position = sequence->length, since = position - MAX(job->reply_snapshot, (int)result->prompt.count);
    if (!grew || since < MAX(position / GUESS_PART, MIN_POSITION))
        return;
    job->reply_snapshot = position;
    sequence_take_snapshot(sequence, SNAPSHOT_REPLY);
}

bool snapshots_is_in_reply(const struct sequence *sequence, int common)
{
    int end = sequence->snapshot_positions[SNAPSHOT_PROMPT_END];
    return end > 0 && common > end + MAX_REPLY_HEADER;
}

/* A job that has joined a batch whose pass has not begun would also lose the snapshots that it has just reserved. */
static bool can_take_from(const struct job *job, const struct job *other)
{
    return other->runner == job->runner && other->sequence && (!other->batch || other->sequence->in_pass);
}

bool snapshots_drop_spare(struct job *job, const struct jobs *started)
{
    bool dropped = prefix_cache_drop_spare(&job->runner->cache, UINT64_MAX) ||
                   (job->sequence && sequence_drop_spare(job->sequence));
    struct job *other;
    TAILQ_FOREACH (other, started, link)
        dropped = dropped || (can_take_from(job, other) && sequence_drop_spare(other->sequence));
    return dropped;
}

/* A snapshot that another job has not reached yet holds no memory. */
bool snapshots_drop_extra(struct job *job, const struct jobs *started)
{
    for (int slot = SNAPSHOT_COUNT - 1; slot >= SNAPSHOT_EXTRA; slot--) {
        if (sequence_drop_snapshot(job->sequence, slot))
            return true;
        struct job *other;
        TAILQ_FOREACH (other, started, link)
            if (can_take_from(job, other) && other->sequence->snapshot_positions[slot] <= other->sequence->length &&
                sequence_drop_snapshot(other->sequence, slot))
                return true;
    }
    return false;
}

static bool is_alone(const struct job *job, const struct jobs *started)
{
    const struct job *other;
    TAILQ_FOREACH (other, started, link)
        if (other != job && other->runner == job->runner && other->state == JOB_RUNNING)
            return false;
    return true;
}

/* A snapshot that has been taken may be shared, and then frees nothing. So while another job is running, whose end will
 * free memory, those are kept. */
bool snapshots_drop_own(struct job *job, const struct jobs *started)
{
    struct sequence *sequence = job->sequence;
    bool alone = is_alone(job, started);
    for (int slot = SNAPSHOT_COUNT - 1; slot >= 0; slot--)
        if ((alone || sequence->snapshot_positions[slot] > sequence->length) && sequence_drop_snapshot(sequence, slot))
            return true;
    return false;
}
