/* Sparse attention. The indexer stores its keys, pools those of each finished block, and selects each row's best
 * blocks. Attention then gathers those blocks into a page of scratch, one page after another, for the usual kernel. */
#include "kernels/cpu/ops.h"
#include "kernels/cpu/rope.h"

#include <string.h>

struct job {
    struct cpu *cpu;
    const struct select_op *op;
    struct place {
        struct devmem *const *pages;
        int position;
    } places[BATCH_MAX_ROWS];
};

static struct page_index index_at(const struct job *job, int row)
{
    const struct place *place = &job->places[row];
    return page_index(job->cpu->isa->page_encoding, &job->op->heads, place->pages[place->position / PAGE_POSITIONS]);
}

static void rotate_to(const struct job *job, int position, float *heads, int count, const struct norm *norm)
{
    const struct select_op *op = job->op;
    struct rotation rotation;
    rotation_at(&rotation, op->frequencies, op->rotary, op->rotary_gain, (struct pos2d){ position, position });
    for (int head = 0; head < count; head++)
        norm_and_rotate(job->cpu->isa, heads + head * op->heads.index_dim, op->heads.index_dim, norm, &rotation);
}

static void store_key(struct cpu *cpu, const void *context, int row)
{
    const struct job *job = context;
    struct matrix keys = index_at(job, row).positions;
    cpu->isa->store_kv(&keys, &(struct matrix){ 0 }, job->places[row].position % PAGE_POSITIONS,
                       (const float *)job->op->k + (size_t)row * keys.cols, NULL);
}

/* Does nothing unless the row is the last of its block. */
static void pool_block(struct cpu *cpu, const void *context, int row)
{
    const struct job *job = context;
    int size = job->op->heads.index_block, first = job->places[row].position + 1 - size;
    if (first < 0 || first % size)
        return;
    struct page_index index = index_at(job, row);
    float mean[MAX_HEAD_DIM] = { 0 }, key[MAX_HEAD_DIM];
    for (int i = 0; i < size; i++) {
        matrix_unpack_row(&index.positions, first % PAGE_POSITIONS + i, key);
        cpu->isa->accumulate(mean, key, 1 / (float)size, index.positions.cols);
    }
    rotate_to(job, first, mean, 1, &job->op->k_norm);
    cpu->isa->store_kv(&index.blocks, &(struct matrix){ 0 }, first % PAGE_POSITIONS / size, mean, NULL);
}

/* Scores are never negative, so their bits sort as they do. NaN sorts last or first, and either will do. */
static uint32_t bits_of(float score)
{
    uint32_t bits;
    memcpy(&bits, &score, sizeof bits);
    return bits;
}

/* Lists the `wanted` highest of more scores than that, by a radix selection of the lowest score to be listed. */
static void list_best(const float *scores, int count, int wanted, int32_t *best)
{
    uint32_t lowest = 0, known = 0;
    int ties = wanted; /* how many to list of the scores whose known bits are those of `lowest` */
    for (int shift = 24; shift >= 0; shift -= 8) {
        int histogram[256] = { 0 }, digit = 255;
        for (int i = 0; i < count; i++)
            if ((bits_of(scores[i]) & known) == lowest)
                histogram[bits_of(scores[i]) >> shift & 255]++;
        while (histogram[digit] < ties)
            ties -= histogram[digit--];
        lowest |= (uint32_t)digit << shift;
        known |= 255u << shift;
    }
    for (int i = 0; i < count; i++)
        if (bits_of(scores[i]) > lowest || (bits_of(scores[i]) == lowest && ties-- > 0))
            *best++ = i;
}

static void select_row(void *context, int row, int thread)
{
    const struct job *job = context;
    const struct select_op *op = job->op;
    int position = job->places[row].position, count = index_blocks(&op->heads, position);
    if (count <= op->top_k)
        return;
    float *q = (float *)op->q + (size_t)row * op->index_heads * op->heads.index_dim;
    float *scores = job->cpu->scratch[thread].block_scores;
    rotate_to(job, position, q, op->index_heads, &op->q_norm);
    struct index_scoring scoring = { &op->heads, job->places[row].pages, q, op->index_heads, count, scores };
    job->cpu->isa->score_blocks(&scoring, &job->cpu->scratch[thread]);
    list_best(scores, count, op->top_k, (int32_t *)op->selected + (size_t)row * op->top_k);
}

