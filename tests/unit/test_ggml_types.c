/* ggml's quantized types, against what the gguf package decodes. */
#include "tests/unit/support.h"

#include "checkpoint/ggml_types.h"
#include "checkpoint/source.h"

#include <sys/mman.h>

enum { KNOWN_ROWS = 3, COLS = 512, ROWS = 14 * KNOWN_ROWS };

/* A matrix of the fixture's rows, over and over. */
struct specimen {
    struct tensor tensor;
    struct storage storage;
    struct source source;
    float values[KNOWN_ROWS][COLS];
};

static void open_specimen(const struct ggml_type *type, struct specimen *specimen)
{
    AUTO_FREE char *path = xformat("tests/fixtures/ggml/%s", type->name);
    char blocks[KNOWN_ROWS * COLS * 2];
    size_t size = (size_t)KNOWN_ROWS * COLS / type->block_values * type->block_bytes;
    FILE *file = fopen(path, "re");
    assert_non_null(file);
    assert_int_equal(fread(blocks, size, 1, file) + fread(specimen->values, sizeof specimen->values, 1, file), 2);
    fclose(file);

    specimen->tensor =
        (struct tensor){ "m", "file", type->name, memfd_create("matrix", 0), 2, { ROWS, COLS }, .scale_omitted = true };
    for (int row = 0; row < ROWS; row += KNOWN_ROWS)
        assert_int_equal(write(specimen->tensor.fd, blocks, size), size);
    specimen->storage = (struct storage){ .matrices = 1, ROWS, COLS, .values = &specimen->tensor };
    assert_int_equal(format_ggml(&(struct format_ctx){ .spec = &(struct tensor_spec){ 0 },
                                                       .storage = &specimen->storage,
                                                       .err = &(struct err){ 0 } }),
                     0);
    specimen->source =
        (struct source){ &specimen->storage, specimen->storage.encoding, ROWS, COLS, .run = ROWS, .step = 1 };
}

/* Row i of the source must be row first + i / run * period + i % run * step of the matrix. */
static void check_rows(const struct specimen *specimen, struct source source, int first, int run, int period, int step)
{
    struct staging staging = { 0 };
    struct matrix packed = { source.encoding, source.rows, COLS, source_pack(&source, &staging, &(struct err){ 0 }) };
    assert_non_null(packed.panels);
    for (int i = 0; i < source.rows; i++) {
        float row[COLS];
        matrix_unpack_row(&packed, i, row);
        for (int col = 0; col < COLS; col++)
            assert_true(row[col] == specimen->values[(first + i / run * period + i % run * step) % KNOWN_ROWS][col]);
    }
    staging_done(&staging);
}

static void each_type(void (*check)(struct specimen *))
{
    int count = 0;
    for (uint32_t number = 0; number < 100; number++) {
        const struct ggml_type *type = ggml_type_numbered(number);
        if (!type || !type->runs || type->block_values == 1)
            continue;
        if (number == GGML_OLLAMA_MXFP4) /* ggml cannot write it; test_gguf_ollama.py runs a file of Ollama's */
            continue;
        struct specimen specimen;
        open_specimen(type, &specimen);
        check(&specimen);
        close(specimen.tensor.fd);
        count++;
    }
    assert_int_equal(count, 25);
}

static void check_values(struct specimen *specimen)
{
    check_rows(specimen, specimen->source, 0, ROWS, 0, 1);
    check_rows(specimen, source_every_other(specimen->source, 1, specimen->source.rows / 2), 1, ROWS, 0, 2);
    check_rows(specimen, source_shards(specimen->source, 3, 2, 7), 2, 7, ROWS / 3, 1);
}

TEST(each_type_decodes_exactly_in_any_choice_of_rows)
{
    each_type(check_values);
}

static void check_size(struct specimen *specimen)
{
    size_t stored = PANEL * specimen->storage.row_bytes;
    assert_in_range(panel_bytes(specimen->source.encoding, COLS), stored, stored * 104 / 100);
}

TEST(each_type_is_packed_within_4_percent_of_its_size)
{
    each_type(check_size);
}

static void check_damage(struct specimen *specimen)
{
    char ones[COLS * 2];
    struct staging staging = { 0 };
    struct err err;
    size_t size = specimen->storage.row_bytes;
    assert_int_equal(pwrite(specimen->tensor.fd, memset(ones, 0xff, size), size, (off_t)size * (ROWS - 1)), size);
    assert_null(source_pack(&specimen->source, &staging, &err));
    assert_non_null(strstr(err.msg, "tensor m: it holds NaN"));
    staging_done(&staging);
}

TEST(a_scale_that_is_not_a_number_is_refused)
{
    each_type(check_damage);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_type_decodes_exactly_in_any_choice_of_rows),
        cmocka_unit_test(each_type_is_packed_within_4_percent_of_its_size),
        cmocka_unit_test(a_scale_that_is_not_a_number_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
