/* stored_matrix.h: lets some bytes choose a format, write a sound matrix in it, and damage that. Bytes taken as a file
 * would hardly ever get past the container. */
#pragma once

#include "checkpoint/quant/quantize.h"
#include "checkpoint/source.h"

#include <sys/mman.h>

struct dice {
    const uint8_t *at;
    size_t left;
};

static int roll(struct dice *dice, int sides)
{
    return dice->left ? (dice->left--, *dice->at++ % sides) : 0;
}

static const struct kind {
    const char *dtype;
    int bytes;
} kinds[] = { { "F32", 4 },     { "BF16", 2 }, { "U8", 1 },  { "I8", 1 },      { "U32", 4 },
              { "F8_E4M3", 1 }, { "I32", 4 },  { "F16", 2 }, { "F8_E8M0", 1 }, { "I64", 8 } };

enum { F32, BF16, U8, I8, U32, E4M3, I32, F16, MOST_PIECES = 6, FORMATS = 18 };

struct piece_of {
    const char *suffix;
    int kind;
    int shape[3];
};

struct format {
    struct piece_of pieces[MOST_PIECES];
};

static struct format sound_format(int index, int m, int r, int c)
{
    int blocks = howmany(m * r * c, 64), groups = howmany(c, 64);
    const struct format formats[FORMATS] = {
        { { { ".weight", BF16, { m, r, c } } } },
        { { { "", F32, { m, c, r } } } },
        { { { ".weight", U32, { m, r, c * 5 / 32 } },
            { ".scales", BF16, { m, r, c / 32 } },
            { ".biases", BF16, { m, r, c / 32 } } } },
        { { { ".weight", U32, { m, r, c / 8 } },
            { ".scales", U8, { m, r, c / 16 } },
            { ".global_scale", F32, { m, 1, 1 } } } },
        { { { ".weight", U8, { m, r, c / 2 } }, { ".weight_scale", U8, { m, r, c / 32 } } } },
        { { { "", U8, { m, c / 2, r } },
            { "_weight_scale", E4M3, { m, c / 16, r } },
            { "_weight_scale_2", F32, { 1, 1, 1 } } } },
        { { { ".weight", E4M3, { m, r, c } }, { ".weight_scale", F32, { m, r, 1 } } } },
        { { { ".weight", E4M3, { m, r, c } },
            { ".weight_scale_inv", F32, { m, 2 * howmany(r / 2, 8), howmany(c, 64) } } } },
        { { { ".weight", I8, { m, r, c } }, { ".SCB", F32, { m, r, 1 } } } },
        { { { ".weight", U8, { m * r * c / 2, 1, 1 } },
            { ".weight.absmax", U8, { blocks, 1, 1 } },
            { ".weight.quant_map", F32, { 16, 1, 1 } },
            { ".weight.nested_absmax", F32, { howmany(blocks, 256), 1, 1 } },
            { ".weight.nested_quant_map", F32, { 256, 1, 1 } },
            { ".weight.quant_state.bitsandbytes__nf4", U8, { 120, 1, 1 } } } },
        { { { ".qweight", I32, { m, c * 3 / 32, r } },
            { ".scales", F16, { m, groups, r } },
            { ".qzeros", I32, { m, groups, howmany(r * 3, 32) } },
            { ".g_idx", I32, { m, 1, c } } } },
        { { { ".qweight", I32, { m, r % 8 ? c / 8 : c, r % 8 ? r : r / 8 } }, /* AWQ, if its rows fill words */
            { ".scales", BF16, { m, c / 32, r } },
            { ".qzeros", I32, { m, c / 32, howmany(r, 8) } } } },
        { { { ".weight_packed", I32, { m, r, c * 5 / 32 } },
            { ".weight_scale", BF16, { m, r, groups } },
            { ".weight_zero_point", I32, { m, howmany(r * 5, 32), groups } },
            { ".weight_g_idx", I32, { m, 1, c } } } },
        { { { ".weight_packed", I32, { m, r, c / 8 } }, { ".weight_scale", F16, { m, r, c / 32 } } } },
        { { { ".weight", I8, { m, r, c } }, { ".weight_scale", BF16, { m, r, 1 } } } },
        { { { ".weight", I8, { m, r, c } },
            { ".weight_scale", F32, { m, 1, 1 } },
            { ".weight_zero_point", I8, { m, 1, 1 } } } },
        { { { ".weight_packed", U8, { m, r, c / 2 } }, { ".weight_scale", U8, { m, r, c / 32 } } } },
        { { { ".weight_packed", U8, { m, r, c / 2 } },
            { ".weight_scale", E4M3, { m, r, c / 16 } },
            { ".weight_global_scale", F32, { 1, 1, 1 } } } },
    };
    return formats[index];
}

