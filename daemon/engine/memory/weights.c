#include "engine/memory/weights.h"

#include "engine/memory/expert_prefetch.h"

static bool portion_uses(struct portion portion, weight_id id)
{
    const struct model *model = portion.model;
    bool of_head = id == model->norm.gain || id == model->head.matrix || id == model->head.bias;
    if (of_head || id == model->embedding)
        return (of_head && portion_has_head(portion)) || (id == model->embedding && portion_has(portion, 0));
    int first = portion_first_block(portion), end = portion_end_block(portion);
    return (first < end || model->block_count == 0) && (first == 0 || id >= model->blocks[first - 1].weights_end) &&
           (end == model->block_count || id < model->blocks[end - 1].weights_end);
}

static size_t place_bytes(const struct weight *weight)
{
    return roundup(weight_bytes(weight, weight->source.rows), 64);
}

static size_t addresses_bytes(const struct block *block)
{
    return block->mixer == MIXER_MIXTURE ? roundup(block->mixture.count * sizeof(struct devmem *), 64) : 0;
}

uint64_t weights_trunk_bytes(struct portion portion)
{
    uint64_t bytes = 0;
    for (weight_id id = 1; id < portion.model->weight_count; id++)
        bytes += portion_uses(portion, id) ? place_bytes(&portion.model->weights[id]) : 0;
    EACH_BLOCK (block, portion)
        bytes += addresses_bytes(block);
    return bytes;
}

struct appetite weights_expert_bytes(struct portion portion)
{
    struct appetite bytes = { 0 };
    EACH_BLOCK (block, portion) {
        if (block->mixer == MIXER_MIXTURE) {
            bytes.least += expert_least_slots(&block->mixture) * expert_bytes(&block->mixture);
            bytes.most += block->mixture.count * expert_bytes(&block->mixture);
        }
    }
    return bytes;
}

/* A shelf has the trunk by weight_id, and then each block's experts. */
static size_t first_place_of(const struct model *model, const struct block *block)
{
    size_t place = model->weight_count;
    for (const struct block *earlier = model->blocks; earlier < block; earlier++)
        place += earlier->mixer == MIXER_MIXTURE ? earlier->mixture.count : 0;
    return place;
}

size_t weights_shelf_places(const struct model *model)
{
    return first_place_of(model, model->blocks + model->block_count);
}

static struct expert_table *tables_end(const struct weights *weights)
{
    return weights->tables + weights->portion.model->block_count;
}

/* Runs it to its end, and frees its list. */
static bool run_errand(struct weights *weights, struct errand *errand)
{
    if (errand->watch)
        errand->watch->total += transfers_bytes(&errand->transfers);
    if (!errand->fault.code) {
        loader_submit(weights->loader, errand);
        loader_wait(weights->loader, errand, -1);
    }
    free(errand->transfers.each);
    return !errand->fault.code;
}

static void stow_experts(struct weights *weights, struct expert_table *table, int slots, struct load_watch *watch)
{
    promotion_poll(table, -1);
    if (!weights->shelf || table->slot_count <= slots)
        return;
    struct errand errand = { .watch = watch };
    table->backend->finish(table->backend);
    expert_table_stow(table, slots, &errand.transfers);
    expert_table_end_stowing(table, run_errand(weights, &errand));
}

static void release_all(struct stashed **stashed, int count, bool filled)
{
    for (int i = 0; i < count; i++)
        stashed_release(stashed[i], filled);
    free(stashed);
}

void weights_stow(struct weights *weights, struct load_watch *watch)
{
    const struct model *model = weights->portion.model;
    struct stashed **trunk = xcalloc(model->weight_count, sizeof *trunk);
    struct errand errand = { .watch = watch };
    for (weight_id id = 1; id < model->weight_count; id++) {
        size_t size = place_bytes(&model->weights[id]);
        if (!weights->places[id] || (trunk[id] = shelf_find(weights->shelf, id)))
            continue;
        if ((trunk[id] = shelf_reserve(weights->shelf, id, size, true)))
            transfers_add_copy(&errand.transfers, TO_HOST, weights->places[id], stashed_bytes(trunk[id]), size);
    }
    release_all(trunk, model->weight_count, run_errand(weights, &errand));
    for (struct expert_table *table = weights->tables; table < tables_end(weights); table++)
        stow_experts(weights, table, 0, watch);
}

int weights_resize(struct weights *weights, uint64_t expert_room, struct err *err)
{
    struct appetite all = weights_expert_bytes(weights->portion);
    uint64_t room = MIN(MAX(expert_room, all.least), all.most) - all.least, wanted = all.most - all.least, held = 0;
    int status = 0;
    for (struct expert_table *table = weights->tables; table < tables_end(weights); table++) {
        if (!table->mixture)
            continue;
        /* What one block's rounding leaves over goes to those after it. */
        int least = expert_least_slots(table->mixture), others = table->mixture->count - least;
        int slots = wanted ? (int)(MIN(room, wanted) * others / wanted) : 0;
        if (expert_room < weights->expert_room) /* the memory for one to grow would not be free yet */
            slots = MIN(slots, table->slot_count - least);
        stow_experts(weights, table, least + slots, NULL);
        if (status == 0)
            status = expert_table_resize(table, weights->account, least + slots, err);
        room -= MIN(room, MAX(table->slot_count - least, 0) * table->expert_bytes);
        wanted -= others * table->expert_bytes;
        held += table->slot_count * table->expert_bytes;
    }
    weights->expert_room = held;
    return status;
}

/* Finds a place for each of the trunk's weights and tables, and lists what must be brought there. Holds in `stashed`,
 * by weight_id, those that come from the shelf. */
