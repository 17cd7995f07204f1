/* Stands in for models/model_info.c and engine/memory/transfer.c. */
#include "tests/sim/toy.h"

#include "engine/engine.h"
#include "tests/sim/world.h"

#include <math.h>

#define FIXTURE "tests/fixtures/models/llama"

enum { MAX_RESOLVED = 1024 };

struct toy toys[TOY_MODELS];

/* What a profile needs besides a model is a real fixture's, opened once. */
static struct {
    struct fileset *files;
    struct tokenizer *tokenizer;
    struct checkpoint *checkpoint;
    struct storage floats;
} shared;

/* Which model each recent fileset is of. */
static struct {
    const struct fileset *files;
    int index;
} resolved[MAX_RESOLVED];
static size_t located_count;

static void open_shared(void)
{
    struct err err;
    if (shared.files)
        return;
    shared.files = fileset_of_folder(FIXTURE);
    assert_ok(tokenizer_open(shared.files, &shared.tokenizer, &err), err);
    assert_ok(checkpoint_open(shared.files, &shared.checkpoint, &err), err);
}

struct resolved_model toy_locate(int index)
{
    struct fileset *files = fileset_of_folder(FIXTURE);
    resolved[located_count % MAX_RESOLVED].files = files;
    resolved[located_count++ % MAX_RESOLVED].index = index;
    return (struct resolved_model){ xformat("%d", index), xformat("%d", index), false, files };
}

static struct source floats(int rows, int cols, int tag)
{
    return (struct source){ &shared.floats, { .values = ELEMENT_F32 }, rows, cols, .base = tag };
}

static struct linear add_matrix(struct model *model, int rows, int cols)
{
    model->weights[model->weight_count].source = floats(rows, cols, 0);
    return (struct linear){ model->weight_count++ };
}

static struct model *describe(const struct toy *toy)
{
    struct model *model = xcalloc(1, sizeof *model);
    *model =
        (struct model){ "toy", .hidden_size = 2, .vocab_size = TOY_VOCABULARY, .context = 1 << 20, .weight_count = 1 };
    model->weights = xcalloc(4, sizeof *model->weights);
    model->embedding = add_matrix(model, toy->trunk_mb * 256, 1024).matrix;
    model->head = add_matrix(model, TOY_VOCABULARY, 2);
    struct linear pair = add_matrix(model, 2, 2);

    struct block *block = model->blocks = xcalloc(4, sizeof *model->blocks);
    struct attention attention = { { 1, 1, 2, 2 }, pair, pair, pair, pair };
    *block++ = (struct block){ .mixer = MIXER_ATTENTION, .attention = attention };
    attention.window = toy->window;
    block[-1].parallel = toy->window; /* the sums are the same, since a toy's mixers read only the token */
    if (toy->window)
        *block++ = (struct block){ .mixer = MIXER_ATTENTION, .attention = attention };
    if (toy->mamba)
        *block++ = (struct block){ .mixer = MIXER_MAMBA, .mamba = { { 1, 2, 1, 1, 1 }, pair, pair } };
    if (toy->experts) {
        struct moe moe = { toy->experts, 2, 2, .routing.active = 2, .router = pair };
        moe.experts = arena_alloc(&model->arena, toy->experts, sizeof *moe.experts);
        for (int i = 0; i < toy->experts; i++)
            moe.experts[i] = (struct expert){ .matrices[UP] = floats(256, 1024, i + 1) };
        moe.routing.groups = toy->experts; /* which is how the device learns of the count */
        *block++ = (struct block){ .mixer = MIXER_MOE, .moe = moe };
    }
    model->block_count = (int)(block - model->blocks);
    return model;
}

static void free_model(struct model *model)
{
    free(model->weights);
    free(model->blocks);
    arena_done(&model->arena);
    free(model);
}

uint64_t toy_least_bytes(int index, int tokens)
{
    open_shared();
    struct model *model = describe(&toys[index]);
    uint64_t weights = engine_bytes(layer_range_from(model, 0)).min + TOY_MODELS * tokenizer_bytes(shared.tokenizer);
    uint64_t pages = howmany(tokens, PAGE_POSITIONS) * (toys[index].window ? 2 : 1) + (toys[index].mamba ? 3 : 0);
    free_model(model);
    return weights + roundup(pages * TOY_PAGE_BYTES, STATE_SLAB_BYTES);
}

