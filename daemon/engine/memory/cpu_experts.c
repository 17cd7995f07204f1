#include "engine/memory/cpu_experts.h"

#include <math.h>

/* One cpu_experts_run() ends with the first expert to pass this estimated time. */
static const double STEP_SECONDS = 0.01;

/* Offsets into the scratch, which holds the batch's input and then one expert's input, hidden and output rows. */
struct scratch_layout {
    size_t batch, x, hidden, out, workspace, end;
};

static struct scratch_layout scratch_layout_for(size_t outer, size_t width)
{
    struct scratch_layout at = { 0 };
    at.x = roundup(BATCH_MAX_ROWS * outer * sizeof(float), 64);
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

/* The CPU is bound by reading the weights or by multiplying them. Each row's result must also reach the GPU. */
static double seconds_on_cpu(const struct miss_rates *rates, const struct expert_cache *cache, int rows)
{
    const struct mlp_weights *shape = &cache->shape;
    double macs = (double)(shape->gate.rows + 2 * shape->up.rows) * shape->up.cols;
    return fmax((double)cache->expert_bytes / rates->computed, rows * macs / rates->macs) +
           (double)(sizeof(float) * rows * shape->up.cols) / rates->copied;
}

/* The time to copy `copies` experts while the CPU computes others for `computing` seconds. A copy is read and written
 * on its way through a staging buffer, so it also costs the CPU as much of RAM's bandwidth as two experts of one row.
 */
static double seconds_for_both(const struct miss_rates *rates, const struct expert_cache *cache, int copies,
                               double computing)
{
    double bytes = (double)copies * (double)cache->expert_bytes, copying = bytes / rates->copied;
    return fmax(copying, computing + fmin(2 * bytes / rates->computed, copying));
}

/* How many experts at the head of the list are better copied, given that `copies` others must be. */
static int count_better_copied(const struct miss_rates *rates, const struct expert_cache *cache,
                               const struct cpu_expert_list *list, int copies)
{
    double computing = 0;
    for (int i = 0; i < list->count; i++)
        computing += seconds_on_cpu(rates, cache, list->experts[i].needed.rows);
    int count = 0;
    for (; count < list->count; count++) {
        double rest = computing - seconds_on_cpu(rates, cache, list->experts[count].needed.rows);
        if (seconds_for_both(rates, cache, copies + count + 1, rest) >=
            seconds_for_both(rates, cache, copies + count, computing))
            break;
        computing = rest;
    }
    return count;
}

static void download_input(struct cpu_experts *cpu_experts, const struct cpu_expert_list *list, struct backend *device,
                           const struct experts_op *op)
{
    device->download(device, cpu_experts->memory.at, op->input.x, sizeof(float) * op->input.rows * op->shape.up.cols);
    cpu_experts->input_of = list;
}

/* The stream's experts are in order, those with most rows first, and so the list's are too. */
void cpu_experts_take(struct cpu_experts *cpu_experts, struct cpu_expert_list *list, struct expert_stream *stream,
                      const struct experts_op *op)
{
    if (!cpu_experts->account)
        return;
    struct expert_cache *cache = stream->cache;
    int kept = 0, copies = 0;
    for (int i = 0; i < stream->pending_count; i++) {
        struct needed_expert needed = stream->pending[i];
        int slot = cache->slot_of[needed.expert];
        bool able = (slot < 0 || !cache->slots[slot].ready) && needed.rows <= CPU_EXPERT_MAX_ROWS;
        struct host_copy *weights = able ? expert_cache_find_host_copy(cache, needed.expert) : NULL;
        if (weights)
            list->experts[list->count++] = (struct cpu_expert){ needed, weights };
        else
            stream->pending[kept++] = needed;
        copies += slot < 0 && !weights;
    }

    int copied = count_better_copied(&cpu_experts->rates, cache, list, copies);
    for (int i = 0; i < copied; i++) {
        stream->pending[kept++] = list->experts[i].needed;
        host_copy_release(list->experts[i].weights, true);
    }
    stream->pending_count = kept;
    list->count -= copied;
    memmove(list->experts, list->experts + copied, list->count * sizeof *list->experts);
    if (list->count)
        download_input(cpu_experts, list, cache->backend, op);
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
        if (choices[i].expert != cpu_expert.needed.expert)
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

/* While experts are being copied it computes just one, so that the stream can start the next copies on time. */
void cpu_experts_run(struct cpu_experts *cpu_experts, struct cpu_expert_list *list, const struct expert_stream *stream,
                     const struct experts_op *op, const struct choice *choices)
{
    const struct expert_cache *cache = stream->cache;
    if (cpu_experts->input_of != list)
        download_input(cpu_experts, list, cache->backend, op);
    double seconds = 0;
    do {
        struct cpu_expert cpu_expert = list->experts[--list->count];
        run_expert(cpu_experts, cpu_expert, cache->backend, op, choices);
        host_copy_release(cpu_expert.weights, true);
        seconds += seconds_on_cpu(&cpu_experts->rates, cache, cpu_expert.needed.rows);
    } while (list->count && !stream->pending_count && seconds < STEP_SECONDS);
}

void cpu_expert_list_clear(struct cpu_expert_list *list)
{
    while (list->count)
        host_copy_release(list->experts[--list->count].weights, true);
}
