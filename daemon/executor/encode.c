#include "executor/encode.h"

#include "executor/prefix_match.h"

#include <uv.h>

static const struct tower *tower_for(const struct job *job, const struct mm_chunk *chunk)
{
    return &job->runner->info->multimodal->towers[chunk->modality];
}

static struct mm_chunk *next_chunk(const struct mm_embedding *embedding)
{
    return &embedding->mm_input.chunks[embedding->chunks_done];
}

static int begin_encoder_pass(struct batch *batch, const struct job *job, struct account *account, struct err *err)
{
    struct mm_embedding *embedding = batch->embedding;
    struct runner *runner = job->runner;
    const struct mm_chunk *chunk = next_chunk(embedding);
    const struct tower *tower = tower_for(job, chunk);
    struct weights **weights = &runner->aux.towers[chunk->modality];
    if (!*weights && weights_begin(layer_range_from(tower->model, 0), account, NULL, 0, NULL, weights, err) < 0)
        return err_wrap(err, "the %s tower", chunk->modality == MODALITY_VISION ? "vision" : "audio");
    return encoder_pass_new(tower, *weights, chunk, &batch->encoder, err);
}

/* Allocates all that the next chunk needs. An encoder that does not fit a GPU even as a last resort goes to the CPU,
 * and stays there. */
static bool find_room(struct batch *batch, struct job *job, const struct jobs *started, struct weights **weights)
{
    struct runner *runner = job->runner;
    struct account *account = *weights ? (*weights)->account : &runner->aux.account;
    struct err err;
    while (mm_embedding_reserve(batch->embedding, runner->ram, runner->info->model->hidden_size, &err) < 0)
        if (!job_find_memory(job, started, &err))
            return false;
    while (begin_encoder_pass(batch, job, account, &err) < 0) {
        if (job_find_memory(job, started, &err))
            continue;
        if (job->state != JOB_OUT_OF_MEMORY || !job->last_resort || account->budget == runner->ram->budget)
            return false;
        weights_free(TAKE(*weights));
        account = runner->ram;
        job_transition(job, ON_JOB_RETRY);
        job->fault.code = ERR_NONE;
    }
    static const char remark[] = " The GPU has no room for the model's tower, so the CPU encoded the media.";
    struct buf *warnings = &job->request->result.warnings;
    if (account->budget != runner->aux.account.budget && !strstr(buf_str(warnings).at, remark))
        buf_add(warnings, str_of(remark));
    return true;
}

/* Progress is in output rows. Those of the chunk under way count in proportion to the layers that it has passed. */
static void count_progress(struct job *job, const struct batch *batch)
{
    const struct attachments *attachments = &job->request->attachments;
    job->encoded = (struct count){ 0 };
    for (size_t i = 0; i < attachments->count; i++) {
        job->encoded.done += attachments->embeddings[i]->rows_done;
        job->encoded.total += attachments->embeddings[i]->mm_input.rows;
    }
    if (batch->encoder) {
        const struct mm_chunk *chunk = next_chunk(batch->embedding);
        job->encoded.done +=
            chunk->rows * encoder_pass_layers_done(batch->encoder) / tower_for(job, chunk)->layer_count;
    }
    job->advanced = true;
}

void encode_fill(struct batch *batch, struct job *job, const struct jobs *started)
{
    struct mm_embedding *embedding = batch->embedding =
        attachments_next(&job->request->attachments, &job->runner->encoder_cache);
    if (!embedding) {
        job_build_tokens(job);
        sequence_free(TAKE(job->sequence));
        prefix_match_catch_up(job, started);
        return;
    }
    struct aux_weights *aux = &job->runner->aux;
    enum modality modality = next_chunk(embedding)->modality;
    aux->in_use[modality] = true;
    if (!find_room(batch, job, started, &aux->towers[modality])) {
        aux->in_use[modality] = false;
        return;
    }
    job->batch = batch;
    batch->jobs[batch->count++] = job;
}

static int take_rows(const struct batch *batch, struct job *job, struct err *err)
{
    struct mm_embedding *embedding = batch->embedding;
    struct mm_chunk *chunk = next_chunk(embedding);
    size_t width = job->runner->info->model->hidden_size;
    float *rows = embedding->rows + embedding->rows_done * width;
    encoder_pass_read(batch->encoder, rows);
    if (engine_check(job->runner->engine, err) < 0)
        return -1;
    if (!logits_are_finite(rows, (int)(chunk->rows * width)))
        return err_set(err, ERR_BAD_CHECKPOINT, "a tower computed NaN or infinity; its weights may be damaged");
    mm_chunk_drop_values(chunk);
    embedding->rows_done += chunk->rows;
    embedding->chunks_done++;
    if (mm_embedding_is_whole(embedding) && embedding->mm_input.pruned)
        mm_embedding_prune(embedding, width);
    if (mm_embedding_is_whole(embedding))
        encoder_cache_keep(&job->runner->encoder_cache, embedding);
    return 0;
}

/* Returns whether the chunk has been through the last layer. */
static bool encode_until(const struct batch *batch, struct job *job, uint64_t deadline)
{
    struct backend *backend = job->runner->aux.towers[next_chunk(batch->embedding)->modality]->account->budget->backend;
    while (encoder_pass_advance(batch->encoder)) {
        if (backend->submit) /* this keeps the host from running far ahead of a GPU, so that its clock is of use */
            backend->submit(backend);
        if (uv_hrtime() >= deadline)
            return false;
    }
    return true;
}

bool encode_run(struct batch *batch, uint64_t deadline)
{
    struct job *job = batch->jobs[0];
    struct aux_weights *aux = &job->runner->aux;
    struct request_result *result = &job->request->result;
    enum modality modality = next_chunk(batch->embedding)->modality;
    struct err err;
    uint64_t began = uv_hrtime();
    int loaded = weights_await(aux->towers[modality], 1, &err);
    bool ended = loaded < 0 || job->cancelled;
    if (loaded > 0 && !ended && (ended = encode_until(batch, job, deadline)) && take_rows(batch, job, &err) < 0)
        job_fail(job, &err);
    *(loaded ? &result->encode_ms : &result->load_ms) += (double)(uv_hrtime() - began) / 1e6;
    if (ended) {
        encoder_pass_free(TAKE(batch->encoder));
        aux->in_use[modality] = false;
        job->batch = NULL;
        job->served_at = uv_hrtime();
        batch->count = 0;
    }
    if (loaded < 0) {
        weights_free(TAKE(aux->towers[modality]));
        job_fail(job, &err);
    }
    count_progress(job, batch);
    return loaded != 0;
}
