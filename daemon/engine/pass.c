/* The one forward pass. It knows blocks and mixers, and no family. */
#include "engine/layers/residual.h"

#include <assert.h>

static bool keeps_embedding(const struct model *model)
{
    EACH_BLOCK (block, layer_range_from(model, 0))
        if (block->mixer == MIXER_PER_LAYER_EMBEDDING)
            return true;
    return false;
}

static bool looks_up(struct layer_range range, int table)
{
    EACH_BLOCK (block, range)
        if (mixer_of(block)->table && mixer_of(block)->table(block) == table)
            return true;
    return false;
}

/* Lays out a pass's buffers from `base`, which may be NULL, and returns their size. Those that the model does not need
 * take no room. */
static size_t place_buffers(struct pass *pass, struct layer_range range, struct devmem *base)
{
    const struct model *model = range.model;
    size_t width = model_residual_width(model), sum = 0, branch = 0, gates = 0, carried = 0, offset = 0;
    EACH_BLOCK (block, range) {
        sum = block->parallel || block_follows_branch(model, block) ? width : sum;
        branch = block_is_fused(block) ? branch : (size_t)model->hidden_size;
        gates = block->gate.matrix ? (size_t)model_streams(model) : gates;
        carried = MAX(carried, mixer_of(block)->needs(model, block).carried);
    }
    size_t embedded = keeps_embedding(model) ? model->hidden_size : 0;
    struct devmem **buffers[] = { &pass->x,     &pass->normed,  &pass->sum,     &pass->branch,
                                  &pass->gates, &pass->carried, &pass->embedded };
    const size_t floats[] = { width, model->hidden_size, sum, branch, gates, carried, embedded };
    for (size_t i = 0; i < COUNT(buffers); offset += floats[i++] * pass->capacity * sizeof(float))
        *buffers[i] = base && floats[i] ? devmem_at(base, offset) : NULL;
    for (int i = 0; i < model->table_count; i++) {
        if (!looks_up(range, i))
            continue;
        pass->lookups[i].uploaded = base ? devmem_at(base, offset) : NULL;
        offset += sizeof(float) * pass->capacity * table_floats_per_token(&model->tables[i]);
    }
    return offset;
}

size_t pass_bytes(struct layer_range range, int rows)
{
    return range.first == range.end ? 0 : place_buffers(&(struct pass){ .capacity = rows }, range, NULL);
}

static int add_slices(struct engine *engine, int rows, struct pass **first, struct err *err)
{
    for (struct pass **link = first; rows > 0; rows -= BATCH_MAX_ROWS, link = &(*link)->next) {
        struct pass *slice = *link = xcalloc(1, sizeof *slice);
        *slice = (struct pass){ engine, .capacity = MIN(rows, BATCH_MAX_ROWS), .first = *first };
        size_t size = pass_bytes(engine->range, slice->capacity);
        if (account_allocate(engine->account, size, "a batch", &slice->memory, err) < 0)
            return -1;
        place_buffers(slice, engine->range, slice->memory.at);
    }
    return 0;
}

int pass_new(struct engine *engine, int rows, struct pass **ret, struct err *err)
{
    assert(rows > 0);
    struct pass *pass = NULL;
    if (add_slices(engine, rows, &pass, err) < 0 ||
        (engine->cpu_part && pass_new(engine->cpu_part, rows, &pass->cpu_part, err) < 0)) {
        pass_free(pass);
        return -1;
    }
    *ret = pass;
    return 0;
}

void pass_free(struct pass *pass)
{
    if (!pass)
        return;
    pass_leave(pass);
    pass_free(pass->cpu_part);
    free(pass->stream.load.transfers.each);
    free(pass->choices);
    for (struct pass *slice = pass, *next; slice; slice = next) {
        next = slice->next;
        account_release(slice->engine->account, &slice->memory);
        for (int i = 0; i < MAX_TABLES; i++)
            lookup_done(&slice->lookups[i]);
        free(slice);
    }
}

bool pass_holds_experts(const struct pass *pass)
{
    return pass->stream.cache || (pass->cpu_part && pass_holds_experts(pass->cpu_part));
}

void pass_leave(struct pass *pass)
{
    expert_stream_end(&pass->stream);
    cpu_expert_list_clear(&pass->cpu_list);
    if (pass->cpu_part)
        pass_leave(pass->cpu_part);
    do {
        for (int i = 0; i < MAX_TABLES; i++)
            lookup_cancel(&pass->lookups[i]);
    } while ((pass = pass->next));
}

/* Uploads the entry's media embeddings. Rows that are adjacent in host memory go in one upload. */
static void upload_given_rows(const struct pass *pass, const struct batch_entry *entry, struct devmem *x, int first_row)
{
    struct backend *backend = pass->engine->backend;
    size_t width = pass->engine->model->hidden_size;
    for (int i = 0, count; i < entry->count; i += count) {
        count = 1;
        if (entry->tokens[i] >= 0)
            continue;
        while (i + count < entry->count && entry->tokens[i + count] < 0 &&
               entry->rows[i + count] == entry->rows[i] + count * width)
            count++;
        backend->upload(backend, devmem_at(x, (first_row + i) * width * sizeof(float)), entry->rows[i],
                        count * width * sizeof(float));
    }
}

