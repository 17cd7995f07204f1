/* ggml's quantized types, in which a row is a run of blocks, each with its own scales and its codes in an order that
 * suits ggml's kernels. They are sorted out into plain arrays, with a byte for each code that is in no codebook. */
#include "checkpoint/ggml_types.h"
#include "checkpoint/quant/ggml_codebooks.h"
#include "checkpoint/unpacked.h"

typedef uint8_t bytes __attribute__((vector_size(16), aligned(1), may_alias));

/* Where the next block's parts go. */
struct sink {
    bytes *codes;
    uint8_t *scales, *offsets, *block_scales, *block_offsets;
};

/* `count` bits from bit `first` of each of 16 bytes. */
static inline bytes field(const uint8_t *from, int first, int count)
{
    return *(const bytes *)from >> first & (uint8_t)((1 << count) - 1);
}

/* A byte for each of 16 bits: 16 if it is set. */
static inline bytes fifth_bits(const uint8_t *from)
{
    const bytes masks = { 1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128 };
    typedef uint64_t octets __attribute__((vector_size(16)));
    bytes copies = (bytes)(octets){ from[0] * 0x0101010101010101u, from[1] * 0x0101010101010101u };
    return (bytes)((copies & masks) == masks) & 16;
}

static inline void put(uint8_t **to, const uint8_t *from, size_t size)
{
    *to = mempcpy(*to, from, size);
}

/* ggml takes away a block's minimum, where we add its offset. */
static inline void put_minimum(struct sink *to, const uint8_t *half)
{
    put(&to->block_offsets, (uint8_t[]){ half[0], half[1] ^ 0x80 }, 2);
}

/* 32 codes: the low halves of 16 bytes, and then their high halves. */
static inline void put_nibbles(struct sink *to, const uint8_t *from, const uint8_t *fifth)
{
    for (int i = 0; i < 2; i++)
        *to->codes++ = field(from, 4 * i, 4) | (fifth ? fifth_bits(fifth + 2 * i) : (bytes){ 0 });
}

static inline void take_q4_0(struct sink *to, const uint8_t *block)
{
    put(&to->scales, block, 2);
    put_nibbles(to, block + 2, NULL);
}

static inline void take_q4_1(struct sink *to, const uint8_t *block)
{
    put(&to->scales, block, 2);
    put(&to->offsets, block + 2, 2);
    put_nibbles(to, block + 4, NULL);
}

static inline void take_q5_0(struct sink *to, const uint8_t *block)
{
    put(&to->scales, block, 2);
    put_nibbles(to, block + 6, block + 2);
}

static inline void take_q5_1(struct sink *to, const uint8_t *block)
{
    put(&to->scales, block, 2);
    put(&to->offsets, block + 2, 2);
    put_nibbles(to, block + 8, block + 4);
}

static inline void take_q8_0(struct sink *to, const uint8_t *block)
{
    put(&to->scales, block, 2);
    for (int i = 0; i < 2; i++)
        *to->codes++ = field(block + 2 + 16 * i, 0, 8) ^ 128;
}

static inline void take_mxfp4(struct sink *to, const uint8_t *block)
{
    put(&to->scales, block, 1);
    put_nibbles(to, block + 1, NULL);
}

/* Each byte has two neighbouring codes, as in OpenAI's checkpoints. */
static inline void take_pairs(struct sink *to, const uint8_t *block)
{
    put(&to->scales, block, 1);
    for (int i = 0; i < 2; i++, to->codes++)
        for (int j = 0; j < 16; j++)
            (*to->codes)[j] = block[1 + 8 * i + j / 2] >> j % 2 * 4 & 15;
}

/* NVFP4's scales have no sign, and the one that would be NaN is zero. */
static inline void take_nvfp4(struct sink *to, const uint8_t *block)
{
    for (int i = 0; i < 4; i++, to->codes++) {
        *to->scales++ = block[i] == 0x7f ? 0 : block[i] & 0x7f;
        for (int j = 0; j < 16; j++)
            (*to->codes)[j] = block[4 + 8 * i + j % 8] >> j / 8 * 4 & 15;
    }
}

static inline void take_q2_0(struct sink *to, const uint8_t *block)
{
    put(&to->scales, block, 2);
    for (int i = 0; i < 4; i++, to->codes++)
        for (int j = 0; j < 16; j++)
            (*to->codes)[j] = block[2 + 4 * i + j / 4] >> j % 4 * 2 & 3;
}

/* From here on, i numbers a block's runs of 16 codes. This reads run i from 64 bytes with two bits for each code. */
static inline bytes two_bit_codes(const uint8_t *from, int i)
{
    return field(from + i / 8 * 32 + i % 2 * 16, i % 8 / 2 * 2, 2);
}

/* Reads run i from 32 bytes with one bit for each code. */
static inline bytes high_bits(const uint8_t *from, int i)
{
    return field(from + i % 2 * 16, i / 2, 1);
}

static inline void take_tq2_0(struct sink *to, const uint8_t *block)
{
    put(&to->scales, block + 64, 2);
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++)
        *to->codes++ = two_bit_codes(block, i);
}

