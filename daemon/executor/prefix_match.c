#include "executor/prefix_match.h"

#include <uv.h>

/* Templates may rewrite the last REWRITTEN tokens of a prompt, which open the reply. A shared prefix of fewer than
 * WORTH_SHARING tokens is not worth a fork. */
enum { REWRITTEN = 4, WORTH_SHARING = 32 };

/* The best sequence so far to fork a prompt from. */
struct match {
    const int32_t *tokens;
    int count;
    const struct sequence *sequence;
    int length;
    int common; /* the longest prefix that any sequence shares with the prompt, or soon will, forkable or not */
};

static void consider(struct match *match, const struct sequence *sequence)
{
    int common = common_prefix(sequence->tokens, match->tokens, MIN(match->count, sequence->length));
    int length = common > match->length ? sequence_reusable(sequence, match->tokens, common) : 0;
    match->common = MAX(match->common, common);
    if (length > match->length) {
        match->sequence = sequence;
        match->length = length;
    }
}

static bool may_share(const struct job *job, const struct job *other)
{
    return job->runner == other->runner && job->request->tenant == other->request->tenant;
}

static int shared_by(const struct job *job, const struct job *other)
{
    return common_prefix(job->tokens.ids, other->tokens.ids, MIN(job_skippable(job), (int)other->tokens.count));
}

/* Finds the best match. A running job that has not yet reached the end of the prefix that it shares is told to keep a
 * snapshot there. */
static struct match search(const struct job *job, const struct jobs *started)
{
    struct match match = { job->tokens.ids, job_skippable(job) };
    const struct prefix_cache *cache = &job->runner->cache;
    for (int i = 0; i < cache->count; i++)
        if (cache->kept[i].tenant == job->request->tenant)
            consider(&match, cache->kept[i].sequence);
    struct job *other;
    TAILQ_FOREACH (other, started, link) {
        if (other == job || !may_share(job, other) || !other->sequence || job_is_encoding(other))
            continue;
        consider(&match, other->sequence);
        int common = shared_by(job, other);
        match.common = MAX(match.common, common);
        if (common >= other->sequence->length + WORTH_SHARING &&
            !other->sequence->snapshot_positions[SNAPSHOT_SHARED_PREFIX])
            other->sequence->snapshot_positions[SNAPSHOT_SHARED_PREFIX] = common;
    }
    return match;
}

/* Where the last image or sound ends. Another question about the same file would diverge there. */
static int media_end(const struct match *match)
{
    int end = match->count;
    while (end > 0 && match->tokens[end - 1] >= 0)
        end--;
    return end;
}

static void set_snapshot_positions(const struct match *match, struct sequence *sequence)
{
    int shared = match->common >= sequence->length + WORTH_SHARING ? match->common : media_end(match);
    if (shared >= sequence->length + WORTH_SHARING)
        sequence->snapshot_positions[SNAPSHOT_SHARED_PREFIX] = shared;
    /* A short prompt is cheap to recompute after a rewrite, so its snapshot serves an exact repeat instead. */
    int turn = match->count < WORTH_SHARING ? match->count : match->count - REWRITTEN;
    if (turn > sequence->length)
        sequence->snapshot_positions[SNAPSHOT_PROMPT_END] = turn;
}

/* NULL if there is no memory for the fork, and the job's own model can free none. */
static struct sequence *fork_match(const struct job *job, const struct match *match)
{
    uint64_t now = uv_hrtime();
    bool alone = job->last_resort || job->expendable_before == UINT64_MAX;
    prefix_cache_touch(&job->runner->cache, match->sequence, now);
    struct err ignored;
    struct sequence *fork;
    while (!(fork = sequence_fork(match->sequence, match->length, &ignored)) &&
           (runner_free_some(job->runner, alone ? now : MIN(now, job->expendable_before)) ||
            (alone && runner_shrink_experts(job->runner))))
        continue;
    return fork;
}

void prefix_match_catch_up(struct job *job, const struct jobs *started)
{
    int had = job->sequence ? job->sequence->length : 0, min = had ? had + WORTH_SHARING : 1;
    if (job_is_encoding(job) && !job->sequence)
        job->sequence = sequence_new(job->runner->states);
    if (job_is_encoding(job) || (job->sequence && job_skippable(job) < min))
        return;
    struct match match = search(job, started);
    struct sequence *fork = match.length >= min ? fork_match(job, &match) : NULL;
    if (!fork && job->sequence)
        return;
    sequence_free(job->sequence);
    job->sequence = fork ?: sequence_new(job->runner->states);
    set_snapshot_positions(&match, job->sequence);
    if (!job->was_preempted)
        job->request->result.cached_tokens += job->sequence->length - had;
}

bool prefix_match_should_wait(const struct job *job, const struct job *leader)
{
    int ahead = MAX(job->sequence->length, leader->sequence->length) + WORTH_SHARING;
    return may_share(job, leader) && job_skippable(job) >= ahead && shared_by(job, leader) >= ahead;
}