int32_t toy_next(const struct toy *toy, const int32_t *tokens, int count)
{
    uint32_t sum = 0, state = 0;
    for (int at = 0; at < count; at++) {
        sum += (at + 1) * tokens[at] * (at >= count - toy->window ? 2 : 1);
        state = state * 31 + tokens[at];
    }
    for (int which = 0; toy->experts && which < 2; which++)
        sum += 1 + toy_choice(tokens[count - 1], which, toy->experts);
    return (int32_t)((sum + (toy->mamba ? state : 0)) % TOY_VOCABULARY);
}

int model_info_open(const struct fileset *files, enum model_info_depth depth, struct model_info **ret, struct err *err)
{
    (void)depth;
    open_shared();
    if (world_faults())
        return err_set(err, ERR_BAD_CHECKPOINT, "a fault");
    size_t at = located_count - 1;
    while (resolved[at % MAX_RESOLVED].files != files)
        at--;
    *ret = xcalloc(1, sizeof **ret);
    **ret = (struct model_info){ .checkpoint = shared.checkpoint,
                                 .model = describe(&toys[resolved[at % MAX_RESOLVED].index]),
                                 .tokenizer = shared.tokenizer,
                                 .generation = { NAN, NAN, NAN, NAN, NAN } };
    return 0;
}

int model_info_unpack(struct model_info *packed, const struct fileset *files, struct unpacking *unpacking,
                      struct model_info **ret, struct err *err)
{
    (void)packed, (void)files, (void)unpacking, (void)ret;
    return err_set(err, ERR_INTERNAL, "no toy is packed");
}

void model_info_free(struct model_info *info)
{
    if (info)
        free_model(info->model);
    free(info);
}

void model_info_find_ends(const struct model_info *info, const struct chat_template *template, struct tokens *ends)
{
    (void)info, (void)template, (void)ends;
}

/* All that is brought of a matrix is its tag. */
struct transfer {
    uint32_t tag;
    struct devmem *to;
    void *host;
    bool copied;
    enum direction direction;
};

size_t weight_bytes(const struct weight *weight, int rows)
{
    return (size_t)rows * weight->source.cols * sizeof(float);
}

void transfers_add(struct transfers *transfers, struct weight weight, struct devmem *to, void *host)
{
    if (!weight.source.rows)
        return;
    GROW(transfers->each, transfers->capacity, transfers->count + 1);
    transfers->each[transfers->count++] = (struct transfer){ (uint32_t)weight.source.base, to, host };
}

void transfers_add_copy(struct transfers *transfers, enum direction direction, struct devmem *device, void *host,
                        size_t size)
{
    (void)size;
    GROW(transfers->each, transfers->capacity, transfers->count + 1);
    transfers->each[transfers->count++] = (struct transfer){ 0, device, host, true, direction };
}

void transfers_add_lookup(struct transfers *transfers, struct table_rows lookup, float *out)
{
    (void)transfers, (void)lookup, (void)out;
    abort(); /* no toy model has a table */
}

uint64_t transfers_bytes(const struct transfers *transfers)
{
    return transfers->count;
}

int transfers_run(const struct transfers *transfers, size_t index, struct backend *backend, struct staging *staging,
                  struct load_progress *progress, struct err *err)
{
    (void)staging;
    if (progress && progress->cancelled)
        return err_set(err, ERR_CANCELLED, "cancelled");
    if (world_faults())
        return err_set(err, ERR_BAD_CHECKPOINT, "a fault");
    const struct transfer *transfer = &transfers->each[index];
    if (transfer->copied && transfer->direction == TO_HOST)
        backend->download_weights(backend, transfer->host, transfer->to, sizeof(uint32_t));
    else
        backend->upload_weights(backend, transfer->to, transfer->copied ? transfer->host : &transfer->tag,
                                sizeof(uint32_t));
    toy_device.weights_loaded += !transfer->copied;
    if (transfer->host && !transfer->copied)
        memcpy(transfer->host, &transfer->tag, sizeof(uint32_t));
    return 0;
}
