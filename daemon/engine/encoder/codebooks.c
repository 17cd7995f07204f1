/* A residual vector quantizer. The entry e nearest to a row r has the highest r . e - e . e / 2, so the device computes
 * the dot products and the host chooses. */
#include "engine/encoder/layer.h"

static struct matrix table_of(const struct encoder_pass *encoder, weight_id id)
{
    return weights_matrix(encoder->weights, (struct linear){ id });
}

static struct layer_plan plan(const struct encoder_pass *encoder, const struct layer *layer, struct table in)
{
    int max = 0, all = 0;
    for (const struct codebook *codebook = layer->codebooks; codebook < layer->codebooks + layer->codebook_count;
         codebook++) {
        max = MAX(max, table_of(encoder, codebook->entries).rows);
        all += table_of(encoder, codebook->entries).rows;
    }
    struct table out = { roundup(in.rows, layer->count), table_of(encoder, layer->codebooks->embeddings).cols };
    return (struct layer_plan){ out, true, .scratch = in.width + max, in.width, (uint64_t)all * in.width };
}

/* Computes e . e / 2 for each entry of a codebook, by way of `rest`, which has room for the step's rows. */
static void measure_book(const struct encoder_step *step, struct matrix codebook, struct devmem *rest, float *halves)
{
    struct backend *backend = step->encoder->backend;
    AUTO_FREE float *entries = xcalloc((size_t)step->rows * codebook.cols, sizeof *entries);
    int32_t numbers[BATCH_MAX_ROWS];
    for (int first = 0; first < codebook.rows; first += step->rows) {
        int count = MIN(step->rows, codebook.rows - first);
        for (int i = 0; i < count; i++)
            numbers[i] = first + i;
        backend->embed(backend, &(struct embed_op){ codebook, numbers, count, 1, rest });
        backend->download(backend, entries, rest, (size_t)count * codebook.cols * sizeof *entries);
        for (int i = 0; i < count; i++) {
            double squares = 0;
            for (const float *entry = entries + (size_t)i * codebook.cols, *at = entry; at < entry + codebook.cols;
                 at++)
                squares += (double)*at * *at;
            halves[first + i] = (float)(squares / 2);
        }
    }
}

static void measure_books(const struct encoder_step *step, struct devmem *rest)
{
    struct encoder_pass *encoder = step->encoder;
    size_t count = 0;
    for (int i = 0; i < step->layer->codebook_count; i++) {
        struct matrix codebook = table_of(encoder, step->layer->codebooks[i].entries);
        encoder->halves = xreallocarray(encoder->halves, count + codebook.rows, sizeof *encoder->halves);
        measure_book(step, codebook, rest, encoder->halves + count);
        count += codebook.rows;
    }
}

static void choose(struct encoder_step step, weight_id entries, const float *halves, struct devmem *rest,
                   int32_t *codes)
{
    struct backend *backend = step.encoder->backend;
    size_t size = table_of(step.encoder, entries).rows;
    struct devmem *products = encoder_step_scratch(&step, size);
    AUTO_FREE float *scores = xcalloc(step.rows * size, sizeof *scores);
    encoder_step_project(&step, rest, (struct linear){ entries }, (struct activation){ 0 }, products);
    backend->download(backend, scores, products, step.rows * size * sizeof *scores);
    for (int row = 0; row < step.rows; row++) {
        const float *own = scores + row * size;
        codes[row] = 0;
        for (int32_t code = 1; code < (int32_t)size; code++)
            if (own[code] - halves[code] > own[codes[row]] - halves[codes[row]])
                codes[row] = code;
    }
}

static void run(struct encoder_step *step)
{
    const struct encoder_pass *encoder = step->encoder;
    struct backend *backend = encoder->backend;
    struct devmem *rest = encoder_step_scratch(step, encoder->table.width);
    if (step->first == 0)
        measure_books(step, rest);
    int32_t numbers[BATCH_MAX_ROWS];
    for (int i = 0; i < step->rows; i++)
        numbers[i] = MIN(step->first + i, encoder->table.rows - 1);
    backend->gather(backend, &(struct gather_op){ encoder->x, rest, numbers, step->rows, encoder->table.width });

    const float *halves = encoder->halves;
    for (int i = 0; i < step->layer->codebook_count; i++) {
        struct codebook codebook = step->layer->codebooks[i];
        struct matrix entries = table_of(encoder, codebook.entries),
                      embeddings = table_of(encoder, codebook.embeddings);
        choose(*step, codebook.entries, halves, rest, numbers);
        backend->embed(backend, &(struct embed_op){ entries, numbers, step->rows, -1, rest, .add = true });
        backend->embed(backend, &(struct embed_op){ embeddings, numbers, step->rows, 1, step->out, .add = i > 0 });
        halves += entries.rows;
    }
}

const struct layer_kind_ops encoder_layer_codes = { plan, run };
