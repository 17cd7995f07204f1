#include "engine/weights.h"

/* Large enough to be nearly all huge pages, and small enough to give back one at a time. */
enum { EXPERT_SLAB_BYTES = 32 << 20 };

static size_t place_bytes(const struct weight *weight)
{
    return roundup(weight_bytes(weight, weight->source.rows), 64);
}

static struct matrix shape_of(const struct source *source)
{
    return (struct matrix){ source->encoding, source->rows, source->cols };
}

static struct mlp expert_shape(const struct mixture *mixture)
{
    const struct source *matrices = mixture->experts->matrices;
    return (struct mlp){ shape_of(&matrices[GATE]), shape_of(&matrices[UP]), shape_of(&matrices[DOWN]),
                         mixture->activation, mixture->biased };
}

static int expert_count(const struct block *block)
{
    return block->mixer == MIXER_MIXTURE ? block->mixture.count : 0;
}

static size_t expert_bytes(const struct mixture *mixture)
{
    struct mlp shape = expert_shape(mixture);
    return mlp_place(&shape, NULL);
}

static size_t addresses_bytes(const struct block *block)
{
    return roundup(expert_count(block) * sizeof(struct devmem *), 64);
}

static uint64_t trunk_bytes(const struct model *model)
{
    uint64_t bytes = 0;
    for (weight_id id = 1; id < model->weight_count; id++)
        bytes += place_bytes(&model->weights[id]);
    for (int i = 0; i < model->block_count; i++)
        bytes += addresses_bytes(&model->blocks[i]);
    return bytes;
}

uint64_t weights_bytes(const struct model *model)
{
    uint64_t bytes = trunk_bytes(model);
    for (const struct block *block = model->blocks; block < model->blocks + model->block_count; block++)
        if (expert_count(block))
            bytes += expert_count(block) * expert_bytes(&block->mixture);
    return bytes;
}

static int place_experts(struct weights *weights, const struct mixture *mixture, struct expert_table *table,
                         struct transfers *transfers, struct err *err)
{
    size_t bytes = expert_bytes(mixture);
    int per_slab = (int)MIN(MAX(EXPERT_SLAB_BYTES / bytes, 1), (size_t)mixture->count);
    while (mixture->count % per_slab) /* so that a block's experts fill their slabs */
        per_slab--;
    slabs_init(&table->slabs, weights->account, "the experts", bytes, per_slab);
    table->shape = expert_shape(mixture);
    table->pieces = xcalloc(mixture->count, sizeof *table->pieces);

    struct devmem *addresses[MAX_EXPERTS];
    for (int i = 0; i < mixture->count; i++) {
        table->pieces[i] = slabs_take(&table->slabs, err);
        if (!table->pieces[i])
            return -1;
        struct mlp mlp = table->shape;
        mlp_place(&mlp, addresses[i] = table->pieces[i]->at);
        const struct matrix places[EXPERT_MATRICES] = { mlp.gate, mlp.up, mlp.down };
        for (int part = 0; part < EXPERT_MATRICES; part++) {
            transfers_add(transfers, (struct weight){ mixture->experts[i].matrices[part] }, places[part].panels);
            transfers_add(transfers, (struct weight){ mixture->experts[i].biases[part], .vector = true },
                          places[part].bias);
        }
    }
    struct backend *backend = weights->account->ledger->backend;
    backend->upload(backend, table->addresses, addresses, mixture->count * sizeof *addresses);
    return 0;
}

/* Finds a place for everything, and lists what must be brought there. */
static int place(struct weights *weights, struct transfers *transfers, struct err *err)
{
    const struct model *model = weights->model;
    if (account_allocate(weights->account, trunk_bytes(model), "the weights", &weights->trunk, err) < 0)
        return -1;
    struct devmem *next = weights->trunk.at;
    for (weight_id id = 1; id < model->weight_count; id++) {
        transfers_add(transfers, model->weights[id], weights->places[id] = next);
        next = devmem_at(next, place_bytes(&model->weights[id]));
    }
    for (int i = 0; i < model->block_count; i++) {
        const struct block *block = &model->blocks[i];
        weights->tables[i].addresses = next;
        next = devmem_at(next, addresses_bytes(block));
        if (expert_count(block) && place_experts(weights, &block->mixture, &weights->tables[i], transfers, err) < 0)
            return -1;
    }
    return 0;
}

int weights_load(const struct model *model, struct account *account, struct load_watch *watch, struct weights **ret,
                 struct err *err)
{
    AUTO(weights) *weights = xcalloc(1, sizeof *weights);
    weights->model = model;
    weights->account = account;
    weights->places = xcalloc(model->weight_count, sizeof *weights->places);
    weights->tables = xcalloc(model->block_count, sizeof *weights->tables);

    struct transfers transfers = { 0 };
    bool loaded =
        place(weights, &transfers, err) == 0 && transfers_run(&transfers, account->ledger->backend, watch, err) == 0;
    free(transfers.each);
    if (!loaded)
        return -1;
    *ret = TAKE(weights);
    return 0;
}

void weights_free(struct weights *weights)
{
    if (!weights)
        return;
    for (int i = 0; i < weights->model->block_count; i++) {
        for (int j = 0; weights->tables[i].pieces && j < expert_count(&weights->model->blocks[i]); j++)
            piece_drop(weights->tables[i].pieces[j]);
        free(weights->tables[i].pieces);
    }
    account_release(weights->account, &weights->trunk);
    free(weights->tables);
    free(weights->places);
    free(weights);
}

struct matrix weights_matrix(const struct weights *weights, struct linear linear)
{
    struct matrix matrix = shape_of(&weights->model->weights[linear.matrix].source);
    matrix.panels = weights->places[linear.matrix];
    matrix.bias = weights->places[linear.bias];
    return matrix;
}

struct norm weights_norm(const struct weights *weights, struct rms_norm norm)
{
    return (struct norm){ weights->places[norm.gain], norm.epsilon };
}
