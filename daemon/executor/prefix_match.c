#include "executor/prefix_match.h"

#include "executor/snapshots.h"

#include <uv.h>

/* The best sequence so far to fork a prompt from. */
struct match {
    const int32_t *tokens;
    int count;
    const struct sequence *sequence;
    int length;
    int common; /* the longest prefix that another prompt shares with this one, forkable or not */
};

static void consider(struct match *match, const struct sequence *sequence)
{
    int common = common_prefix(sequence->tokens, match->tokens, MIN(match->count, sequence->length));
    int length = common > match->length ? sequence_reusable(sequence, match->tokens, common) : 0;
    if (!snapshots_is_in_reply(sequence, common))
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
        int common = shared_by(job, other);
        match.common = MAX(match.common, common);
        snapshots_add_shared(other->sequence, common); /* first, since it may drop a snapshot that would match */
        consider(&match, other->sequence);
    }
    return match;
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
    snapshots_plan(job, match.common);
    if (!job->was_preempted)
        job->request->result.cached_tokens += job->sequence->length - had;
}

bool prefix_match_should_wait(const struct job *job, const struct job *leader)
{
    int ahead = MAX(job->sequence->length, leader->sequence->length) + WORTH_SHARING;
    return may_share(job, leader) && job_skippable(job) >= ahead && shared_by(job, leader) >= ahead;
}
