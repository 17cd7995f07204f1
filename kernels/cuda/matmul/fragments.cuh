/* fragments.cuh: decodes a panel's bytes into the fragments of an mma.
 *
 * Any mapping of rows and columns to a fragment works if the input uses it too. Lane 4 g + t takes rows 2g and 2g + 1,
 * whose words are adjacent. In half h of a step it takes quad 4h + t, with columns 0 and 2 as one pair and 1 and 3 as
 * the other, because one mask extracts such a pair from a word. */
#pragma once

#include "kernels/cuda/matmul/codebook.cuh"
#include "kernels/cuda/matmul/matmul.h"

static constexpr encoding FIXED_ENCODINGS[] = { EACH_FIXED_FORMAT(FORMAT_ENCODING) };

template <int FORMAT> struct format {
    static constexpr bool LISTED = FORMAT > LAST_ELEMENT_FORMAT;
    static constexpr encoding ENCODING =
        LISTED ? FIXED_ENCODINGS[LISTED ? FORMAT - LAST_ELEMENT_FORMAT - 1 : 0] : encoding{ (element)FORMAT };
    static constexpr element VALUES = ENCODING.values, SCALES = ENCODING.scales;
    static constexpr element_traits TRAITS = ELEMENT_TRAITS[VALUES];
    static constexpr int BITS = TRAITS.bits, PIECES = TRAITS.bf16_pieces, GROUP = ENCODING.group, ZERO = ENCODING.zero;
    static constexpr bool FLOATS = TRAITS.kind == KIND_FLOAT, FIXED = FLOATS || LISTED;
    static constexpr bool CODEBOOK = TRAITS.kind == KIND_CODEBOOK;
    static constexpr int STEP_BYTES = (CODEBOOK ? TRAITS.codebook.step_bits : STEP * BITS) * PANEL / 8;
    /* Codes are looked up in shared memory, except E2M1, whose bits convert faster, and IQ4_NL, which
     * is looked up in registers. */
    static constexpr bool TABLE =
        TRAITS.kind >= KIND_LOOKUP && VALUES != ELEMENT_E2M1 && VALUES != ELEMENT_IQ4_NL && !CODEBOOK;
    /* Whether the format may have blocks, groups of 16 columns, offsets, and offsets in such groups. */
    static constexpr bool BLOCKS = FIXED ? SCALES == ELEMENT_INT8 : TRAITS.scales >> ELEMENT_INT8 & 1;
    static constexpr bool HALF_GROUPS = FIXED ? GROUP == STEP / 2 : TRAITS.half_groups;
    static constexpr bool OFFSETS = FIXED ? ENCODING.offsets : TRAITS.kind == KIND_UINT, HALF_OFFSETS = BITS == 2;
    /* Whether BF16 can hold a value times its scale. */
    static constexpr bool SCALES_EXACTLY = FORMAT == FORMAT_MXFP4;
    static constexpr int SCALE_BYTES = GROUP ? ELEMENT_TRAITS[SCALES].bits / 8 : 0;

    /* Returns the layout with the fields that this format fixes as compile-time constants. */
    DEVICE layout specialize(layout layout)
    {
        layout.step_bytes = STEP_BYTES;
        layout.offsets = OFFSETS && (FIXED || layout.offsets);
        layout.block_bytes = BLOCKS ? layout.block_bytes : 0;
        if (CODEBOOK) {
            layout.group_bytes = PANEL * sizeof(uint16_t);
            layout.row_scales = layout.head_bytes = 0;
        }
        if (FIXED) {
            layout.scales = SCALES;
            layout.zero = ZERO;
            layout.group_shift = HALF_GROUPS ? 4 : 5;
            layout.group_bytes = (1 + OFFSETS) * PANEL * SCALE_BYTES;
            layout.block_bytes = BLOCKS ? (1 + OFFSETS) * PANEL * 2 : 0;
            layout.row_scales = layout.head_bytes = 0;
        }
        return layout;
    }

    /* Swizzles a chunk's offsets in shared memory, since quads of floats are 128 bytes apart, in the same banks. */
    DEVICE int place(int offset)
    {
        return FLOATS ? offset ^ (offset >> 2 & 0x60) : offset;
    }
};

