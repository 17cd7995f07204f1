#include "engine/weights.h"

static size_t place_bytes(const struct weight *weight)
{
    return roundup(weight_bytes(weight, weight->source.rows), 64);
}

static size_t addresses_bytes(const struct block *block)
{
    return block->mixer == MIXER_MIXTURE ? roundup(block->mixture.count * sizeof(struct devmem *), 64) : 0;
}

uint64_t weights_trunk_bytes(const struct model *model)
{
    uint64_t bytes = 0;
    for (weight_id id = 1; id < model->weight_count; id++)
        bytes += place_bytes(&model->weights[id]);
    for (int i = 0; i < model->block_count; i++)
        bytes += addresses_bytes(&model->blocks[i]);
    return bytes;
}

struct appetite weights_expert_bytes(const struct model *model)
{
    struct appetite bytes = { 0 };
    for (const struct block *block = model->blocks; block < model->blocks + model->block_count; block++) {
        if (block->mixer == MIXER_MIXTURE) {
            bytes.least += expert_least_slots(&block->mixture) * expert_bytes(&block->mixture);
            bytes.most += block->mixture.count * expert_bytes(&block->mixture);
        }
    }
    return bytes;
}

int weights_resize(struct weights *weights, uint64_t expert_room, struct err *err)
{
    struct appetite all = weights_expert_bytes(weights->model);
    uint64_t room = MIN(MAX(expert_room, all.least), all.most) - all.least, wanted = all.most - all.least, held = 0;
    int status = 0;
    for (struct expert_table *table = weights->tables; table < weights->tables + weights->model->block_count; table++) {
        if (!table->mixture)
            continue;
        /* What one block's rounding leaves over goes to those after it. */
        int least = expert_least_slots(table->mixture), others = table->mixture->count - least;
        int slots = wanted ? (int)(MIN(room, wanted) * others / wanted) : 0;
        if (status == 0)
            status = expert_table_resize(table, weights->account, least + slots, err);
        room -= MIN(room, MAX(table->slot_count - least, 0) * table->expert_bytes);
        wanted -= others * table->expert_bytes;
        held += table->slot_count * table->expert_bytes;
    }
    weights->expert_room = held;
    return status;
}

/* Finds a place for everything, and lists what must be brought there. */
static int place(struct weights *weights, uint64_t expert_room, struct transfers *transfers, struct err *err)
{
    const struct model *model = weights->model;
    if (account_allocate(weights->account, weights_trunk_bytes(model), "the weights", &weights->trunk, err) < 0)
        return -1;
    struct devmem *next = weights->trunk.at;
    for (weight_id id = 1; id < model->weight_count; id++) {
        transfers_add(transfers, model->weights[id], weights->places[id] = next);
        next = devmem_at(next, place_bytes(&model->weights[id]));
    }
    for (int i = 0; i < model->block_count; i++) {
        if (model->blocks[i].mixer == MIXER_MIXTURE)
            expert_table_init(&weights->tables[i], &model->blocks[i].mixture, next);
        next = devmem_at(next, addresses_bytes(&model->blocks[i]));
    }
    if (weights_resize(weights, expert_room, err) < 0)
        return -1;

    bool whole = weights->expert_room == weights_expert_bytes(model).most;
    for (struct expert_table *table = weights->tables; whole && table < weights->tables + model->block_count; table++) {
        for (int i = 0; i < table->slot_count; i++) {
            expert_table_assign(table, &table->slots[i], i, transfers);
            expert_table_settle(table, &table->slots[i], true); /* or else all of the load fails */
        }
    }
    return 0;
}

int weights_load(const struct model *model, struct account *account, uint64_t expert_room, struct load_watch *watch,
                 struct weights **ret, struct err *err)
{
    AUTO(weights) *weights = xcalloc(1, sizeof *weights);
    weights->model = model;
    weights->account = account;
    weights->places = xcalloc(model->weight_count, sizeof *weights->places);
    weights->tables = xcalloc(model->block_count, sizeof *weights->tables);

    struct errand errand = { .watch = watch };
    if (loader_new(account->ledger->backend, &weights->loader, &errand.fault) == 0 &&
        place(weights, expert_room, &errand.transfers, &errand.fault) == 0) {
        watch->total = transfers_bytes(&errand.transfers);
        loader_submit(weights->loader, &errand);
        loader_wait(weights->loader, &errand, -1);
    }
    free(errand.transfers.each);
    if (errand.fault.code) {
        *err = errand.fault;
        return -1;
    }
    *ret = TAKE(weights);
    return 0;
}

void weights_free(struct weights *weights)
{
    if (!weights)
        return;
    loader_free(weights->loader);
    for (int i = 0; i < weights->model->block_count; i++)
        expert_table_done(&weights->tables[i], weights->account);
    account_release(weights->account, &weights->trunk);
    free(weights->tables);
    free(weights->places);
    free(weights);
}

struct matrix weights_matrix(const struct weights *weights, struct linear linear)
{
    struct matrix matrix = source_shape(&weights->model->weights[linear.matrix].source);
    matrix.panels = weights->places[linear.matrix];
    matrix.bias = weights->places[linear.bias];
    return matrix;
}

struct norm weights_norm(const struct weights *weights, struct rms_norm norm)
{
    return (struct norm){ weights->places[norm.gain], norm.epsilon };
}
