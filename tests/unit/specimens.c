#include "tests/unit/specimens.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *buffer(struct bench *bench, size_t count, size_t size)
{
    void *memory = NULL;
    if (bench->buffer_count == COUNT(bench->buffers) || posix_memalign(&memory, 64, count * size) != 0) {
        fprintf(stderr, "no room for buffer %zu, of %zu bytes\n", bench->buffer_count, count * size);
        abort();
    }
    return bench->buffers[bench->buffer_count++] = memset(memory, 0xff, count * size);
}

void clear_after(struct bench *bench, size_t kept)
{
    while (bench->buffer_count > kept)
        free(bench->buffers[--bench->buffer_count]);
}

void clear(struct bench *bench)
{
    clear_after(bench, 0);
}

float *random_floats(struct bench *bench, size_t count)
{
    float *values = buffer(bench, count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)random_below(&bench->seed, 2000001) / 1e6f - 1;
    return values;
}

float *copy_of(struct bench *bench, const float *values, size_t count)
{
    return memcpy(buffer(bench, count, sizeof *values), values, count * sizeof *values);
}

void normalize(float *x, const float *gain, int size, double epsilon)
{
    double squares = 0;
    for (int i = 0; i < size; i++)
        squares += (double)x[i] * x[i];
    for (int i = 0; i < size; i++)
        x[i] = (float)(x[i] / sqrt(squares / size + epsilon) * gain[i]);
}

double row_times(const struct known *known, int row, const float *x)
{
    double sum = known->bias ? known->bias[row] : 0;
    for (int col = 0; col < known->matrix.cols; col++)
        sum += (double)known->values[(size_t)row * known->matrix.cols + col] * x[col];
    return sum;
}

const struct encoding encodings[ALL_ENCODINGS] = {
    { ELEMENT_F32 },
    { ELEMENT_F16 },
    { ELEMENT_BF16 },
    { ELEMENT_E4M3, .row_scales = true },
    { ELEMENT_E4M3, ELEMENT_F32, 128 },
    { ELEMENT_E4M3, ELEMENT_E8M0, 32 },
    { ELEMENT_E2M1, ELEMENT_E8M0, 32 },
    { ELEMENT_E2M1, ELEMENT_E4M3, 16 },
    { ELEMENT_E2M1, ELEMENT_E4M3, 16, .row_scales = true },
    { ELEMENT_TABLE4, ELEMENT_F32, 16 },
    { ELEMENT_TABLE4, ELEMENT_F32, 64 },
    { ELEMENT_TABLE4, ELEMENT_F32, 512 },
    { ELEMENT_UINT2, ELEMENT_F16, 64, .offsets = true },
    { ELEMENT_UINT3, ELEMENT_BF16, 128, .offsets = true },
    { ELEMENT_UINT4, ELEMENT_BF16, 32, .offsets = true },
    { ELEMENT_UINT4, ELEMENT_F32, 64, .offsets = true },
    { ELEMENT_UINT5, ELEMENT_BF16, 32, .offsets = true },
    { ELEMENT_UINT6, ELEMENT_F16, 32, .offsets = true },
    { ELEMENT_UINT8, ELEMENT_F16, 64, .offsets = true },
    { ELEMENT_UINT8, ELEMENT_BF16, 32, .zero = 128 },
    { ELEMENT_UINT8, .zero = 128, .row_scales = true },
    { ELEMENT_UINT4, ELEMENT_F16, 32, .zero = 8 },
    { ELEMENT_UINT5, ELEMENT_F16, 32, .zero = 16 },
    { ELEMENT_UINT8, ELEMENT_F16, 32, .zero = 128 },
    { ELEMENT_UINT4, ELEMENT_F16, 32, .offsets = true },
    { ELEMENT_UINT2, ELEMENT_NIBBLES, 16, .offsets = true },
    { ELEMENT_UINT3, ELEMENT_INT8, 16, .zero = 4 },
    { ELEMENT_UINT4, ELEMENT_INT8, 32, .offsets = true },
    { ELEMENT_UINT5, ELEMENT_INT8, 32, .offsets = true },
    { ELEMENT_UINT6, ELEMENT_INT8, 16, .zero = 32 },
    { ELEMENT_IQ4_NL, ELEMENT_F16, 32 },
    { ELEMENT_IQ4_NL, ELEMENT_INT8, 32 },
    { ELEMENT_E4M3 },
    { ELEMENT_UINT2, ELEMENT_F16, 256, .zero = 1 },
    { ELEMENT_IQ1_S, ELEMENT_F16, 256 },
    { ELEMENT_IQ1_M, ELEMENT_F16, 256 },
    { ELEMENT_IQ2_XXS, ELEMENT_F16, 256 },
    { ELEMENT_IQ2_XS, ELEMENT_F16, 256 },
    { ELEMENT_IQ2_S, ELEMENT_F16, 256 },
    { ELEMENT_IQ3_XXS, ELEMENT_F16, 256 },
    { ELEMENT_IQ3_S, ELEMENT_F16, 256 },
    { ELEMENT_TQ1_0, ELEMENT_F16, 256 },
    { ELEMENT_Q1_0, ELEMENT_F16, 128 },
    [FIRST_PERMUTED] = { ELEMENT_UINT4, ELEMENT_F16, 128, .zero = 8, .permuted = true },
    { ELEMENT_UINT3, ELEMENT_F32, 32, .offsets = true, .permuted = true },
};