/* One step of a panel, as a lane holds it. The scales are of the lane's two rows, and last until the next group. */
template <int FORMAT> struct step {
    uint32_t a[2][format<FORMAT>::PIECES][4]; /* by half, and the largest piece first */
    float2 scales[2] = { { 1, 1 }, { 1, 1 } }, offsets[2] = {};
    float2 units = {}; /* of a codebook's scales */
};

static constexpr uint32_t BF16_ONES = 0x3f803f80, BF16_SIGNS = 0x80008000;

/* Splits each of two floats into a sum of BF16 pieces. */
template <int PIECES> DEVICE void split(uint32_t (&a)[PIECES][4], int index, float low, float high)
{
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) {
        float2 taken = widen_bf16_pair(a[piece][index] = pack_bf16(low, high));
        low -= taken.x;
        high -= taken.y;
    }
}

template <int FORMAT, int PIECES>
DEVICE void decode_floats(uint32_t (&a)[PIECES][4], const uint8_t *chunk, int at, int g)
{
    using F = format<FORMAT>;
#pragma unroll
    for (int odd = 0; odd < 2; odd++) {
        if constexpr (F::VALUES == ELEMENT_BF16) {
            uint2 first = read<uint2>(chunk + F::place(at + 8 * g));
            uint2 second = read<uint2>(chunk + F::place(at + 4 * PANEL + 8 * g));
            a[0][2 * odd] = __byte_perm(first.x, second.x, odd ? 0x7632 : 0x5410);
            a[0][2 * odd + 1] = __byte_perm(first.y, second.y, odd ? 0x7632 : 0x5410);
        } else {
            constexpr int PAIR = F::BITS / 4, COLUMN = PANEL * F::BITS / 8;
            float2 first = read_pair(F::VALUES, chunk + F::place(at + odd * COLUMN + g * PAIR), 0);
            float2 second = read_pair(F::VALUES, chunk + F::place(at + (odd + 2) * COLUMN + g * PAIR), 0);
            split(a, 2 * odd, first.x, second.x);
            split(a, 2 * odd + 1, first.y, second.y);
        }
    }
}

/* Decodes the values in bytes 0 and 2 of a word, or in one `nibble` of each. A small float is moved into a BF16's
 * fields, and then multiplied to correct its exponent's bias. `table` holds a lookup value's two pieces in each
 * word. */
template <int FORMAT, int PIECES>
DEVICE void decode_pair(uint32_t (&a)[PIECES][4], int index, uint32_t word, int nibble, int zero, const uint32_t *table)
{
    constexpr element VALUES = format<FORMAT>::VALUES;
    if constexpr (VALUES == ELEMENT_E4M3) {
        a[0][index] = fma_bf16((word << 8 & BF16_SIGNS) | (word << 4 & 0x07f007f0), 0x7b807b80, BF16_SIGNS);
    } else if constexpr (VALUES == ELEMENT_E2M1) {
        a[0][index] =
            fma_bf16((word & 0x000f000f << 4 * nibble) * (0x1040 >> 4 * nibble) & 0x81c081c0, 0x7e807e80, BF16_SIGNS);
    } else if constexpr (format<FORMAT>::TABLE) {
        uint32_t low = table[word >> 4 * nibble & 15], high = table[word >> (16 + 4 * nibble) & 15];
        a[0][index] = __byte_perm(low, high, 0x5410);
        if constexpr (PIECES > 1)
            a[1][index] = __byte_perm(low, high, 0x7632);
    } else if constexpr (format<FORMAT>::BITS == 8) { /* 128 and the low 7 bits, less 128 or 256 by the high bit */
        a[0][index] = fma_bf16(and_xor(word, 0x007f007f, 0x43004300), BF16_ONES, and_xor(word, 0x00800080, 0xc380c380));
        if (zero != 128)
            a[0][index] = fma_bf16(a[0][index], BF16_ONES, pack_bf16((float)(128 - zero), (float)(128 - zero)));
    } else { /* a code in the low bits of the BF16 128 adds itself to it */
        a[0][index] =
            fma_bf16(and_xor(word >> 4 * nibble, format<FORMAT>::BITS == 4 ? 0x000f000f : 0x00ff00ff, 0x43004300),
                     BF16_ONES, 0xc300c300 + zero * 0x00010001);
    }
}