static int place_trunk(struct weights *weights, struct stashed **stashed, struct transfers *transfers, struct err *err)
{
    const struct model *model = weights->portion.model;
    if (account_allocate(weights->account, weights_trunk_bytes(weights->portion), "the weights", &weights->trunk, err) <
        0)
        return -1;
    struct devmem *next = weights->trunk.at;
    for (weight_id id = 1; id < model->weight_count; id++) {
        if (!portion_uses(weights->portion, id))
            continue;
        size_t size = place_bytes(&model->weights[id]);
        if ((stashed[id] = shelf_find(weights->shelf, id)))
            transfers_add_copy(transfers, TO_DEVICE, next, stashed_bytes(stashed[id]), size);
        else
            transfers_add(transfers, model->weights[id], next, NULL);
        weights->places[id] = next;
        next = devmem_at(next, size);
    }
    EACH_BLOCK (block, weights->portion) {
        if (block->mixer != MIXER_MIXTURE)
            continue;
        struct expert_table *table = &weights->tables[block - model->blocks];
        *table = (struct expert_table){ &block->mixture, weights->account->ledger->backend, weights->loader,
                                        weights->shelf,  first_place_of(model, block),      next };
        expert_table_init(table);
        next = devmem_at(next, addresses_bytes(block));
    }
    return 0;
}

struct arrival {
    struct errand errand;
    struct stashed **trunk;
    bool whole;
};

static void end_arrival(struct weights *weights, bool arrived)
{
    AUTO_FREE struct arrival *arrival = TAKE(weights->arrival);
    free(arrival->errand.transfers.each);
    release_all(arrival->trunk, weights->portion.model->weight_count, true);
    for (struct expert_table *table = weights->tables; arrival->whole && table < tables_end(weights); table++)
        for (int i = 0; i < table->slot_count; i++)
            expert_table_settle(table, &table->slots[i], arrived);
}

int weights_begin(struct portion portion, struct account *account, struct shelf *shelf, uint64_t expert_room,
                  struct load_watch *watch, struct weights **ret, struct err *err)
{
    AUTO(weights) *weights = xcalloc(1, sizeof *weights);
    *weights = (struct weights){ portion, account, shelf };
    weights->places = xcalloc(portion.model->weight_count, sizeof *weights->places);
    weights->tables = xcalloc(portion.model->block_count, sizeof *weights->tables);
    if (loader_new(account->ledger->backend, &weights->loader, err) < 0)
        return -1;

    struct arrival *arrival = weights->arrival = xcalloc(1, sizeof *arrival);
    struct transfers *transfers = &arrival->errand.transfers;
    arrival->trunk = xcalloc(portion.model->weight_count, sizeof *arrival->trunk);
    if (place_trunk(weights, arrival->trunk, transfers, err) < 0 || weights_resize(weights, expert_room, err) < 0) {
        end_arrival(weights, false);
        return -1;
    }
    arrival->whole = weights->expert_room == weights_expert_bytes(portion).most;
    for (struct expert_table *table = weights->tables; arrival->whole && table < tables_end(weights); table++)
        for (int i = 0; i < table->slot_count; i++)
            expert_table_assign(table, &table->slots[i], i, KEEP_NOT, transfers);
    if ((arrival->errand.watch = watch))
        watch->total += transfers_bytes(transfers);
    loader_submit(weights->loader, &arrival->errand);
    *ret = TAKE(weights);
    return 0;
}

int weights_await(struct weights *weights, int ms, struct err *err)
{
    if (!weights->arrival)
        return 1;
    struct errand *errand = &weights->arrival->errand;
    if (!loader_wait(weights->loader, errand, ms))
        return 0;
    bool arrived = !errand->fault.code;
    if (!arrived)
        *err = errand->fault;
    end_arrival(weights, arrived);
    return arrived ? 1 : -1;
}

void weights_free(struct weights *weights)
{
    if (!weights)
        return;
    if (weights->arrival) {
        loader_cancel(weights->loader, &weights->arrival->errand);
        end_arrival(weights, false);
    }
    for (struct expert_table *table = weights->tables; table < tables_end(weights); table++) {
        promotion_poll(table, -1);
        expert_table_done(table, weights->account);
    }
    loader_free(weights->loader);
    account_release(weights->account, &weights->trunk);
    free(weights->tables);
    free(weights->places);
    free(weights);
}

struct matrix weights_matrix(const struct weights *weights, struct linear linear)
{
    struct matrix matrix = source_shape(&weights->portion.model->weights[linear.matrix].source);
    matrix.panels = weights->places[linear.matrix];
    matrix.bias = weights->places[linear.bias];
    return matrix;
}

struct norm weights_norm(const struct weights *weights, struct rms_norm norm)
{
    return (struct norm){ weights->places[norm.gain], norm.epsilon };
}

struct mlp weights_mlp(const struct weights *weights, const struct dense *dense)
{
    return (struct mlp){ weights_matrix(weights, dense->gate), weights_matrix(weights, dense->up),
                         weights_matrix(weights, dense->down), dense->activation };
}

struct attend_op weights_attend_op(const struct weights *weights, const struct attention *attention)
{
    return (struct attend_op){
        .heads = attention->heads,
        .q_norm = weights_norm(weights, attention->q_norm),
        .k_norm = weights_norm(weights, attention->k_norm),
        .frequencies = attention->rope.frequencies,
        .rotary = attention->rope.size,
        .rotary_gain = attention->rope.gain,
        .scale = attention->scale,
        .window = attention->window,
        .sinks = weights->places[attention->sinks],
    };
}
