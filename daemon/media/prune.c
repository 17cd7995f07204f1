/* Drops the rows of a video that differ least from the same place in the pair of frames before. */
#include "media/mm_input.h"

#include "proto/util/mem.h"

#include <math.h>

struct novelty {
    double score;
    int row;
};

static double difference(const float *a, const float *b, size_t width)
{
    double product = 0, a_squares = 0, b_squares = 0;
    for (size_t i = 0; i < width; i++) {
        product += (double)a[i] * b[i];
        a_squares += (double)a[i] * a[i];
        b_squares += (double)b[i] * b[i];
    }
    return 1 - product / fmax(sqrt(a_squares * b_squares), 1e-16);
}

static int by_row(const void *a, const void *b)
{
    return ((const struct novelty *)a)->row - ((const struct novelty *)b)->row;
}

static int most_novel_first(const void *a, const void *b)
{
    double first = ((const struct novelty *)a)->score, second = ((const struct novelty *)b)->score;
    return (first < second) - (first > second) ?: by_row(a, b);
}

void mm_input_prune(struct mm_input *mm_input, float *rows, size_t width)
{
    int each = mm_input->chunks->rows;
    AUTO_FREE struct novelty *ranks = xcalloc(mm_input->rows, sizeof *ranks);
    for (int row = 0; row < mm_input->rows; row++)
        ranks[row] = (struct novelty){ row < each ? INFINITY
                                                  : difference(rows + row * width, rows + (row - each) * width, width),
                                       row };
    qsort(ranks, mm_input->rows, sizeof *ranks, most_novel_first);
    qsort(ranks, mm_input->kept, sizeof *ranks, by_row);

    int next = 0;
    for (int pair = 0; pair < (int)mm_input->run_count; pair++) {
        struct run *run = &mm_input->runs[pair];
        for (run->first = next; next < mm_input->kept && ranks[next].row / each == pair; next++)
            memmove(rows + next * width, rows + ranks[next].row * width, width * sizeof *rows);
        run->count = next - run->first;
    }
}
