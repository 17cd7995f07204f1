#include "executor/disk_prefix.h"

#include "executor/disk_cache.h"
#include "executor/prefix_match.h"
#include "executor/snapshots.h"
#include "proto/util/mem.h"

#include <assert.h>
#include <inttypes.h>
#include <uv.h>

enum {
    MIN_TOKENS = 1024,         /* a shorter prompt is not worth keeping */
    MIN_GAIN = PAGE_POSITIONS, /* the least tokens that are worth waiting for the disk */
    SNAPSHOT_PART = 8,         /* a conversation gets a new snapshot when this part of it is new */
    TRANSFER_BYTES = 32 << 20, /* copied between two time slices, unless one part is larger */
    MAX_DAMAGED = 3,
};

/* How long a job waits for one read or lookup, and after its end for all that is left to write. */
static const uint64_t READ_PATIENCE_NS = 30000000000, END_PATIENCE_NS = 2000000000;

struct disk_prefix {
    struct disk_prompt *prompt; /* NULL once there is nothing more to do */
    bool restoring;             /* the job may not run yet */
    struct sequence *restored;  /* what has been read so far */
    int target;                 /* the length that `restored` is to have */
    int saved_snapshot;         /* the position of the last one that this job has saved */
    uint64_t charged;           /* for the prompt's buffer */
    uint64_t submitted_at;
};

static void refund(struct job *job)
{
    account_refund(job->runner->ram, job->disk->charged);
    job->disk->charged = 0;
}

static void stop(struct job *job)
{
    struct disk_prefix *own = job->disk;
    refund(job);
    sequence_free(TAKE(own->restored));
    if (own->prompt)
        disk_thread_release(job->runner->disk.cache->thread, &own->prompt->work);
    own->prompt = NULL;
    own->restoring = false;
}

static void submit(struct disk_prefix *own, enum disk_op op)
{
    own->prompt->op = op;
    own->submitted_at = uv_hrtime();
    disk_thread_submit(own->prompt->cache->thread, &own->prompt->work);
}

/* Only the text before any media is kept, since a medium's tokens hold just a part of its digest. */
static void begin(struct job *job)
{
    const struct runner *runner = job->runner;
    struct disk_prefix *own = job->disk = xcalloc(1, sizeof *own);
    int count = 0;
    while (count < (int)job->request->result.prompt.count && job->tokens.ids[count] >= 0)
        count++;
    bool has_pages = sequence_part_bytes(job->sequence, (struct sequence_part){ PAGE_POSITIONS }) > 0;
    bool forgets = sequence_part_bytes(job->sequence, (struct sequence_part){ PAGE_POSITIONS, true }) > 0;
    if (count < MIN_TOKENS || !(has_pages || forgets) || job->request->kind != REQUEST_GENERATE ||
        disk_thread_is_behind(runner->disk.cache->thread))
        return;
    struct disk_prompt *prompt = own->prompt = disk_prompt_new(runner->disk.cache);
    AUTO_FREE char *devices = state_pool_devices(runner->states);
    prompt->folder = xstrdup(runner->disk.folder);
    prompt->identity = xformat("%s\n%s\n%" PRIu64, runner->disk.weights, devices, job->request->tenant);
    prompt->tokens = memcpy(xcalloc(count, sizeof *prompt->tokens), job->tokens.ids, count * sizeof *prompt->tokens);
    prompt->count = count;
    prompt->max_reused = MIN(count, job_skippable(job));
    prompt->system_end = job->request->turns.system_end;
    prompt->has_pages = has_pages;
    prompt->forgets = forgets;
    own->restoring = prompt->max_reused >= job->sequence->length + MIN_GAIN;
    submit(own, DISK_LOOK_UP);
}

/* Lists the pages from `from` towards `end`, and then the snapshot there if one is wanted. Returns their bytes. */
static size_t plan_transfer(const struct job *job, int from, int end, bool snapshot)
{
    struct disk_prompt *prompt = job->disk->prompt;
    size_t total = 0, max = MIN(TRANSFER_BYTES, budget_unused(job->runner->ram->budget) / 2);
    for (prompt->part_count = 0; prompt->part_count < MAX_TRANSFER_PARTS; from += PAGE_POSITIONS) {
        bool is_page = prompt->has_pages && from + PAGE_POSITIONS <= end;
        struct sequence_part part = { is_page ? from + PAGE_POSITIONS : end, !is_page };
        size_t bytes = is_page || snapshot ? sequence_part_bytes(job->sequence, part) : 0;
        if (!bytes || (total && total + bytes > max))
            break;
        prompt->parts[prompt->part_count++] = (struct transfer_part){ part, bytes };
        total += bytes;
        if (!is_page)
            break;
    }
    return total;
}

