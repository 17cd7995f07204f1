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
    encoding_unpack_row(matrix->encoding, matrix->panels, matrix->cols, row, weights);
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
            float *y = &matmul->y[(size_t)(tokens.first + t) * matmul->matrix.rows + row];
            *y = (matmul->add ? *y : 0) + matmul->scale * activate(matmul->activation, gates[t], values[t]);
        }
    }
    free(weights);
}

static float score(const struct queries *queries, const struct query *query, int position, float *key)
{
    struct page_head head =
        page_head(paged, queries->heads, queries->pages[position / PAGE_POSITIONS], queries->kv_head);
    encoding_unpack_row(paged, head.keys.panels, head.keys.cols, position % PAGE_POSITIONS, key);
    return queries->scale * dot(query->q, key, head.keys.cols);
}

static void attend(struct queries *queries, struct thread_scratch *scratch)
{
    for (struct query *query = queries->each; query < queries->each + queries->count; query++) {
        int end = query->keys.first + query->keys.count;
        query->peak = -INFINITY;
        for (int at = query->keys.first; at < end; at++)
            query->peak = fmaxf(query->peak, score(queries, query, at, scratch->inputs[0]));

        query->total = 0;
        memset(query->out, 0, queries->heads->v_head_dim * sizeof *query->out);
        for (int at = query->keys.first; at < end; at++) {
            float weight = expf(score(queries, query, at, scratch->inputs[0]) - query->peak);
            struct matrix values =
                page_head(paged, queries->heads, queries->pages[at / PAGE_POSITIONS], queries->kv_head).values;
            query->total += weight;
            for (int i = 0; i < values.rows; i++)
                query->out[i] += weight * ((const float *)values.panels)[element_at(&values, i, at % PAGE_POSITIONS)];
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

static void elementwise(const struct elementwise_op *op, const float *x, const float *y, float *out)
{
    for (int i = 0; i < op->width; i++) {
        float value = x ? x[op->broadcast ? 0 : i] : 1;
        if (op->unary != UNARY_IDENTITY)
            value = op->unary == UNARY_SIGMOID ? sigmoid(value) : tanhf(value);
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

const struct isa isa_reference = { "reference", "reference", { ELEMENT_F32 }, NULL,
                                   run_matmul,  attend,      scan_step,       silu,
                                   norm,        accumulate,  elementwise,     store_kv };