DEVICE uint2 read_e4m3(const uint8_t *values, int quad, int g)
{
    uint32_t first = read<uint32_t>(values + quad * 4 * PANEL + 4 * g);
    uint32_t second = read<uint32_t>(values + quad * 4 * PANEL + 2 * PANEL + 4 * g);
    return make_uint2(__byte_perm(first, second, 0x5410), __byte_perm(first, second, 0x7632));
}

/* One byte of the BF16 values of four codes, from `first` on. */
DEVICE uint32_t value_bytes(const element_traits &traits, float shift, int first, int byte)
{
    uint32_t bytes = 0;
#pragma unroll
    for (int i = 0; i < 4; i++)
        bytes |= (__float_as_uint(level_value(traits, first + i) - shift) >> (16 + 8 * byte) & 0xff) << 8 * i;
    return bytes;
}

/* The values of one `nibble` of bytes `odd` and `odd` + 2 of a word. A byte permutation looks four codes up among 8
 * values, and a second chooses by the codes' top bits. The compiler shares that work between the two nibbles. */
template <int FORMAT> DEVICE uint32_t look_up_pair(uint32_t word, int odd, int nibble)
{
    constexpr element_traits traits = format<FORMAT>::TRAITS;
    static_assert(traits.bf16_pieces == 1, "BF16 holds each value");
    uint32_t codes = __byte_perm(word, 0, odd ? 0x31 : 0x20), tops = (codes >> 1 & 0x4444) | 0x3210, bytes[2];
#pragma unroll
    for (int byte = 0; byte < 2; byte++) {
        auto among = [&](int first) {
            return __byte_perm(value_bytes(traits, 0, first, byte), value_bytes(traits, 0, first + 4, byte),
                               codes & 0x7777);
        };
        bytes[byte] = __byte_perm(among(0), among(8), tops);
    }
    return __byte_perm(bytes[0], bytes[1], nibble ? 0x7351 : 0x6240);
}

/* A code has 8 values, so byte permutations look them up. A sign then negates a value, or else moves it by a constant.
 */
template <int FORMAT> DEVICE void decode_codebook_step(step<FORMAT> &step, const uint8_t *planes, int g, int t)
{
    constexpr element_traits traits = format<FORMAT>::TRAITS;
    constexpr bool NEGATES = !traits.codebook.sign_bits || traits.levels[0][0] + traits.levels[0][8] == 2 * traits.zero;
    constexpr float SHIFT = NEGATES ? 0 : traits.unit * (traits.levels[0][0] - traits.levels[0][8]) / 2;
    const uint32_t shifts = (__float_as_uint(SHIFT) >> 16) * 0x00010001;
    bit_string strings[2];
    read_strings(strings, traits.codebook, planes, g);
#pragma unroll
    for (int half = 0; half < 2; half++) {
        step.scales[half] = make_float2(step.units.x * half_factor(traits, strings[0], half),
                                        step.units.y * half_factor(traits, strings[1], half));
#pragma unroll
        for (int row = 0; row < 2; row++) {
            uint32_t codes = quad_codes(traits, strings[row], half, t),
                     signs = quad_signs(traits.codebook, strings[row], t);
            uint32_t low = __byte_perm(value_bytes(traits, SHIFT, 0, 0), value_bytes(traits, SHIFT, 4, 0), codes);
            uint32_t high = __byte_perm(value_bytes(traits, SHIFT, 0, 1), value_bytes(traits, SHIFT, 4, 1), codes);
#pragma unroll
            for (int odd = 0; odd < 2; odd++) {
                uint32_t pair = __byte_perm(low, high, odd ? 0x7362 : 0x5140), own = signs << (15 - 8 * odd - 2 * half);
                step.a[half][0][2 * odd + row] =
                    NEGATES ? pair ^ (own & BF16_SIGNS) : fma_bf16(pair, BF16_ONES, and_xor(own, BF16_SIGNS, shifts));
            }
        }
    }
}

