/* Stockham's form, which takes one pass for each prime factor and leaves the bins in order. */
#include "media/audio/fft.h"

#include "proto/util/mem.h"

#include <math.h>

struct fft {
    int size;
    double complex roots[]; /* [size] of unity, and then two buffers of that size */
};

struct fft *fft_new(int size)
{
    struct fft *fft = xcalloc(1, sizeof *fft + 3 * sizeof *fft->roots * size);
    fft->size = size;
    for (int i = 0; i < size; i++)
        fft->roots[i] = cexp(-2 * M_PI * I * i / size);
    return fft;
}

/* `in` is [done][radix][left]: the first `done` bins of interleaved transforms. `out` is [radix][done][left]. */
static void merge(const struct fft *fft, int done, int radix, const double complex *restrict in,
                  double complex *restrict out)
{
    int left = fft->size / (done * radix);
    for (int bin = 0; bin < done * radix; bin++, out += left) {
        const double complex *parts = in + bin % done * radix * left;
        for (int i = 0; i < left; i++) {
            double complex sum = parts[i];
            for (int part = 1, turn = 0; part < radix; part++) {
                turn += bin * left;
                turn -= turn >= fft->size ? fft->size : 0;
                sum += parts[part * left + i] * fft->roots[turn];
            }
            out[i] = sum;
        }
    }
}

const double complex *fft_run(struct fft *fft, const double *samples)
{
    double complex *in = fft->roots + fft->size, *out = in + fft->size;
    for (int i = 0; i < fft->size; i++)
        in[i] = samples[i];
    for (int done = 1, radix = 2; done < fft->size; done *= radix) {
        while (fft->size / done % radix)
            radix++;
        merge(fft, done, radix, in, out);
        double complex *spare = in;
        in = out;
        out = spare;
    }
    return in;
}