/* A context for work on the streams that belongs to no block. */
static struct layer_ctx outer_ctx(struct pass *pass, int rows)
{
    return (struct layer_ctx){ pass, .input = { .rows = rows, .workspace = pass->engine->workspace },
                               .scratch = pass->engine->scratch.at };
}

static void embed(struct pass *pass)
{
    struct engine *engine = pass->engine;
    int32_t tokens[BATCH_MAX_ROWS];
    int row = 0;
    for (const struct batch_entry *entry = pass->entries; entry < pass->entries + pass->entry_count; entry++)
        for (int i = 0; i < entry->count; i++)
            tokens[row++] = MAX(entry->tokens[i], 0);
    struct matrix table = weights_matrix(engine->weights, (struct linear){ engine->model->embedding });
    bool several = engine->model->streams > 1;
    struct embed_op op = { table, tokens, pass->rows, engine->model->embedding_scale,
                           several ? pass->normed : pass->x };
    struct layer_ctx ctx = outer_ctx(pass, pass->rows);
    engine->backend->embed(engine->backend, &op);
    layer_normalize(&ctx, op.out, engine->model->embedding_norm, 1, op.out);
    row = 0;
    for (const struct batch_entry *entry = pass->entries; entry < pass->entries + pass->entry_count;
         row += entry++->count)
        upload_given_rows(pass, entry, op.out, row);
    if (pass->embedded)
        layer_copy(&ctx, (struct strided){ op.out, table.cols }, table.cols,
                   (struct strided){ pass->embedded, table.cols });
    if (several) {
        layer_clear(&ctx, pass->x, model_residual_width(engine->model));
        streams_add(&ctx, op.out, NULL, 1, pass->x);
    }
}

static void begin_lookups(struct pass *pass)
{
    struct engine *engine = pass->engine;
    for (int i = 0; i < engine->model->table_count; i++)
        if (pass->lookups[i].uploaded)
            lookup_begin(&pass->lookups[i], &engine->model->tables[i], pass->entries, pass->entry_count,
                         engine->weights->loader);
}

static void begin_slice(struct pass *slice, const struct batch_entry *entries, int count)
{
    slice->entries = entries;
    slice->entry_count = count;
    slice->rows = slice->step = slice->rows_done = 0;
    slice->block_begun = false;
    slice->block = layer_range_first_block(slice->engine->range);
    for (const struct batch_entry *entry = entries; entry < entries + count; entry++) {
        slice->rows += entry->count;
        entry->sequence->in_pass = true;
    }
    assert(slice->rows > 0 && slice->rows <= slice->capacity);
    begin_lookups(slice);
    if (!slice->engine->cpu_part && slice->engine->model->embedding)
        embed(slice);
}

static void begin_slices(struct pass *pass, const struct batch_entry *entry)
{
    int offset = 0;
    for (struct pass *slice = pass; slice; offset += slice->rows, slice = slice->next) {
        slice->part = (struct batch_entry){ entry->sequence, entry->tokens + offset,
                                            slice->next ? slice->capacity : entry->count - offset,
                                            entry->rows ? entry->rows + offset : NULL, offset };
        begin_slice(slice, &slice->part, 1);
    }
}

void pass_begin(struct pass *pass, const struct batch_entry *entries, int count)
{
    assert(count == 1 || !pass->next);
    pass_leave(pass);
    pass->current = pass;
    if (pass->next)
        begin_slices(pass, entries);
    else
        begin_slice(pass, entries, count);
    if ((pass->in_cpu_part = pass->cpu_part != NULL))
        pass_begin(pass->cpu_part, entries, count);
}

/* Takes one step of one slice, within the layer range of the pass's own engine. */
static enum pass_status take_step(struct pass *pass, struct err *err)
{
    struct pass *slice = pass->current;
    int end = layer_range_end_block(pass->engine->range);
    if (slice->block == end)
        return PASS_FINISHED;
    struct layer_ctx ctx = block_ctx(slice, err);
    const struct mixer_kind *mixer = mixer_of(ctx.block);
    if (!slice->block_begun)
        block_begin(ctx);
    mixer->steps[slice->step](&ctx);
    if (!ctx.again)
        pass->current = slice->next ?: pass;
    if ((slice->block_begun = ctx.again || ctx.next_round || mixer->steps[++slice->step]))
        return ctx.status;
    block_end(block_ctx(slice, err));
    slice->step = 0;
    return ++slice->block < end || slice->next ? PASS_GOING : PASS_FINISHED;
}

static void upload_streams(const struct pass *slice, const struct pass *on_cpu)
{
    struct engine *engine = slice->engine;
    size_t size = sizeof(float) * slice->rows * model_residual_width(engine->model);
    if (slice->x)
        engine->backend->upload(engine->backend, slice->x, on_cpu->x, size);
    if (block_follows_branch(engine->model, engine->model->blocks + slice->block)) /* the split is between branches */
        engine->backend->upload(engine->backend, slice->sum, on_cpu->sum, size);
    if (slice->embedded)
        engine->backend->upload(engine->backend, slice->embedded, on_cpu->embedded,
                                size / model_streams(engine->model));
}

