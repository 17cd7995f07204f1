#include "executor/encode.h"

#include "executor/prefix_match.h"

#include <uv.h>

static const struct tower *tower_for(const struct job *job, const struct sheet *sheet)
{
    return &job->runner->profile->perception->towers[sheet->sense];
}

static struct sheet *next_sheet(const struct percept *percept)
{
    return &percept->stimulus.sheets[percept->sheets_done];
}

static int set_out(struct batch *batch, const struct job *job, struct account *account, struct err *err)
{
    struct percept *percept = batch->percept;
    struct runner *runner = job->runner;
    const struct sheet *sheet = next_sheet(percept);
    const struct tower *tower = tower_for(job, sheet);
    struct weights **weights = &runner->extras.towers[sheet->sense];
    if (!*weights && weights_begin(portion_from(tower->parts, 0), account, NULL, 0, NULL, weights, err) < 0)
        return err_wrap(err, "the %s tower", sheet->sense == SENSE_SIGHT ? "vision" : "audio");
    return climb_new(tower, *weights, sheet, &batch->climb, err);
}

/* A tower that cannot be had on a GPU even as a last resort goes to the host, and stays there. */
static bool find_room(struct batch *batch, struct job *job, struct weights **weights)
{
    struct runner *runner = job->runner;
    struct account *account = *weights ? (*weights)->account : &runner->extras.account;
    struct err err;
    while (percept_reserve(batch->percept, runner->ram, runner->profile->model->width, &err) < 0)
        if (!job_find_memory(job, &err))
            return false;
    while (set_out(batch, job, account, &err) < 0) {
        if (job_find_memory(job, &err))
            continue;
        if (!job->starved || !job->last_resort || account->ledger == runner->ram->ledger)
            return false;
        weights_free(TAKE(*weights));
        account = runner->ram;
        job->starved = false;
        job->fault.code = ERR_NONE;
    }
    static const char remark[] = " The GPU has no room for the model's tower, so the CPU encoded the media.";
    struct buf *remarks = &job->request->outcome.remarks;
    if (account->ledger != runner->extras.account.ledger && !strstr(buf_str(remarks).at, remark))
        buf_add(remarks, str_of(remark));
    return true;
}

/* In rows, of which those of the sheet under way count by the layers that they have been through. */
static void count_progress(struct job *job, const struct batch *batch)
{
    const struct attachments *attachments = &job->request->attachments;
    job->encoded = (struct count){ 0 };
    for (size_t i = 0; i < attachments->count; i++) {
        job->encoded.done += attachments->percepts[i]->rows_done;
        job->encoded.total += attachments->percepts[i]->stimulus.rows;
    }
    if (batch->climb) {
        const struct sheet *sheet = next_sheet(batch->percept);
        job->encoded.done += sheet->rows * climb_height(batch->climb) / tower_for(job, sheet)->layer_count;
    }
    job->advanced = true;
}

void sensing_fill(struct batch *batch, struct job *job, const struct jobs *started)
{
    struct percept *percept = batch->percept = attachments_next(&job->request->attachments, &job->runner->percepts);
    if (!percept) {
        job_lay_out(job);
        sequence_free(TAKE(job->sequence));
        reuse_catch_up(job, started);
        return;
    }
    struct extras *extras = &job->runner->extras;
    enum sense sense = next_sheet(percept)->sense;
    extras->in_use[sense] = true;
    if (!find_room(batch, job, &extras->towers[sense])) {
        extras->in_use[sense] = false;
        return;
    }
    job->batch = batch;
    batch->jobs[batch->count++] = job;
}

static int take_rows(const struct batch *batch, struct job *job, struct err *err)
{
    struct percept *percept = batch->percept;
    struct sheet *sheet = next_sheet(percept);
    size_t width = job->runner->profile->model->width;
    float *rows = percept->rows + percept->rows_done * width;
    climb_read(batch->climb, rows);
    if (engine_check(job->runner->engine, err) < 0)
        return -1;
    if (!logits_are_finite(rows, (int)(sheet->rows * width)))
        return err_set(err, ERR_BAD_CHECKPOINT, "a tower computed NaN or infinity; its weights may be damaged");
    sheet_drop_values(sheet);
    percept->rows_done += sheet->rows;
    percept->sheets_done++;
    if (percept_is_whole(percept) && percept->stimulus.pruned)
        percept_prune(percept, width);
    if (percept_is_whole(percept))
        percepts_keep(&job->runner->percepts, percept);
    return 0;
}

/* Returns whether it has reached the top. */
static bool climb_until(const struct batch *batch, struct job *job, uint64_t deadline)
{
    struct backend *backend = job->runner->extras.towers[next_sheet(batch->percept)->sense]->account->ledger->backend;
    while (climb_advance(batch->climb)) {
        if (backend->submit) /* which keeps the host from running far ahead, so that its clock means something */
            backend->submit(backend);
        if (uv_hrtime() >= deadline)
            return false;
    }
    return true;
}

bool sensing_run(struct batch *batch, uint64_t deadline)
{
    if (batch->count == 0)
        return true;
    struct job *job = batch->jobs[0];
    struct extras *extras = &job->runner->extras;
    struct outcome *outcome = &job->request->outcome;
    enum sense sense = next_sheet(batch->percept)->sense;
    struct err err;
    uint64_t began = uv_hrtime();
    int loaded = weights_await(extras->towers[sense], 1, &err);
    bool ended = loaded < 0 || job->cancelled;
    if (loaded > 0 && !ended && (ended = climb_until(batch, job, deadline)) && take_rows(batch, job, &err) < 0)
        job_fail(job, &err);
    *(loaded ? &outcome->encode_ms : &outcome->load_ms) += (double)(uv_hrtime() - began) / 1e6;
    if (ended) {
        climb_free(TAKE(batch->climb));
        extras->in_use[sense] = false;
        job->batch = NULL;
        job->fed_at = uv_hrtime();
        batch->count = 0;
    }
    if (loaded < 0) {
        weights_free(TAKE(extras->towers[sense]));
        job_fail(job, &err);
    }
    count_progress(job, batch);
    return loaded != 0;
}
