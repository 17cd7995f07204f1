/* A residual vector quantizer. The entry nearest to a row r has the highest r . e - e . e / 2, so the device makes the
 * products and the host chooses. */
#include "engine/encoder/layer.h"

static struct matrix table_of(const struct climb *climb, weight_id id)
{
    return weights_matrix(climb->weights, (struct linear){ id });
}

static struct layer_plan plan(const struct climb *climb, const struct layer *layer, struct table in)
{
    int most = 0, all = 0;
    for (const struct codebook *book = layer->books; book < layer->books + layer->book_count; book++) {
        most = MAX(most, table_of(climb, book->entries).rows);
        all += table_of(climb, book->entries).rows;
    }
    struct table out = { roundup(in.rows, layer->count), table_of(climb, layer->books->meanings).cols };
    return (struct layer_plan){ out, true, .scratch = in.width + most, in.width, (uint64_t)all * in.width };
}

/* Through `rest`, which has room for the rung's rows. */
static void measure_book(const struct rung *rung, struct matrix book, struct devmem *rest, float *halves)
{
    struct backend *backend = rung->climb->backend;
    AUTO_FREE float *entries = xcalloc((size_t)rung->rows * book.cols, sizeof *entries);
    int32_t numbers[BATCH_MAX_ROWS];
    for (int first = 0; first < book.rows; first += rung->rows) {
        int count = MIN(rung->rows, book.rows - first);
        for (int i = 0; i < count; i++)
            numbers[i] = first + i;
        backend->embed(backend, &(struct embed_op){ book, numbers, count, 1, rest });
        backend->download(backend, entries, rest, (size_t)count * book.cols * sizeof *entries);
        for (int i = 0; i < count; i++) {
            double squares = 0;
            for (const float *entry = entries + (size_t)i * book.cols, *at = entry; at < entry + book.cols; at++)
                squares += (double)*at * *at;
            halves[first + i] = (float)(squares / 2);
        }
    }
}

static void measure_books(const struct rung *rung, struct devmem *rest)
{
    struct climb *climb = rung->climb;
    size_t count = 0;
    for (int i = 0; i < rung->layer->book_count; i++) {
        struct matrix book = table_of(climb, rung->layer->books[i].entries);
        climb->halves = xreallocarray(climb->halves, count + book.rows, sizeof *climb->halves);
        measure_book(rung, book, rest, climb->halves + count);
        count += book.rows;
    }
}

static void choose(struct rung rung, weight_id entries, const float *halves, struct devmem *rest, int32_t *codes)
{
    struct backend *backend = rung.climb->backend;
    size_t size = table_of(rung.climb, entries).rows;
    struct devmem *products = rung_scratch(&rung, size);
    AUTO_FREE float *scores = xcalloc(rung.rows * size, sizeof *scores);
    rung_project(&rung, rest, (struct linear){ entries }, (struct activation){ 0 }, products);
    backend->download(backend, scores, products, rung.rows * size * sizeof *scores);
    for (int row = 0; row < rung.rows; row++) {
        const float *own = scores + row * size;
        codes[row] = 0;
        for (int32_t code = 1; code < (int32_t)size; code++)
            if (own[code] - halves[code] > own[codes[row]] - halves[codes[row]])
                codes[row] = code;
    }
}

static void run(struct rung *rung)
{
    const struct climb *climb = rung->climb;
    struct backend *backend = climb->backend;
    struct devmem *rest = rung_scratch(rung, climb->table.width);
    if (rung->first == 0)
        measure_books(rung, rest);
    int32_t numbers[BATCH_MAX_ROWS];
    for (int i = 0; i < rung->rows; i++)
        numbers[i] = MIN(rung->first + i, climb->table.rows - 1);
    backend->gather(backend, &(struct gather_op){ climb->x, rest, numbers, rung->rows, climb->table.width });

    const float *halves = climb->halves;
    for (int i = 0; i < rung->layer->book_count; i++) {
        struct codebook book = rung->layer->books[i];
        struct matrix entries = table_of(climb, book.entries), meanings = table_of(climb, book.meanings);
        choose(*rung, book.entries, halves, rest, numbers);
        backend->embed(backend, &(struct embed_op){ entries, numbers, rung->rows, -1, rest, .add = true });
        backend->embed(backend, &(struct embed_op){ meanings, numbers, rung->rows, 1, rung->out, .add = i > 0 });
        halves += entries.rows;
    }
}

const struct layer_kind_ops layer_codes = { plan, run };
