#include "engine/memory/cpu_experts.h"

/* Offsets into the scratch, which holds the batch's input and then one expert's input, hidden and output rows. */
struct scratch_layout {
    size_t batch, x, hidden, out, workspace, end;
};

static struct scratch_layout scratch_layout_for(size_t outer, size_t width)
{
    struct scratch_layout at = { 0 };
    at.x = roundup(CPU_EXPERTS_MAX_BATCH * outer * sizeof(float), 64);
    at.hidden = at.x + roundup(CPU_EXPERT_MAX_ROWS * outer * sizeof(float), 64);
    at.out = at.hidden + roundup(CPU_EXPERT_MAX_ROWS * width * sizeof(float), 64);
    at.workspace = at.out + at.hidden - at.x;
    at.end = at.workspace + CPU_EXPERT_MAX_ROWS * workspace_bytes((int)MAX(outer, width));
    return at;
}

size_t cpu_experts_bytes(struct layer_range range)
{
    size_t bytes = 0;
    EACH_BLOCK (block, range)
        if (block->mixer == MIXER_MOE)
            bytes = MAX(bytes, scratch_layout_for(block->moe.hidden_size, block->moe.intermediate_size).end);
    return bytes;
}

void cpu_experts_take(struct cpu_experts *cpu_experts, struct expert_stream *stream, struct backend *device,
                      const struct experts_op *op)
{
    if (!cpu_experts->account || stream->is_prefill || op->input.rows > CPU_EXPERTS_MAX_BATCH)
        return;
    struct expert_cache *cache = stream->cache;
    int kept = 0;
    for (int i = 0; i < stream->pending_count; i++) {
        struct needed_expert needed_expert = stream->pending[i];
        int slot = cache->slot_of[needed_expert.expert];
        bool missing = (slot < 0 || !cache->slots[slot].ready) && needed_expert.rows <= CPU_EXPERT_MAX_ROWS;
        struct host_copy *weights = missing ? expert_cache_find_host_copy(cache, needed_expert.expert) : NULL;
        if (weights)
            cpu_experts->experts[cpu_experts->count++] = (struct cpu_expert){ needed_expert.expert, weights };
        else
            stream->pending[kept++] = needed_expert;
    }
    stream->pending_count = kept;
    if (cpu_experts->count)
        device->download(device, cpu_experts->memory.at, op->input.x,
                         sizeof(float) * op->input.rows * op->shape.up.cols);
}

static void run_expert(const struct cpu_experts *cpu_experts, struct cpu_expert cpu_expert, struct backend *device,
                       const struct experts_op *op, const struct choice *choices)
{
    struct backend *host = cpu_experts->account->budget->backend;
    struct devmem *memory = cpu_experts->memory.at;
    struct scratch_layout at = scratch_layout_for(op->shape.up.cols, op->shape.up.rows);
    size_t row_bytes = op->shape.up.cols * sizeof(float);
    int own[CPU_EXPERT_MAX_ROWS], count = 0;
    for (int i = 0; i < op->input.rows * op->active && count < CPU_EXPERT_MAX_ROWS; i++) {
        if (choices[i].expert != cpu_expert.expert)
            continue;
        memcpy(devmem_at(memory, at.x + count * row_bytes), devmem_at(memory, i / op->active * row_bytes), row_bytes);
        own[count++] = i;
    }

    struct mlp_op mlp = { { devmem_at(memory, at.x), count, devmem_at(memory, at.workspace) },
                          op->shape,
                          1,
                          devmem_at(memory, at.hidden),
                          memset(devmem_at(memory, at.out), 0, count * row_bytes) };
    mlp_place(&mlp.mlp, host_copy_bytes(cpu_expert.weights));
    host->mlp(host, &mlp);
    for (int i = 0; i < count; i++)
        device->upload(device, devmem_at(op->results, own[i] * row_bytes), devmem_at(mlp.out, i * row_bytes),
                       row_bytes);
}

void cpu_experts_run(struct cpu_experts *cpu_experts, struct backend *device, const struct experts_op *op,
                     const struct choice *choices)
{
    for (int i = 0; i < cpu_experts->count; i++) {
        run_expert(cpu_experts, cpu_experts->experts[i], device, op, choices);
        host_copy_release(cpu_experts->experts[i].weights, true);
    }
    cpu_experts->count = 0;
}