static void add_piece(struct piece_of piece, const struct tensor_spec *spec, struct buf *header, struct buf *data)
{
    size_t start = data->size,
           size = (size_t)kinds[piece.kind].bytes * piece.shape[0] * piece.shape[1] * piece.shape[2];
    buf_format(header, "%s\"m%s\":{\"dtype\":\"%s\",\"shape\":[%d,%d,%d],\"data_offsets\":[%zu,%zu]}",
               header->size ? "," : "{", piece.suffix, kinds[piece.kind].dtype, piece.shape[0], piece.shape[1],
               piece.shape[2], start, start + size);
    AUTO_FREE char *state = xformat("{\"blocksize\":64,\"shape\":[%d,%d],\"nested_blocksize\":256,\"nested_offset\":1}",
                                    spec->rows, spec->cols);
    for (size_t i = 0, length = strlen(state); i < size; i++) {
        char byte = (char)(i * 2654435761u >> 7 & 0x3d); /* modest numbers, in every type */
        if (strstr(piece.suffix, "g_idx"))
            byte = (char)(i % 4 ? 0
                                : (strstr(piece.suffix, "weight") ? i / 4 * 7 : i / 4) % spec->cols /
                                      64); /* groups of 64, which compressed-tensors may scatter */
        else if (strstr(piece.suffix, "weight_global"))
            byte |= 0x20; /* a divisor whose reciprocal is finite */
        buf_add(data, (struct str){ !strstr(piece.suffix, "state") ? &byte : i < length ? state + i : " ", 1 });
    }
}

/* Returns a descriptor, and whether what it holds is sound. */
static int write_matrix(struct dice *dice, const struct tensor_spec *spec, bool *ret_sound)
{
    struct format format = sound_format(roll(dice, FORMATS), spec->matrices, spec->rows, spec->cols);
    int faults = roll(dice, 4), flips = roll(dice, 2) * roll(dice, 8);
    *ret_sound = faults == 0 && flips == 0;
    while (faults--) {
        struct piece_of *piece = &format.pieces[roll(dice, MOST_PIECES)];
        int how = roll(dice, 8), *size = &piece->shape[roll(dice, 3)];
        piece->suffix = how == 0 ? NULL : piece->suffix;
        piece->kind = how == 1 || how == 2 ? roll(dice, COUNT(kinds)) : piece->kind;
        *size = how == 3 ? *size * 2 : how == 4 ? *size / 2 : how == 5 ? *size + 1 : how == 6 ? roll(dice, 3) : *size;
    }
    AUTO_BUF struct buf header = { 0 };
    AUTO_BUF struct buf data = { 0 };
    for (int i = 0; i < MOST_PIECES; i++)
        if (format.pieces[i].suffix)
            add_piece(format.pieces[i], spec, &header, &data);
    buf_add(&header, str_of(header.size ? "}" : "{}"));
    while (flips-- && data.size) {
        size_t back = roll(dice, 256);
        back = back * (1 + roll(dice, 64)) % data.size;
        data.at[data.size - 1 - back] = (char)roll(dice, 256);
    }
    int fd = memfd_create("matrix", 0);
    uint64_t size = header.size;
    if (write(fd, &size, sizeof size) < 0 || write(fd, header.at, header.size) < 0 ||
        write(fd, buf_str(&data).at, data.size) < 0)
        abort();
    return fd;
}

/* Reads it whole, and then a panel at a time, which must give the same bytes. */
static int read_twice(struct source source, struct err *err)
{
    struct staging whole = { 0 }, parts = { 0 };
    const char *panels = source_pack(&source, &whole, err);
    size_t size = panel_bytes(source.encoding, source.cols);
    for (int row = 0; panels && row < source.rows; row += PANEL) {
        struct source part = source_rows(source, row, MIN(PANEL, source.rows - row));
        const char *panel = source_pack(&part, &parts, err);
        if (!panel || memcmp(panel, panels + row / PANEL * size, size) != 0)
            abort();
    }
    staging_done(&whole);
    staging_done(&parts);
    return panels ? 0 : -1;
}

/* Aborts if a sound matrix is refused, or an error names no tensor. Returns whether it was read. */
static bool try_stored_matrix(struct dice dice)
{
    struct tensor_spec spec = { "m", .bare_transposed = true, .block = { 8, 64 }, .shards = 2 };
    spec.matrices = 1 + roll(&dice, 3);
    spec.rows = 4 + 4 * roll(&dice, 10);
    spec.cols = 32 + 32 * roll(&dice, 5);
    spec.gptq.v2 = roll(&dice, 2);
    bool sound;
    AUTO_CLOSE int fd = write_matrix(&dice, &spec, &sound);
    AUTO_FREE char *path = xformat("/proc/self/fd/%d", fd);
    AUTO(fileset) *files = fileset_new();
    fileset_add(files, "model.safetensors", path);

    AUTO(checkpoint) *checkpoint = NULL;
    struct arena arena = { 0 };
    struct source source;
    struct err err;
    bool read =
        checkpoint_open(files, &checkpoint, &err) == 0 && source_find(checkpoint, &spec, &arena, &source, &err) == 0;
    if (read) {
        source = source_matrix(source, roll(&dice, spec.matrices));
        int cut = roll(&dice, 4);
        source = cut == 1   ? source_every_other(source, 1, source.rows / 2)
                 : cut == 2 ? source_shards(source, 2, 1, source.rows / 2 - 1)
                            : source;
        if (element_is_float(source.encoding.values) && roll(&dice, 2))
            source.encoding = roll(&dice, 2) ? encoding_q4 : encoding_q8;
        read = read_twice(source, &err) == 0;
    }
    arena_done(&arena);
    if (!read && (sound || !strstr(err.msg, "tensor m")))
        abort();
    return read;
}
