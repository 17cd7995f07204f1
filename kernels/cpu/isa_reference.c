/* The scalar F32 kernels that all others are tested against. They are written to be clear rather than fast. */
#include "kernels/cpu/isa.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const struct encoding paged = { ELEMENT_F32 };

static float dot(const float *a, const float *b, int size)
{
    float sums[4] = { 0 }; /* four partial sums lose less to rounding than one */
    int i = 0;
    for (; i + 4 <= size; i += 4)
        for (int j = 0; j < 4; j++)
            sums[j] += a[i + j] * b[i + j];
    for (; i < size; i++)
        sums[0] += a[i] * b[i];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

/* out[t] = one row of the matrix times each token's input, plus its bias. */
static void multiply_row(const struct matmul *matmul, const struct matrix *matrix, int row, struct range tokens,
                         float *weights, float *out)
{
    matrix_unpack_row(matrix, row, weights);
    float bias = matrix->bias ? ((const float *)matrix->bias)[row] : 0;
    for (int t = 0; t < tokens.count; t++)
        out[t] = dot(weights, matmul_input(matmul, tokens.first + t), matrix->cols) + bias;
}

static float sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

/* The comparisons let NaN through. */
static float activate(struct activation activation, float gate, float up)
{
    switch (activation.kind) {
    case ACTIVATION_SWIGLU:
        return gate * sigmoid(gate) * up;
    case ACTIVATION_CLAMPED:
        gate = gate > activation.limit ? activation.limit : gate;
        up = fabsf(up) > activation.limit ? copysignf(activation.limit, up) : up;
        return gate * sigmoid(activation.slope * gate) * (up + 1);
    case ACTIVATION_RELU2:
        return up < 0 ? 0 : up * up;
    case ACTIVATION_GELU:
        return up * erfcf(-up * (float)M_SQRT1_2) / 2;
    case ACTIVATION_GEGLU:
        return gate * erfcf(-gate * (float)M_SQRT1_2) / 2 * up;
    case ACTIVATION_GEGLU_TANH:
        return gate * sigmoid(GELU_TANH_LOGIT(gate)) * up;
    default:
        return up;
    }
}

static void run_matmul(const struct matmul *matmul, struct range rows, struct range tokens,
                       struct thread_scratch *scratch)
{
    float *weights = calloc(matmul->matrix.cols, sizeof *weights), *values = scratch->sums[0],
          *gates = scratch->sums[1];
    if (!weights)
        abort();
    for (int row = rows.first; row < rows.first + rows.count; row++) {
        multiply_row(matmul, &matmul->matrix, row, tokens, weights, values);
        if (matmul->gate.rows)
            multiply_row(matmul, &matmul->gate, row, tokens, weights, gates);
        for (int t = 0; t < tokens.count; t++) {
            float *y = matmul_output(matmul, tokens.first + t) + row;
            *y = (matmul->add ? *y : 0) + matmul->scale * activate(matmul->activation, gates[t], values[t]);
        }
    }
    free(weights);
}

static float score(const struct queries *queries, const struct query *query, int position)
{
    float key[MAX_LATENT_HEAD_DIM];
    struct page_head head =
        page_head(paged, queries->heads, queries->pages[position / PAGE_POSITIONS], queries->kv_head);
    matrix_unpack_row(&head.keys, position % PAGE_POSITIONS, key);
    return queries->scale * dot(query->q, key, head.keys.cols);
}

static float value_at(const struct queries *queries, int position, int index)
{
    const struct heads *heads = queries->heads;
    struct page_head head = page_head(paged, heads, queries->pages[position / PAGE_POSITIONS], queries->kv_head);
    int slot = position % PAGE_POSITIONS, first = heads->head_dim - heads->v_head_dim;
    return heads->latent ? ((const float *)head.keys.panels)[element_at(&head.keys, slot, first + index)]
                         : ((const float *)head.values.panels)[element_at(&head.values, index, slot)];
}

static void attend(struct queries *queries, struct thread_scratch *scratch)
{
    (void)scratch;
    for (struct query *query = queries->each; query < queries->each + queries->count; query++) {
        int end = query->keys.first + query->keys.count;
        query->peak = -INFINITY;
        for (int at = query->keys.first; at < end; at++)
            query->peak = fmaxf(query->peak, score(queries, query, at));

        query->total = 0;
        memset(query->out, 0, queries->heads->v_head_dim * sizeof *query->out);
        for (int at = query->keys.first; at < end; at++) {
            float weight = expf(score(queries, query, at) - query->peak);
            query->total += weight;
            for (int i = 0; i < queries->heads->v_head_dim; i++)
                query->out[i] += weight * value_at(queries, at, i);
        }
    }
}

static void scan_step(const struct recurrence *r)
{
    struct matrix shape = { paged, r->size, r->states };
    for (int row = 0; row < r->size; row++) {
        r->y[row] = r->D * r->x[row];
        for (int col = 0; col < r->states; col++) {
            float *state = &r->state[element_at(&shape, row, col)];
            *state = r->decay * *state + r->step * r->x[row] * r->b[col];
            r->y[row] += *state * r->c[col];
        }
    }
}

static void score_blocks(const struct index_scoring *scoring, struct thread_scratch *scratch)
{
    int size = scoring->heads->index_dim, per_page = PAGE_POSITIONS / scoring->heads->index_block;
    for (int block = 0; block < scoring->count; block++) {
        struct matrix keys = page_index(paged, scoring->heads, scoring->pages[block / per_page]).blocks;
        matrix_unpack_row(&keys, block % per_page, scratch->inputs[0]);
        scoring->scores[block] = 0;
        for (int head = 0; head < scoring->index_heads; head++)
            scoring->scores[block] += fmaxf(dot(scoring->q + head * size, scratch->inputs[0], size), 0);
    }
}

static void convolve(const struct conv_run *run)
{
    int kept = (run->taps - 1) * run->dilation;
    for (int channel = 0; channel < run->channels; channel++) {
        float *history = run->history + channel;
        const float *kernel = run->kernel + channel * run->taps;
        for (int row = 0; row < run->rows; row++) {
            float *x = run->x + row * run->x_stride + channel;
            float sum = kernel[run->taps - 1] * *x + (run->bias ? run->bias[channel] : 0);
            for (int tap = 0; tap < run->taps - 1; tap++)
                sum += kernel[tap] * history[run->history_stride * tap * run->dilation];
            for (int i = 0; i < kept; i++)
                history[i * run->history_stride] = i + 1 < kept ? history[(i + 1) * run->history_stride] : *x;
            *x = run->silu ? sum * sigmoid(sum) : sum;
        }
    }
}

/* The delta rule as it is defined, one row after another. */
static void delta_chunk(const struct delta_chunk *chunk)
{
    for (int row = 0; row < chunk->rows; row++) {
        const float *q = chunk->q + row * chunk->stride, *k = chunk->k + row * chunk->stride;
        float decay = expf(chunk->log_decay[row]);
        for (int col = 0; col < chunk->value_dim; col++) {
            float *state = chunk->state + col / DELTA_STRIP * DELTA_STRIP * chunk->key_dim + col % DELTA_STRIP;
            float recalled = 0, out = 0;
            for (int i = 0; i < chunk->key_dim; i++)
                recalled += k[i] * (state[i * DELTA_STRIP] *= decay);
            float delta = chunk->beta[row] * (chunk->v[row * chunk->stride + col] - recalled);
            for (int i = 0; i < chunk->key_dim; i++)
                out += q[i] * (state[i * DELTA_STRIP] += k[i] * delta);
            chunk->out[row * chunk->out_stride + col] = out;
        }
    }
}

static void silu(float *x, int size)
{
    for (int i = 0; i < size; i++)
        x[i] *= sigmoid(x[i]);
}

static void norm(float *out, const float *x, const float *gain, int size, float epsilon)
{
    float scale = 1 / sqrtf(dot(x, x, size) / (float)size + epsilon);
    for (int i = 0; i < size; i++)
        out[i] = x[i] * scale * gain[i];
}

static void accumulate(float *sum, const float *x, float scale, int size)
{
    for (int i = 0; i < size; i++)
        sum[i] += scale * x[i];
}

static float unary(enum unary kind, float x)
{
    switch (kind) {
    case UNARY_SIGMOID:
        return sigmoid(x);
    case UNARY_TANH:
        return tanhf(x);
    case UNARY_GELU_TANH:
        return x * sigmoid(GELU_TANH_LOGIT(x));
    case UNARY_SIGNED_SQRT:
        return x == 0 ? 0 : copysignf(sqrtf(fabsf(x) < SIGNED_SQRT_FLOOR ? SIGNED_SQRT_FLOOR : fabsf(x)), x);
    default:
        return x;
    }
}

static void elementwise(const struct elementwise_op *op, const float *x, const float *y, float *out)
{
    for (int i = 0; i < op->width; i++) {
        float value = unary(op->unary, x ? x[op->broadcast ? 0 : i] : 1);
        out[i] = op->scale * value * (y ? y[i] : 1) + (op->add ? out[i] : 0);
    }
}

static void store_kv(const struct matrix *keys, const struct matrix *values, int slot, const float *k, const float *v)
{
    for (int i = 0; i < keys->cols; i++)
        ((float *)keys->panels)[element_at(keys, slot, i)] = k[i];
    for (int i = 0; i < values->rows; i++)
        ((float *)values->panels)[element_at(values, i, slot)] = v[i];
}

const struct isa isa_reference = { "reference", "reference", { ELEMENT_F32 }, NULL, ISA_KERNELS };