static int take_buffer(struct job *job, size_t bytes, struct err *err)
{
    assert(bytes > 0);
    if (account_charge(job->runner->ram, bytes, "the prompt cache", err) < 0)
        return -1;
    job->disk->charged = bytes;
    if ((job->disk->prompt->buffer = malloc(bytes)))
        return 0;
    refund(job);
    return err_set(err, ERR_OUT_OF_MEMORY, "the system refused %s for the prompt cache", size_text(bytes).text);
}

/* With a GPU the buffer is in RAM, of which the runner can free none. */
static bool buffer_is_beside_state(const struct runner *runner)
{
    return runner->ram->budget == runner->aux.account.budget;
}

/* Seeks memory as a context does, but ends in a miss where a context would wait or fail. Returns whether to try again
 * at once. */
static bool find_memory(struct job *job, const struct jobs *started, const struct err *err)
{
    if (!job->last_resort)
        return job_find_memory(job, started, err);
    if (runner_free_some(job->runner, UINT64_MAX) || runner_shrink_experts(job->runner))
        return true;
    stop(job);
    return false;
}

static void adopt_restored(struct job *job)
{
    struct disk_prefix *own = job->disk;
    bool at_prompt_end = own->target >= job->sequence->snapshot_positions[SNAPSHOT_PROMPT_END];
    if (own->prompt->forgets)
        sequence_take_snapshot(own->restored, at_prompt_end ? SNAPSHOT_PROMPT_END : SNAPSHOT_EXTRA);
    if (!job->was_preempted)
        job->request->result.cached_tokens += own->target - job->sequence->length;
    sequence_free(job->sequence);
    job->sequence = TAKE(own->restored);
    snapshots_plan(job, own->target);
    own->restoring = false;
    job->advanced = true;
}

/* Jobs with a common prefix share its pages, so only one of them reads it. */
static bool another_is_restoring(const struct job *job, const struct jobs *started)
{
    const struct job *other;
    TAILQ_FOREACH (other, started, link)
        if (other->disk && other->disk->restored && prefix_match_should_wait(job, other))
            break;
    return other != NULL;
}

static void begin_restoring(struct job *job, const struct jobs *started)
{
    struct disk_prefix *own = job->disk;
    const struct disk_prompt *prompt = own->prompt;
    prefix_match_catch_up(job, started);
    int whole_pages = MIN(prompt->pages_end, prompt->max_reused / PAGE_POSITIONS * PAGE_POSITIONS);
    own->target = MAX(prompt->snapshot_end, prompt->forgets ? 0 : whole_pages);
    own->restoring = own->target >= job->sequence->length + MIN_GAIN;
    if (own->restoring)
        own->restored = sequence_share_pages(job->sequence);
}

/* Returns whether all that was read is now in the sequence. */
static bool import_parts(struct job *job, const struct jobs *started)
{
    struct disk_prefix *own = job->disk;
    struct disk_prompt *prompt = own->prompt;
    struct err err;
    const char *at = prompt->buffer;
    for (int i = 0; i < prompt->part_count; at += prompt->parts[i++].bytes)
        while (sequence_import(own->restored, prompt->parts[i].part, prompt->tokens, at, &err) < 0)
            if (!find_memory(job, started, &err))
                return false;
    return true;
}

static void restore(struct job *job, const struct jobs *started)
{
    struct disk_prefix *own = job->disk;
    struct disk_prompt *prompt = own->prompt;
    if (prompt->buffer) {
        if (!prompt->failed && !import_parts(job, started))
            return;
        free(TAKE(prompt->buffer));
        refund(job);
        struct sequence_part last = prompt->parts[prompt->part_count - 1].part;
        if (prompt->failed) { /* the file has been deleted, so another lookup finds what is good before it */
            sequence_free(TAKE(own->restored));
            submit(own, DISK_LOOK_UP);
            return;
        }
        if (last.end == own->target && (last.snapshot || !prompt->forgets)) {
            adopt_restored(job);
            return;
        }
    }
    if (!own->restored && !another_is_restoring(job, started))
        begin_restoring(job, started);
    if (!own->restored)
        return;
    struct err err;
    while (take_buffer(job, plan_transfer(job, own->restored->length, own->target, true), &err) < 0) {
        if (!buffer_is_beside_state(job->runner))
            stop(job);
        if (!own->prompt || !find_memory(job, started, &err))
            return;
    }
    submit(own, DISK_READ);
}