struct random_number {
    uint32_t bits;
    double value;
};

/* A float with an exponent from `least` to `most`, which is subnormal below the format's minimum. Its bits are random,
 * and its value is computed here, so that no conversion under test takes part. */
static struct random_number random_float(struct bench *bench, enum element element, int least, int most)
{
    static const struct {
        int digits, bias;
    } formats[] = { [ELEMENT_F32] = { 23, 127 }, [ELEMENT_F16] = { 10, 15 },  [ELEMENT_BF16] = { 7, 127 },
                    [ELEMENT_E4M3] = { 3, 7 },   [ELEMENT_E8M0] = { 0, 127 }, [ELEMENT_E2M1] = { 1, 1 } };
    int digits = formats[element].digits, bias = formats[element].bias;
    int field = least + (int)random_below(&bench->seed, most - least + 1) + bias;
    field = MAX(field, 0);
    uint32_t sign = element == ELEMENT_E8M0 ? 0 : random_below(&bench->seed, 2);
    uint32_t fraction = random_below(&bench->seed, (1u << digits) - (element == ELEMENT_E4M3 && field == 15));
    double size = ldexp((field ? 1u << digits : 0) + fraction, MAX(field, 1) - bias - digits);
    return (struct random_number){ sign << (element_bits(element) - 1) | (uint32_t)field << digits | fraction,
                                   sign ? -size : size };
}

/* Sets *ret_size to the power of two that bounds such values. */
static struct random_number random_value(struct bench *bench, struct encoding encoding, const float *table,
                                         int *ret_size)
{
    enum element element = encoding.values;
    bool unscaled = !encoding.group && !encoding.row_scales;
    *ret_size = element == ELEMENT_E4M3     ? (unscaled ? 0 : 9)
                : element == ELEMENT_E2M1   ? 3
                : element == ELEMENT_IQ4_NL ? 7
                : element > ELEMENT_TABLE4  ? element_bits(element)
                                            : 0;
    if (element <= ELEMENT_E2M1)
        return random_float(bench, element,
                            element == ELEMENT_E4M3   ? -7
                            : element == ELEMENT_E2M1 ? -1
                                                      : -4,
                            *ret_size - 1);
    uint32_t code = random_below(&bench->seed, 1u << element_bits(element));
    static const int iq4_nl[] = { IQ4_NL_VALUES(+) };
    if (element == ELEMENT_IQ4_NL)
        return (struct random_number){ code, iq4_nl[code] };
    return (struct random_number){ code, element == ELEMENT_TABLE4 ? table[code] : (double)code - encoding.zero };
}