/* Decodes the chunk's step number `index`, which starts at `at`, and advances `at` past it. If the values are SCALED
 * here, accumulate() has less to do for each token. */
template <int FORMAT, bool SCALED = false>
DEVICE void decode_step(step<FORMAT> &step, const layout &layout, const uint8_t *chunk, int &at, int index,
                        const uint32_t *table)
{
    using F = format<FORMAT>;
    int g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
    if constexpr (F::CODEBOOK) { /* a chunk lies within one group */
        if (index == 0)
            step.units = read_pair(ELEMENT_F16, chunk, g);
        decode_codebook_step(step, chunk + layout.group_bytes + index * F::STEP_BYTES, g, t);
        return;
    }
    at += index ? 0 : layout.block_bytes;
    if (layout.group_bytes && begins_group(layout, index * STEP)) {
#pragma unroll
        for (int half = 0; half <= F::HALF_GROUPS; half++) {
            const uint8_t *group = chunk + at + half * (header_bytes(layout) - layout.group_bytes);
            step.scales[half] = read_scales(layout, chunk, group, g, false);
            if (layout.offsets && half <= F::HALF_OFFSETS)
                step.offsets[half] = read_scales(layout, chunk, group, g, true);
        }
        at += header_bytes(layout);
    }
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int quad = 4 * half + t;
        if constexpr (F::FLOATS) {
            decode_floats<FORMAT>(step.a[half], chunk, at + quad * 4 * PANEL * F::BITS / 8, g);
        } else {
            uint2 rows = F::VALUES == ELEMENT_E4M3 ? read_e4m3(chunk + at, quad, g)
                         : F::BITS == 4            ? read<uint2>(chunk + at + t * PANEL * 4 + 8 * g)
                                                   : read_codes(F::BITS, chunk + at, quad, g);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                uint32_t word = i % 2 ? rows.y : rows.x;
                if constexpr (F::VALUES == ELEMENT_IQ4_NL)
                    step.a[half][0][i] = look_up_pair<FORMAT>(word, i / 2, half);
                else
                    decode_pair<FORMAT>(step.a[half], i, word >> i / 2 * 8, F::BITS == 4 ? half : 0, layout.zero,
                                        table);
            }
#pragma unroll
            for (int i = 0; SCALED && i < 4; i++) {
                uint32_t scale = __float_as_uint(i % 2 ? step.scales[0].y : step.scales[0].x);
                step.a[half][0][i] = fma_bf16(step.a[half][0][i], __byte_perm(scale, 0, 0x3232), BF16_SIGNS);
            }
        }
    }
    at += F::STEP_BYTES;
}

/* The sums of a step's inputs, or of each half's, in the layout of an mma's result. Offsets are multiplied by them. */
struct input_sums {
    float of[2][4];
};

template <int FORMAT> DEVICE input_sums sum_inputs(const layout &layout, uint4 b)
{
    const uint32_t ones[4] = { BF16_ONES, BF16_ONES, BF16_ONES, BF16_ONES };
    input_sums sums = {};
    if (layout.offsets) {
        mma_bf16(sums.of[0], ones, b.x, b.y);
        mma_bf16(sums.of[format<FORMAT>::HALF_OFFSETS], ones, b.z, b.w);
    }
    return sums;
}

