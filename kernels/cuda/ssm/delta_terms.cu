/* The first phase of Gated DeltaNet's chunks: finds one head's terms for one chunk, in F32. No chunk waits for another,
 * so this takes the triangular solve out of the recurrence. A thread has one pair of rows, t and j. */
#include "kernels/cuda/ssm/delta.cuh"

static constexpr int THREADS = CHUNK_ROWS * CHUNK_ROWS;

/* Rows past the chunk's end are zeros. An odd number of float4 in a row puts any eight rows in different banks. */
struct shared_terms {
    float k[CHUNK_ROWS][MAX_DELTA_DIM + 4], q[CHUNK_ROWS][MAX_DELTA_DIM + 4];
    float lower[CHUNK_ROWS][CHUNK_ROWS]; /* the weight with which u[j] is taken from u[t], for j < t */
    float log_decays[CHUNK_ROWS], betas[CHUNK_ROWS];
};

DEVICE void load_chunk(const delta_arguments &a, shared_terms &shared, delta_rows rows, int head)
{
    int t = threadIdx.x / CHUNK_ROWS;
    bool is_real = t < rows.count;
    const float *x = a.qkv + (size_t)(rows.first + (is_real ? t : 0)) * a.stride;
    head_columns columns = columns_of(a, head);
#pragma unroll 8
    for (int at = threadIdx.x % CHUNK_ROWS; at < roundup(a.key_dim, 4); at += CHUNK_ROWS) {
        shared.k[t][at] = is_real && at < a.key_dim ? x[columns.k + at] : 0;
        shared.q[t][at] = is_real && at < a.key_dim ? x[columns.q + at] : 0;
    }
    if (int row = threadIdx.x; row < CHUNK_ROWS) {
        shared.log_decays[row] = row < rows.count ? log_decay_of(a, rows.first + row, head) : 0;
        shared.betas[row] = row < rows.count ? beta_of(a, rows.first + row, head) : 0;
    }
}

DEVICE void add_dot(float &sum, float4 x, float4 y)
{
    sum = sum + x.x * y.x + x.y * y.y + x.z * y.z + x.w * y.w;
}

/* The decay over the rows after `from`, up to `to`. A difference of running sums would lose small ones to a huge one.
 */
DEVICE float decay_between(const shared_terms &shared, int from, int to)
{
    float sum = 0;
#pragma unroll
    for (int row = 0; row < CHUNK_ROWS; row++)
        sum += row > from && row <= to ? shared.log_decays[row] : 0;
    return expf(sum);
}

/* One column of (I + lower)^-1 diag(beta), by forward substitution. */
DEVICE void solve_column(const shared_terms &shared, int col, delta_terms &terms)
{
    float column[CHUNK_ROWS];
#pragma unroll
    for (int t = 0; t < CHUNK_ROWS; t++) {
        column[t] = t == col ? shared.betas[t] : 0;
#pragma unroll
        for (int j = 0; j < t; j++)
            column[t] -= shared.lower[t][j] * column[j];
        terms.solve[t][col] = column[t];
    }
}

static __global__ void __launch_bounds__(THREADS) find_terms(delta_arguments a)
{
    begin_kernel();
    shared_terms &shared = *(shared_terms *)shared_memory();
    delta_terms &terms = a.terms[blockIdx.y * a.chunk_count + blockIdx.x];
    load_chunk(a, shared, a.chunks[blockIdx.x], a.first_head + blockIdx.y);
    __syncthreads();

    int t = threadIdx.x / CHUNK_ROWS, j = threadIdx.x % CHUNK_ROWS;
    float kt_kj = 0, qt_kj = 0, kt_kt = 0, kj_kj = 0, qt_qt = 0;
    for (int at = 0; at < a.key_dim; at += 4) {
        float4 kt = *(float4 *)&shared.k[t][at], kj = *(float4 *)&shared.k[j][at], qt = *(float4 *)&shared.q[t][at];
        add_dot(kt_kj, kt, kj);
        add_dot(qt_kj, qt, kj);
        add_dot(kt_kt, kt, kt);
        add_dot(kj_kj, kj, kj);
        add_dot(qt_qt, qt, qt);
    }
    float of_k = key_factor(kt_kt), of_q = query_factor(a, qt_qt),
          since_j = key_factor(kj_kj) * decay_between(shared, j, t);
    shared.lower[t][j] = shared.betas[t] * of_k * since_j * kt_kj;
    terms.mix[t][j] = j <= t ? of_q * since_j * qt_kj : 0;
    if (t == CHUNK_ROWS - 1)
        terms.write[j] = since_j;
    if (j == 0) {
        float since_start = decay_between(shared, -1, t);
        terms.recall[t] = since_start * of_k;
        terms.read[t] = since_start * of_q;
        if (t == CHUNK_ROWS - 1)
            terms.decay = since_start;
    }
    __syncthreads();
    if (t == 0)
        solve_column(shared, j, terms);
}

const struct kernel delta_terms_kernel = { "delta_terms", KERNEL_ENTRY(find_terms), THREADS };
const unsigned delta_terms_shared = sizeof(shared_terms);