static enum pass_status take_step_on_cpu(struct pass *pass, struct err *err)
{
    enum pass_status status = take_step(pass->cpu_part, err);
    if (status != PASS_FINISHED)
        return status;
    for (const struct pass *slice = pass, *on_cpu = pass->cpu_part; slice; slice = slice->next, on_cpu = on_cpu->next)
        upload_streams(slice, on_cpu);
    pass->in_cpu_part = false;
    return PASS_GOING;
}

static void append_tokens(const struct pass *slice)
{
    for (const struct batch_entry *entry = slice->entries; entry < slice->entries + slice->entry_count; entry++) {
        memcpy(entry->sequence->tokens + entry->sequence->length, entry->tokens, entry->count * sizeof *entry->tokens);
        entry->sequence->length += entry->count;
        entry->sequence->in_pass = false;
    }
}

enum pass_status pass_advance(struct pass *pass, struct err *err)
{
    if (engine_check(pass->engine, err) < 0)
        return PASS_FAILED;
    enum pass_status status = pass->in_cpu_part ? take_step_on_cpu(pass, err) : take_step(pass, err);
    for (const struct pass *slice = pass; slice && status == PASS_FINISHED; slice = slice->next)
        append_tokens(slice);
    return status;
}

static const struct pass *with_head(const struct pass *pass)
{
    return layer_range_has_head(pass->engine->range) ? pass : pass->cpu_part;
}

void engine_matmul(const struct engine *engine, struct input input, struct linear linear, struct devmem *out,
                   float scale)
{
    struct matmul_op op = { input, 1, { weights_matrix(engine->weights, linear) }, { out }, scale };
    engine->backend->matmul(engine->backend, &op);
}

void engine_predict(struct engine *engine, struct devmem *x, int rows, struct norm norm)
{
    const struct model *model = engine->model;
    engine_matmul(engine, (struct input){ x, rows, engine->workspace, norm, x }, model->head, engine->scratch.at,
                  model->logit_scale / (model->logit_softcap ?: 1));
    struct strided logits = { engine->scratch.at, model->vocab_size };
    struct elementwise_op cap = { .rows = rows,
                                  .width = model->vocab_size,
                                  .x = logits,
                                  .out = logits,
                                  .unary = UNARY_TANH,
                                  .scale = model->logit_softcap };
    if (model->logit_softcap > 0)
        engine->backend->elementwise(engine->backend, &cap);
}

static struct devmem *logits_at(const struct engine *engine, size_t index)
{
    return devmem_at(engine->scratch.at, index * engine->model->vocab_size * sizeof(float));
}

const float *engine_logits(struct engine *engine, int index)
{
    engine->backend->download(engine->backend, engine->logits, logits_at(engine, index),
                              engine->model->vocab_size * sizeof(float));
    return engine->logits;
}

void pass_predict(struct pass *pass, const int32_t *rows, int count)
{
    pass = layer_range_has_head(pass->engine->range) ? pass : pass->cpu_part;
    struct engine *engine = pass->engine;
    const struct model *model = engine->model;
    assert(count <= HEAD_MAX_ROWS && pass->block == model->block_count);
    int32_t picks[HEAD_MAX_ROWS];
    for (int i = 0; i < count; i++)
        picks[i] = rows[i] % BATCH_MAX_ROWS;
    for (int i = 0; i < rows[0] / BATCH_MAX_ROWS; i++)
        pass = pass->next;
    /* The mix normalizes the streams in place, at the start of the scratch. */
    struct devmem *picked = model->mix.rank ? engine->scratch.at : pass->normed;
    engine->backend->gather(engine->backend,
                            &(struct gather_op){ pass->x, picked, picks, count, model_residual_width(model) });
    struct layer_ctx ctx = outer_ctx(pass, count);
    if (model->mix.rank)
        streams_mix(&ctx, picked, model->norm, &model->mix);
    engine_predict(engine, pass->normed, count,
                   model->mix.rank ? (struct norm){ 0 } : weights_norm(engine->weights, model->norm));
}

const float *pass_logits(const struct pass *pass, int index)
{
    return engine_logits(with_head(pass)->engine, index);
}

bool pass_sample(const struct pass *pass, int first, const struct sample_params *row_params, int count, int32_t *tokens)
{
    struct engine *engine = with_head(pass)->engine;
    struct backend *backend = engine->backend;
    bool able = backend->sample;
    for (int i = 0; i < count; i++)
        able &= row_params[i].adjust_count <= SAMPLE_MAX_ADJUSTS;
    if (!able)
        return false;
    backend->sample(backend, &(struct sample_op){ logits_at(engine, first), count, engine->model->vocab_size,
                                                  row_params, engine->workspace });
    backend->download(backend, tokens, engine->workspace, count * sizeof *tokens);
    return true;
}