/* Returns its value. */
static double put(void *row, enum element element, size_t index, struct random_number random_number)
{
    uint8_t *bytes = row;
    for (size_t bit = 0, bits = element_bits(element), at = index * bits; bit < bits; bit++, at++)
        bytes[at / 8] = (uint8_t)((bytes[at / 8] & ~(1u << at % 8)) | (random_number.bits >> bit & 1) << at % 8);
    return random_number.value;
}

/* weight = scale * value + offset */
struct line {
    double scale, offset;
};

/* Its groups' multiples are below 2^`size`. */
static struct line fill_block(struct bench *bench, const struct unpacked *plain, size_t index, int size, int v_head_dim)
{
    int most = -size - v_head_dim - 1;
    return (struct line){
        put(plain->block_scales, ELEMENT_F16, index, random_float(bench, ELEMENT_F16, most - 1, most)),
        put(plain->block_offsets, ELEMENT_F16, index, random_float(bench, ELEMENT_F16, -size - 3, -size - 2))
    };
}

static struct line fill_group(struct bench *bench, struct encoding encoding, const struct unpacked *plain, size_t index,
                              int size)
{
    if (!encoding_has_blocks(encoding))
        return (struct line){
            put(plain->scales, encoding.scales, index, random_float(bench, encoding.scales, -size - 4, -size - 1)),
            encoding.offsets ? put(plain->offsets, encoding.scales, index, random_float(bench, encoding.scales, -4, -2))
                             : 0
        };
    int scale = ((uint8_t *)plain->scales)[index] = random_below(&bench->seed, 256);
    int offset = ((uint8_t *)plain->offsets)[index] = random_below(&bench->seed, 256);
    if (encoding.scales == ELEMENT_NIBBLES)
        return (struct line){ scale & 15, scale >> 4 };
    return (struct line){ (int8_t)scale, encoding.offsets ? (int8_t)offset : 0 };
}

static void fill_row(struct bench *bench, const struct matrix *matrix, const struct unpacked *plain, size_t row,
                     float *values)
{
    struct encoding encoding = matrix->encoding;
    void *codes = (char *)plain->values + row * element_bytes(encoding.values, matrix->cols);
    double row_scale = 1;
    struct line block = { 1, 1 }, group = { 1, 0 };
    for (int col = 0, size; col < matrix->cols; col++) {
        double value = put(codes, encoding.values, col, random_value(bench, encoding, plain->table, &size));
        if (encoding.row_scales && col == 0)
            row_scale = plain->row_scales[row] = ldexpf(plain->row_scales[row], encoding.group ? 0 : -size);
        if (encoding_has_blocks(encoding) && col % BLOCK == 0)
            block = fill_block(bench, plain, row * howmany(matrix->cols, BLOCK) + col / BLOCK,
                               encoding.scales == ELEMENT_NIBBLES ? 4 : 7, size);
        if (encoding.group && col % encoding.group == 0)
            group = fill_group(bench, encoding, plain,
                               row * howmany(matrix->cols, encoding.group) + col / encoding.group, size);
        values[plain->order ? plain->order[col] : col] =
            (float)(row_scale * (block.scale * group.scale * value + block.offset * group.offset));
    }
}

/* A step's signs are cut down to those that its element can hold. */
static struct codebook_step random_step(struct bench *bench, const struct codebook_traits *book)
{
    struct codebook_step step = { .signs = book->sign_bits ? (uint32_t)random_next(&bench->seed) : 0 };
    for (int i = 0; i < 8; i++) {
        step.indexes[i] = random_below(&bench->seed, 1u << book->index_bits);
        step.scales[i % 2] = random_below(&bench->seed, 1u << book->scale_bits);
    }
    for (int first = 0; first < STEP && book->sign_bits == 28; first += 8)
        step.signs ^= (uint32_t)__builtin_parity(step.signs >> first & 0xff) << first;
    step.signs = book->sign_bits == 4   ? (step.signs & 0x01010101) * 0xff
                 : book->sign_bits == 1 ? -(step.signs & 1)
                                        : step.signs;
    return step;
}