static inline void take_q2_k(struct sink *to, const uint8_t *block)
{
    put(&to->scales, block, 16);
    put(&to->block_scales, block + 80, 2);
    put_minimum(to, block + 82);
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++)
        *to->codes++ = two_bit_codes(block + 16, i);
}

static inline void take_q3_k(struct sink *to, const uint8_t *block)
{
    const uint8_t *scales = block + 96;
    put(&to->block_scales, block + 108, 2);
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++) {
        *to->scales++ = (uint8_t)(((scales[i % 8] >> i / 8 * 4 & 15) | (scales[8 + i % 4] >> i / 4 * 2 & 3) << 4) - 32);
        *to->codes++ = two_bit_codes(block + 32, i) | high_bits(block, i) << 2;
    }
}

static inline void take_q4_or_q5_k(struct sink *to, const uint8_t *block, bool five)
{
    uint32_t six[3]; /* 16 numbers of six bits: eight whole, and eight in pieces */
    memcpy(six, block + 4, sizeof six);
    for (int i = 0; i < 2; i++) {
        uint32_t eight[] = { six[i] & 0x3f3f3f3f, (six[2] >> 4 * i & 0x0f0f0f0f) | (six[i] >> 2 & 0x30303030) };
        put(i ? &to->offsets : &to->scales, (const uint8_t *)eight, sizeof eight);
    }
    put(&to->block_scales, block, 2);
    put_minimum(to, block + 2);
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++)
        *to->codes++ = field(block + (five ? 48 : 16) + i / 4 * 32 + i % 2 * 16, i % 4 / 2 * 4, 4) |
                       (five ? high_bits(block + 16, i) << 4 : (bytes){ 0 });
}

static inline void take_q4_k(struct sink *to, const uint8_t *block)
{
    take_q4_or_q5_k(to, block, false);
}

static inline void take_q5_k(struct sink *to, const uint8_t *block)
{
    take_q4_or_q5_k(to, block, true);
}

static inline void take_q6_k(struct sink *to, const uint8_t *block)
{
    put(&to->scales, block + 192, 16);
    put(&to->block_scales, block + 208, 2);
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++)
        *to->codes++ = field(block + i / 8 * 64 + i % 4 * 16, i % 8 / 4 * 4, 4) | two_bit_codes(block + 128, i) << 4;
}

static inline void take_iq4_xs(struct sink *to, const uint8_t *block)
{
    put(&to->block_scales, block, 2);
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++) {
        *to->scales++ =
            (uint8_t)(((block[4 + i / 2] >> i % 2 * 4 & 15) | (block[2 + i / 4] >> i % 4 * 2 & 3) << 4) - 32);
        put_nibbles(to, block + 8 + 16 * i, NULL);
    }
}

/* Each type's number, the function that unpacks a block, and its encoding. */
// clang-format off
#define EACH_TYPE(X)                                                           \
    X(Q4_0,   take_q4_0,   ELEMENT_UINT4,  ELEMENT_F16,     32, .zero = 8)       \
    X(Q4_1,   take_q4_1,   ELEMENT_UINT4,  ELEMENT_F16,     32, .offsets = true) \
    X(Q5_0,   take_q5_0,   ELEMENT_UINT5,  ELEMENT_F16,     32, .zero = 16)      \
    X(Q5_1,   take_q5_1,   ELEMENT_UINT5,  ELEMENT_F16,     32, .offsets = true) \
    X(Q8_0,   take_q8_0,   ELEMENT_UINT8,  ELEMENT_F16,     32, .zero = 128)     \
    X(Q2_K,   take_q2_k,   ELEMENT_UINT2,  ELEMENT_NIBBLES, 16, .offsets = true) \
    X(Q3_K,   take_q3_k,   ELEMENT_UINT3,  ELEMENT_INT8,    16, .zero = 4)       \
    X(Q4_K,   take_q4_k,   ELEMENT_UINT4,  ELEMENT_INT8,    32, .offsets = true) \
    X(Q5_K,   take_q5_k,   ELEMENT_UINT5,  ELEMENT_INT8,    32, .offsets = true) \
    X(Q6_K,   take_q6_k,   ELEMENT_UINT6,  ELEMENT_INT8,    16, .zero = 32)      \
    X(IQ4_NL, take_q4_0,   ELEMENT_IQ4_NL, ELEMENT_F16,     32)                  \
    X(IQ4_XS, take_iq4_xs, ELEMENT_IQ4_NL, ELEMENT_INT8,    32)                  \
    X(MXFP4,  take_mxfp4,  ELEMENT_E2M1,   ELEMENT_E8M0,    32)                  \
    X(OLLAMA_MXFP4, take_pairs, ELEMENT_E2M1, ELEMENT_E8M0, 32)                  \
    X(NVFP4,  take_nvfp4,  ELEMENT_E2M1,   ELEMENT_E4M3,    16)                  \
    X(Q2_0,   take_q2_0,   ELEMENT_UINT2,  ELEMENT_F16,     64, .zero = 1)       \
    X(TQ2_0,  take_tq2_0,  ELEMENT_UINT2,  ELEMENT_F16,    256, .zero = 1)