void cpu_select(struct backend *backend, const struct select_op *op)
{
    struct job job = { cpu_of(backend), op };
    int rows = 0;
    for (const struct span *span = op->spans; span < op->spans + op->span_count; span++)
        for (int i = 0; i < span->rows; i++)
            job.places[rows++] = (struct place){ span->pages, span->position + i };
    cpu_each_row(job.cpu, rows, store_key, &job);
    cpu_each_row(job.cpu, rows, pool_block, &job);
    pool_run(job.cpu->pool, select_row, &job, rows);
}

/* Copies `count` runs of `bytes`. It is inlined with the usual sizes as constants. */
static inline void copy_runs(char *to, const char *from, size_t bytes, int count, size_t stride)
{
    for (int i = 0; i < count; i++)
        memcpy(to + i * stride, from + i * stride, bytes);
}

/* Copies the keys and values of `count` positions, which lie within one panel, from one page to another. */
static void copy_positions(const struct page_head *to, int to_slot, const struct page_head *from, int from_slot,
                           int count)
{
    size_t unit = element_bytes(to->keys.encoding.values, 1), bytes = count * unit;
    char *keys = (char *)to->keys.panels + element_at(&to->keys, to_slot, 0) * unit;
    char *values = (char *)to->values.panels + element_at(&to->values, 0, to_slot) * unit;
    const char *own_keys = (const char *)from->keys.panels + element_at(&from->keys, from_slot, 0) * unit;
    const char *own_values = (const char *)from->values.panels + element_at(&from->values, 0, from_slot) * unit;
    int panels = howmany(to->values.rows, PANEL);
    if (bytes == 8) {
        copy_runs(keys, own_keys, 8, to->keys.cols, PANEL * unit);
        copy_runs(values, own_values, (size_t)8 * PANEL, panels, unit * PANEL * PAGE_POSITIONS);
    } else {
        copy_runs(keys, own_keys, bytes, to->keys.cols, PANEL * unit);
        copy_runs(values, own_values, bytes * PANEL, panels, unit * PANEL * PAGE_POSITIONS);
    }
}

/* Fills the scratch's page with the selected positions `keys`, which start at a page. */
static void gather_page(const struct isa *isa, const struct queries *queries, struct selection selection,
                        struct range keys, struct devmem *page)
{
    int size = queries->heads->index_block, run = MIN(size, PANEL);
    struct page_head to = page_head(isa->page_encoding, queries->heads, page, 0);
    for (int slot = 0; slot < keys.count; slot += run) {
        int rank = (keys.first + slot) / size;
        int position = (rank < selection.count ? selection.blocks[rank] : selection.unfinished) * size + slot % size;
        struct page_head from =
            page_head(isa->page_encoding, queries->heads, queries->pages[position / PAGE_POSITIONS], queries->kv_head);
        copy_positions(&to, slot, &from, position % PAGE_POSITIONS, run);
    }
}

void cpu_attend_selected(const struct isa *isa, struct queries *queries, struct selection selection,
                         struct thread_scratch *scratch)
{
    int size = queries->heads->v_head_dim;
    struct devmem *page = (struct devmem *)scratch->page;
    struct queries gathered = *queries;
    gathered.pages = &page;
    gathered.kv_head = 0;
    for (int i = 0; i < queries->count; i++) {
        gathered.each[i].out = scratch->sums[ITEM_TOKENS - 1 - i]; /* the kernel uses only the first lines */
        memset(queries->each[i].out, 0, size * sizeof(float));
        queries->each[i].peak = -INFINITY;
        queries->each[i].total = 0;
    }
    struct range all = queries->each->keys;
    for (int at = all.first; at < all.first + all.count; at += PAGE_POSITIONS) {
        struct range keys = { at, MIN(PAGE_POSITIONS, all.first + all.count - at) };
        gather_page(isa, queries, selection, keys, page);
        for (int i = 0; i < queries->count; i++)
            gathered.each[i].keys = (struct range){ 0, keys.count };
        isa->attend(&gathered, scratch);
        for (int i = 0; i < queries->count; i++) {
            struct query *query = &queries->each[i], *part = &gathered.each[i];
            if (part->peak > query->peak) {
                float decay = expf(query->peak - part->peak);
                for (int j = 0; j < size; j++)
                    query->out[j] *= decay;
                query->total *= decay;
                query->peak = part->peak;
            }
            float weight = expf(part->peak - query->peak);
            isa->accumulate(query->out, part->out, weight, size);
            query->total += weight * part->total;
        }
    }
}