/* The entries and the levels are the product's own here. test_ggml_types.c holds them against the gguf package. */
static void fill_codebook_row(struct bench *bench, const struct matrix *matrix, const struct unpacked *plain,
                              size_t row, float *values)
{
    const struct element_traits *traits = &ELEMENT_TRAITS[matrix->encoding.values];
    const struct codebook_traits *book = &traits->codebook;
    int group = matrix->encoding.group, size = ilogbf(traits->unit * (float)traits->max_level) + book->scale_bits + 1;
    double scale = 0;
    for (int col = 0; col < matrix->cols; col++) {
        struct codebook_step *step =
            (struct codebook_step *)plain->values + row * howmany(matrix->cols, STEP) + col / STEP;
        if (col % group == 0)
            scale = fill_group(bench, matrix->encoding, plain, row * howmany(matrix->cols, group) + col / group, size)
                        .scale;
        if (col % STEP == 0)
            *step = random_step(bench, book);
        int within = col % book->entry_cols, index = step->indexes[col % STEP / book->entry_cols];
        unsigned code =
            book->index_bits ? ENTRY_CODE(codebook_entries[book->first + index], book->entry_cols, within) : 0;
        float level = traits->levels[0][code + (step->signs >> col % STEP & 1) * 8];
        values[col] = (float)(scale * (2 * step->scales[traits->half_groups && col % STEP >= STEP / 2] + 1) *
                              traits->unit * (level - traits->zero));
    }
}

static const int32_t *random_order(struct bench *bench, int cols)
{
    int32_t *order = buffer(bench, cols, sizeof *order);
    for (int col = 0; col < cols; col++) {
        int other = (int)random_below(&bench->seed, col + 1);
        order[col] = order[other];
        order[other] = col;
    }
    return order;
}

struct known random_matrix(struct bench *bench, struct matrix matrix, bool biased)
{
    struct encoding encoding = matrix.encoding;
    size_t rows = matrix.rows, groups = encoding.group ? howmany(matrix.cols, encoding.group) : 0;
    struct unpacked plain = { buffer(bench, rows, unpacked_value_bytes(encoding.values, matrix.cols, false)),
                              buffer(bench, rows, element_bytes(encoding.scales, groups)),
                              buffer(bench, rows, element_bytes(encoding.scales, groups)),
                              random_floats(bench, rows),
                              random_floats(bench, 16),
                              buffer(bench, rows * howmany(matrix.cols, BLOCK), 2),
                              buffer(bench, rows * howmany(matrix.cols, BLOCK), 2) };
    for (int i = 0; i < 16; i++) /* rounded to values that the integer kernels hold exactly */
        plain.table[i] = roundf(plain.table[i] * TABLE_UNIT) / TABLE_UNIT;
    plain.order = encoding.permuted ? random_order(bench, matrix.cols) : NULL;
    float *values = buffer(bench, rows * matrix.cols, sizeof *values);
    for (size_t row = 0; row < rows; row++)
        (element_has_codebook(encoding.values) ? fill_codebook_row : fill_row)(bench, &matrix, &plain, row,
                                                                               values + row * matrix.cols);
    if (!matrix.panels)
        matrix.panels = buffer(bench, encoding_packed_bytes(encoding, matrix.rows, matrix.cols), 1);
    encoding_pack(encoding, &plain, matrix.rows, matrix.cols, matrix.panels);
    const float *bias = biased ? random_floats(bench, rows) : NULL;
    matrix.bias = bias && matrix.bias ? memcpy(matrix.bias, bias, rows * sizeof *bias) : on_device(bias);
    return (struct known){ matrix, values, bias };
}
