/* A sinc under a Hann window. torchaudio's table has a row as long as the rates' common period for each phase, a
 * billion numbers for 44,101 Hz. Nearly all are zero, and only the others are kept here. */
#include "media/audio/resample.h"

#include "proto/util/mem.h"

#include <math.h>
#include <string.h>

enum { ZERO_CROSSINGS = 6 };
static const double ROLLOFF = 0.99;

struct resampler {
    int from, to;    /* in lowest terms */
    int reach, taps; /* a new sample needs `reach` old ones on either side of the one before it */
    float *table;    /* [to][taps], by how far past that one it lies */

    /* The input has `reach` zeros before it, and places count those. */
    float *held; /* [taps + MAX(RESAMPLE_BLOCK, reach)] */
    size_t first_held, end_held, made;
};

static int gcd(int a, int b)
{
    return a % b ? gcd(b, a % b) : b;
}

/* `distance` is in old samples, and `cutoff` in halves of the old rate. */
static double weight_at(double distance, double cutoff)
{
    double angle = M_PI * distance * cutoff, window = 0.5 + 0.5 * cos(angle / ZERO_CROSSINGS);
    return fabs(angle) >= M_PI * ZERO_CROSSINGS ? 0 : cutoff * window * (angle == 0 ? 1 : sin(angle) / angle);
}

struct resampler *resampler_new(int from, int to)
{
    struct resampler *r = xcalloc(1, sizeof *r);
    double cutoff = from == to ? 1 : ROLLOFF * MIN(from, to) / from;
    r->from = from / gcd(from, to);
    r->to = to / gcd(from, to);
    r->reach = from == to ? 0 : (int)ceil(ZERO_CROSSINGS / cutoff);
    r->taps = 2 * r->reach + 1;
    r->table = xcalloc((size_t)r->to * r->taps, sizeof *r->table);
    for (int phase = 0; phase < r->to; phase++)
        for (int i = 0; i < r->taps; i++)
            r->table[phase * r->taps + i] = (float)weight_at(i - r->reach - (double)phase / r->to, cutoff);
    r->held = xcalloc(r->taps + MAX(RESAMPLE_BLOCK, r->reach), sizeof *r->held);
    r->end_held = r->reach;
    return r;
}

void resampler_free(struct resampler *resampler)
{
    if (!resampler)
        return;
    free(resampler->table);
    free(resampler->held);
    free(resampler);
}

size_t resampler_length(const struct resampler *resampler, size_t count)
{
    return howmany(count * resampler->to, resampler->from);
}

/* Makes each sample whose taps are all held, and drops what no later one needs. */
static void drain(struct resampler *r, float *out)
{
    size_t first;
    for (; (first = r->made * r->from / r->to) + r->taps <= r->end_held; r->made++) {
        const float *weights = r->table + r->made * r->from % r->to * r->taps, *old = r->held + (first - r->first_held);
        float sum = 0;
        for (int i = 0; i < r->taps; i++)
            sum += weights[i] * old[i];
        out[r->made] = sum;
    }
    memmove(r->held, r->held + (first - r->first_held), (r->end_held - first) * sizeof *r->held);
    r->first_held = first;
}

void resampler_add(struct resampler *resampler, const float *samples, size_t count, float *out)
{
    memcpy(resampler->held + (resampler->end_held - resampler->first_held), samples, count * sizeof *samples);
    resampler->end_held += count;
    drain(resampler, out);
}

void resampler_finish(struct resampler *resampler, float *out)
{
    memset(resampler->held + (resampler->end_held - resampler->first_held), 0, resampler->reach * sizeof(float));
    resampler->end_held += resampler->reach;
    drain(resampler, out);
}