// clang-format on

#define DEFINE_ROW(name, take, ...)                                                         \
    static void take_row_##name(struct sink to, const uint8_t *row, size_t size, int block) \
    {                                                                                       \
        for (const uint8_t *end = row + size; row < end; row += block)                      \
            take(&to, row);                                                                 \
    }
#define LIST_TYPE(name, take, ...) [GGML_##name] = { { __VA_ARGS__ }, take_row_##name },
#define LIST_CODEBOOK(name, reader, group) \
    [GGML_##name] = { { ELEMENT_##name, ELEMENT_F16, group }, .read_block = (reader) }

EACH_TYPE(DEFINE_ROW)

static const struct kind {
    struct encoding encoding;
    void (*take_row)(struct sink to, const uint8_t *row, size_t size, int block_bytes);
    codebook_reader *read_block; /* in place of take_row */
} kinds[] = { LIST_CODEBOOK(IQ1_S, read_iq1_s, 256),     LIST_CODEBOOK(IQ1_M, read_iq1_m, 256),
              LIST_CODEBOOK(IQ2_XXS, read_iq2_xxs, 256), LIST_CODEBOOK(IQ2_XS, read_iq2_xs, 256),
              LIST_CODEBOOK(IQ2_S, read_iq2_s, 256),     LIST_CODEBOOK(IQ3_XXS, read_iq3_xxs, 256),
              LIST_CODEBOOK(IQ3_S, read_iq3_s, 256),     LIST_CODEBOOK(TQ1_0, read_tq1_0, 256),
              LIST_CODEBOOK(Q1_0, read_q1_0, 128),       EACH_TYPE(LIST_TYPE) };

static void take_row(const struct ggml_type *type, struct unpacked to, const uint8_t *row, size_t size)
{
    const struct kind *kind = &kinds[ggml_type_number(type)];
    if (kind->take_row) {
        struct sink sink = { to.values, to.scales, to.offsets, to.block_scales, to.block_offsets };
        kind->take_row(sink, row, size, type->block_bytes);
        return;
    }
    struct codebook_step *steps = to.values;
    uint16_t *scales = to.scales;
    for (const uint8_t *end = row + size; row < end; row += type->block_bytes, steps += type->block_values / STEP)
        *scales++ = kind->read_block(row, steps);
}

static bool is_damaged(struct encoding encoding, const struct unpacked *unpacked, struct row_sizes row, size_t rows)
{
    if (encoding_has_blocks(encoding))
        return storage_is_damaged(ELEMENT_F16, unpacked->block_scales, rows * row.block_scales, true) ||
               storage_is_damaged(ELEMENT_F16, unpacked->block_offsets, rows * row.block_offsets, true);
    return storage_is_damaged(encoding.scales, unpacked->scales, rows * row.scales, true) ||
           (row.offsets && storage_is_damaged(encoding.scales, unpacked->offsets, rows * row.offsets, true));
}

static int read_rows(const struct storage *storage, struct rows rows, struct staging *staging,
                     struct unpacked *unpacked, struct err *err)
{
    const struct ggml_type *type = ggml_type_named(storage->values->dtype);
    size_t pitch = rows.step * storage->row_bytes, size = (rows.count - 1) * pitch + storage->row_bytes;
    uint8_t *stored = scratch_reserve(&staging->raw, size);
    if (tensor_read(storage->values, rows.first * storage->row_bytes, size, stored, err) < 0)
        return -1;

    struct row_sizes sizes = unpacked_row_sizes(storage->encoding, storage->cols, true);
    *unpacked = unpacked_alloc(&staging->values, sizes, rows.count);
    for (int i = 0; i < rows.count; i++)
        take_row(type, unpacked_from_row(*unpacked, sizes, i), stored + i * pitch, storage->row_bytes);
    if (is_damaged(storage->encoding, unpacked, sizes, rows.count))
        return tensor_refuse_nan(storage->values, err);
    return storage->tiles.tensor ? storage_read_row_scales(storage, rows, staging, unpacked, err) : 0;
}

int format_ggml(const struct format_ctx *ctx)
{
    struct storage *storage = ctx->storage;
    const struct ggml_type *type = ggml_type_named(storage->values->dtype);
    if (format_expect_shape(ctx, storage->values, storage->rows, storage->cols) < 0)
        return -1;
    if (storage->transposed || storage->cols % type->block_values)
        return tensor_refuse(storage->values, ctx->err, ERR_BAD_CHECKPOINT,
                             "its rows are not whole blocks of %d values", type->block_values);
    storage->label = type->name;
    storage->encoding = kinds[ggml_type_number(type)].encoding;
    storage->row_bytes = (size_t)storage->cols / type->block_values * type->block_bytes;
    storage->read = read_rows;
    if (ggml_type_number(type) != GGML_NVFP4 || storage->values->scale_omitted)
        return 0;
    const struct tensor *scale = format_require(ctx, storage->values->name, "_scale");
    return scale ? format_row_scales(ctx, scale, 1) : -1;
}