template <int FORMAT> DEVICE void multiply_half(float (&c)[4], const step<FORMAT> &step, int half, uint4 b)
{
#pragma unroll
    for (int piece = format<FORMAT>::PIECES - 1; piece >= 0; piece--)
        mma_bf16(c, step.a[half][piece], half ? b.z : b.x, half ? b.w : b.y);
}

/* Adds the step times 8 tokens. sums[2 r + j] is of row 2g + r and token 2t + j. */
template <int FORMAT, bool SCALED = false>
DEVICE void accumulate(float (&sums)[4], const step<FORMAT> &step, uint4 b, const input_sums &inputs)
{
    using F = format<FORMAT>;
    if constexpr (F::FLOATS || SCALED) {
        multiply_half(sums, step, 0, b);
        multiply_half(sums, step, 1, b);
    } else {
#pragma unroll
        for (int half = 0; half < 2; half += F::HALF_GROUPS ? 1 : 2) {
            float c[4] = {};
            multiply_half(c, step, half, b);
            if (!F::HALF_GROUPS)
                multiply_half(c, step, 1, b);
#pragma unroll
            for (int i = 0; i < 4; i++)
                sums[i] += (i / 2 ? step.scales[half].y : step.scales[half].x) * c[i];
        }
#pragma unroll
        for (int half = 0; half < F::OFFSETS + F::HALF_OFFSETS; half++) {
#pragma unroll
            for (int i = 0; i < 4; i++)
                sums[i] += (i / 2 ? step.offsets[half].y : step.offsets[half].x) * inputs.of[half][i % 2];
        }
    }
}

/* Stages an input row in the form of an mma's b, with a lane's two quads of a step together, and pads it with zeros to
 * `steps`. Returns this thread's part of the row's sum of squares. */
template <int THREADS>
DEVICE float stage_row(const rows &rows, const int32_t *order, size_t row, int cols, int steps, uint8_t *to)
{
    constexpr int AT_ONCE = 4; /* loads in flight */
    const float *from = rows.x + row * cols;
    int own = threadIdx.x;
    float squares = 0;
    to += own / QUADS * STAGED_STEP_BYTES + own % 4 * 16 + own / 4 % 2 * 8;
    auto put = [&](int col, float4 x, float4 gain) { /* `col` counts from the thread's first */
                                                     squares += x.x * x.x + x.y * x.y + x.z * x.z + x.w * x.w;
                                                     *reinterpret_cast<uint2 *>(to + 2 * col) =
                                                         make_uint2(pack_bf16(x.x * gain.x, x.z * gain.z),
                                                                    pack_bf16(x.y * gain.y, x.w * gain.w));
    };
    int real = cols - 4 * own, padded = steps * STEP - 4 * own;
    if (!rows.aligned) {
#pragma unroll 1
        for (int col = 0; col < padded; col += 4 * THREADS) {
            auto read_quad = [&](const float *values) {
                auto at = [&](int i) {
                    int index = 4 * own + col + i;
                    return col + i < real ? values[order ? __ldg(order + index) : index] : 0;
                };
                return make_float4(at(0), at(1), at(2), at(3));
            };
            put(col, read_quad(from), rows.gain ? read_quad(rows.gain) : make_float4(1, 1, 1, 1));
        }
        return squares;
    }
#pragma unroll 1
    for (int first = 0; first < padded; first += AT_ONCE * 4 * THREADS) {
        float4 xs[AT_ONCE] = {}, gains[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            gains[i] = make_float4(1, 1, 1, 1);
            if (first + i * 4 * THREADS < real)
                xs[i] = reinterpret_cast<const float4 *>(from + first)[own + i * THREADS];
            if (first + i * 4 * THREADS < real && rows.gain)
                gains[i] = reinterpret_cast<const float4 *>(rows.gain + first)[own + i * THREADS];
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (first + i * 4 * THREADS < padded)
                put(first + i * 4 * THREADS, xs[i], gains[i]);
    }
    return squares;
}

DEVICE float norm_factor(const rows &rows, float squares, int cols)
{
    return rsqrtf(__fdividef(squares, (float)cols) + rows.epsilon);
}
