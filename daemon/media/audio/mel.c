/* As torchaudio's MelSpectrogram with power = 1. */
#include "media/audio/waveform.h"

#include "media/audio/fft.h"
#include "proto/util/mem.h"

#include <math.h>

static const double FLOOR = 1e-7;

static double to_mel(double hertz)
{
    return 2595 * log10(1 + hertz / 700);
}

/* [bands + 2], counted in bins. A band rises from one, peaks at the next and falls to a third. */
static double *corners_of(const struct mel *mel)
{
    double *corners = xcalloc(mel->bands + 2, sizeof *corners);
    double low = to_mel(mel->lowest), step = (to_mel(mel->highest) - low) / (mel->bands + 1);
    int last_bin = mel->fft / 2, nyquist = mel->rate / 2;
    for (int i = 0; i < mel->bands + 2; i++)
        corners[i] = 700 * (pow(10, (low + i * step) / 2595) - 1) * last_bin / nyquist;
    return corners;
}

/* [fft], with zeros on both sides of a shorter one. */
static double *window_of(const struct mel *mel)
{
    double *window = xcalloc(mel->fft, sizeof *window);
    for (int i = 0; i < mel->window; i++)
        window[(mel->fft - mel->window) / 2 + i] = 0.5 - 0.5 * cos(2 * M_PI * i / mel->window);
    return window;
}

static float reflected(const struct waveform *waveform, int64_t at)
{
    int64_t last = (int64_t)waveform->count - 1;
    return waveform->samples[MAX(last - llabs(last - llabs(at)), 0)];
}

static double band_of(const double complex *bins, int last_bin, const double *corner)
{
    double sum = 0;
    for (int i = (int)MAX(corner[0] + 1, 0); i < corner[2] && i <= last_bin; i++) {
        double rising = (i - corner[0]) / (corner[1] - corner[0]), falling = (corner[2] - i) / (corner[2] - corner[1]);
        sum += MIN(rising, falling) * sqrt(creal(bins[i]) * creal(bins[i]) + cimag(bins[i]) * cimag(bins[i]));
    }
    return sum;
}

void mel_spectrogram(const struct mel *mel, const struct waveform *waveform, int first, int count, float *out)
{
    AUTO_FREE struct fft *fft = fft_new(mel->fft);
    AUTO_FREE double *corners = corners_of(mel);
    AUTO_FREE double *window = window_of(mel);
    AUTO_FREE double *samples = xcalloc(mel->fft, sizeof *samples);
    for (int64_t frame = first; frame < first + count; frame++) {
        for (int i = 0; i < mel->fft; i++)
            samples[i] = window[i] * reflected(waveform, frame * mel->hop - mel->fft / 2 + i);
        const double complex *bins = fft_run(fft, samples);
        for (int band = 0; band < mel->bands; band++)
            *out++ = (float)log(fmax(band_of(bins, mel->fft / 2, &corners[band]), FLOOR));
    }
}