/* The snapshot of a model that forgets can take hundreds of megabytes, so most turns save none. That of any other is
 * the one page in which the system prompt or the prompt ends. Returns the slot's position if it is to be saved, or 0.
 */
static int wanted_snapshot(const struct job *job, int slot)
{
    const struct disk_prompt *prompt = job->disk->prompt;
    int at = prompt->forgets               ? job->sequence->snapshot_positions[slot]
             : slot == SNAPSHOT_PROMPT_END ? prompt->max_reused
                                           : prompt->system_end;
    int gain = at - prompt->snapshot_end;
    bool wanted = !prompt->forgets ? at % PAGE_POSITIONS != 0
                  : at <= prompt->system_end
                      ? true
                      : slot <= SNAPSHOT_SYSTEM_END && gain >= MAX(MIN_TOKENS, at / SNAPSHOT_PART);
    return wanted && gain > 0 && at >= MIN_TOKENS / 2 ? at : 0;
}

/* The first snapshot that is still to be saved, at `end` or before; or 0. */
static int next_snapshot(const struct job *job, int end)
{
    int next = 0;
    for (int slot = 0; slot < SNAPSHOT_REPLY; slot++) {
        int at = wanted_snapshot(job, slot);
        if (at > job->disk->saved_snapshot && at <= (next ?: end) &&
            sequence_reusable(job->sequence, job->sequence->tokens, at) == at)
            next = at;
    }
    return next;
}

/* No cached sequence is evicted for a write. If memory is short, it is tried again after the next time slice. */
static void save(struct job *job)
{
    struct disk_prefix *own = job->disk;
    struct disk_prompt *prompt = own->prompt;
    refund(job);
    int end = MIN(job->sequence->length, prompt->count), snapshot = next_snapshot(job, end);
    size_t bytes = plan_transfer(job, prompt->pages_end, snapshot ?: end, snapshot > 0);
    struct err err;
    while (bytes && take_buffer(job, bytes, &err) < 0)
        if (!buffer_is_beside_state(job->runner) || !runner_free_some(job->runner, 0))
            bytes = 0;
    if (!bytes) {
        if (job->state == JOB_ENDED)
            stop(job);
        return;
    }
    char *at = prompt->buffer;
    for (int i = 0; i < prompt->part_count; at += prompt->parts[i++].bytes) {
        struct sequence_part part = prompt->parts[i].part;
        sequence_export(job->sequence, part, at);
        *(part.snapshot ? &own->saved_snapshot : &prompt->pages_end) = part.end;
    }
    if (engine_check(job->runner->engine, &err) < 0)
        stop(job);
    else
        submit(own, DISK_WRITE);
}

void disk_prefix_advance(struct job *job, const struct jobs *started)
{
    if (!job->runner->disk.cache || job_is_encoding(job) || job->cancelled || job->fault.code)
        return;
    if (!job->disk && !job->batch)
        begin(job);
    struct disk_prefix *own = job->disk;
    if (!own || !own->prompt)
        return;
    const struct disk_prompt *prompt = own->prompt;
    bool busy = disk_thread_is_busy(prompt->cache->thread, &prompt->work);
    uint64_t now = uv_hrtime();
    bool too_late = job->ended_at ? now - job->ended_at > END_PATIENCE_NS
                                  : busy && own->restoring && now - own->submitted_at > READ_PATIENCE_NS;
    if (too_late || (!busy && prompt->failed && (prompt->op != DISK_READ || prompt->damaged == MAX_DAMAGED)))
        stop(job);
    else if (!busy && own->restoring)
        restore(job, started);
    else if (!busy)
        save(job);
}

bool disk_prefix_is_waiting(const struct job *job)
{
    const struct disk_prefix *own = job->disk;
    if (!own || !own->prompt || job->batch)
        return false;
    return job->state == JOB_ENDED ? !job->cancelled && !job->fault.code : own->restoring;
}

void disk_prefix_await(const struct job *job)
{
    if (disk_prefix_is_waiting(job))
        disk_thread_await(job->runner->disk.cache->thread);
}

bool disk_prefix_refund_write(struct job *job)
{
    if (!job->disk || job->disk->restoring || !job->disk->charged)
        return false;
    refund(job);
    return true;
}

void disk_prefix_release(struct job *job)
{
    if (job->disk)
        stop(job);
    free(TAKE(job->disk));
}
