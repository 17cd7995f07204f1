#include "engine/memory/cpu_experts.h"

/* The assistant's memory: a batch's input, and one expert's rows on their way. */
struct bench {
    size_t batch, x, hidden, out, spare, end;
};

static struct bench bench_for(size_t outer, size_t width)
{
    struct bench at = { 0 };
    at.x = roundup(ASSIST_BATCH_ROWS * outer * sizeof(float), 64);
    at.hidden = at.x + roundup(ASSIST_EXPERT_ROWS * outer * sizeof(float), 64);
    at.out = at.hidden + roundup(ASSIST_EXPERT_ROWS * width * sizeof(float), 64);
    at.spare = at.out + at.hidden - at.x;
    at.end = at.spare + ASSIST_EXPERT_ROWS * spare_bytes((int)MAX(outer, width));
    return at;
}

size_t assist_bytes(struct portion portion)
{
    size_t bytes = 0;
    EACH_BLOCK (block, portion)
        if (block->mixer == MIXER_MIXTURE)
            bytes = MAX(bytes, bench_for(block->mixture.outer, block->mixture.width).end);
    return bytes;
}

void assist_take(struct assistant *assistant, struct rounds *rounds, struct backend *device,
                 const struct experts_op *op)
{
    if (!assistant->account || rounds->streaming || op->input.rows > ASSIST_BATCH_ROWS)
        return;
    struct expert_table *table = rounds->table;
    int kept = 0;
    for (int i = 0; i < rounds->left_count; i++) {
        struct demand demand = rounds->left[i];
        int slot = table->slot_of[demand.expert];
        bool missing = (slot < 0 || !table->slots[slot].ready) && demand.rows <= ASSIST_EXPERT_ROWS;
        struct stashed *weights = missing ? expert_table_find_stashed(table, demand.expert) : NULL;
        if (weights)
            assistant->experts[assistant->count++] = (struct assisted){ demand.expert, weights };
        else
            rounds->left[kept++] = demand;
    }
    rounds->left_count = kept;
    if (assistant->count)
        device->download(device, assistant->memory.at, op->input.x, sizeof(float) * op->input.rows * op->shape.up.cols);
}

static void run_expert(const struct assistant *assistant, struct assisted assisted, struct backend *device,
                       const struct experts_op *op, const struct choice *choices)
{
    struct backend *host = assistant->account->ledger->backend;
    struct devmem *memory = assistant->memory.at;
    struct bench at = bench_for(op->shape.up.cols, op->shape.up.rows);
    size_t row_bytes = op->shape.up.cols * sizeof(float);
    int own[ASSIST_EXPERT_ROWS], count = 0;
    for (int i = 0; i < op->input.rows * op->active && count < ASSIST_EXPERT_ROWS; i++) {
        if (choices[i].expert != assisted.expert)
            continue;
        memcpy(devmem_at(memory, at.x + count * row_bytes), devmem_at(memory, i / op->active * row_bytes), row_bytes);
        own[count++] = i;
    }

    struct mlp_op mlp = { { devmem_at(memory, at.x), count, devmem_at(memory, at.spare) },
                          op->shape,
                          1,
                          devmem_at(memory, at.hidden),
                          memset(devmem_at(memory, at.out), 0, count * row_bytes) };
    mlp_place(&mlp.mlp, stashed_bytes(assisted.weights));
    host->mlp(host, &mlp);
    for (int i = 0; i < count; i++)
        device->upload(device, devmem_at(op->results, own[i] * row_bytes), devmem_at(mlp.out, i * row_bytes),
                       row_bytes);
}

void assist_run(struct assistant *assistant, struct backend *device, const struct experts_op *op,
                const struct choice *choices)
{
    for (int i = 0; i < assistant->count; i++) {
        run_expert(assistant, assistant->experts[i], device, op, choices);
        stashed_release(assistant->experts[i].weights, true);
    }
    assistant->count = 0;
}
