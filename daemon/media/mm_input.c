#include "media/mm_input.h"

#include "media/cancel.h"
#include "media/file_type.h"
#include "proto/util/mem.h"

#include <math.h>
#include <sys/param.h>

enum { CHANNELS = 3 };

static _Atomic uint64_t held_bytes;

static size_t chunk_bytes(const struct mm_chunk *chunk)
{
    return (size_t)chunk->count * chunk->width * sizeof *chunk->values;
}

void mm_chunk_drop_values(struct mm_chunk *chunk)
{
    if (chunk->values)
        held_bytes -= chunk_bytes(chunk);
    free(TAKE(chunk->values));
}

void mm_input_done(struct mm_input *mm_input)
{
    for (size_t i = 0; i < mm_input->chunk_count; i++)
        mm_chunk_drop_values(&mm_input->chunks[i]);
    free(mm_input->chunks);
    free(mm_input->runs);
    buf_done(&mm_input->text);
    buf_done(&mm_input->warnings);
}

static int no_memory(struct err *err)
{
    return err_set(err, ERR_OUT_OF_MEMORY, "the system has no memory to decode it in");
}

static int add_chunk(struct mm_input *mm_input, struct mm_chunk chunk, struct err *err)
{
    bool within = atomic_fetch_add(&held_bytes, chunk_bytes(&chunk)) + chunk_bytes(&chunk) <= MM_INPUT_MAX_BYTES;
    if (!within || !(chunk.values = malloc(chunk_bytes(&chunk)))) {
        held_bytes -= chunk_bytes(&chunk);
        return within
                   ? no_memory(err)
                   : err_set(err, ERR_BUSY, "%s of decoded media are waiting, which is the limit; send fewer at once",
                             size_text(MM_INPUT_MAX_BYTES).text);
    }
    GROW(mm_input->chunks, mm_input->chunk_capacity, mm_input->chunk_count + 1);
    mm_input->chunks[mm_input->chunk_count++] = chunk;
    mm_input->rows += chunk.rows;
    return 0;
}

static void add_run(struct mm_input *mm_input, const struct markers *markers, int first, int count)
{
    GROW(mm_input->runs, mm_input->run_capacity, mm_input->run_count + 1);
    mm_input->runs[mm_input->run_count++] = (struct run){ markers->pad, first, count };
    buf_format(&mm_input->text, "%s%s%s", markers->open, markers->pad, markers->close);
    mm_input->kept += count;
}

static int check_rows(const struct mm_options *options, int64_t rows, struct err *err)
{
    if (rows <= options->max_rows)
        return 0;
    return err_set(err, ERR_CONTEXT_OVERFLOW,
                   "it makes %lld tokens, and the context has room for %d; use a smaller one", (long long)rows,
                   options->max_rows);
}

/* Resizes images of one size, and cuts them into the patches of chunks. */
struct patcher {
    const struct vision_config *vision;
    struct mm_chunk blank;
    int frames;    /* in one chunk */
    float *pixels; /* the latest image, resized */
    struct mm_chunk *chunks;
};

static int patcher_init(struct patcher *patcher, struct extent pixels, int video_frames, struct err *err)
{
    const struct vision_config *vision = patcher->vision;
    struct extent grid = vision->fit(vision, pixels, video_frames);
    int64_t patches = (int64_t)grid.width * grid.height, area = (int64_t)vision->patch * vision->patch;
    if (patches == 0 || patches > VISION_MAX_PATCHES)
        return err_set(err, ERR_INVALID_REQUEST, "at %d by %d pixels it is too narrow for this model; crop it",
                       pixels.width, pixels.height);
    patcher->frames = video_frames || vision->repeats_images ? 2 : 1;
    patcher->blank = (struct mm_chunk){ MODALITY_VISION, (int)patches, patcher->frames * CHANNELS * (int)area,
                                        .grid = grid, (int)patches / MERGED_PATCHES };
    patcher->pixels = malloc(patches * area * CHANNELS * sizeof(float));
    return patcher->pixels ? 0 : no_memory(err);
}

static void resize(const struct patcher *patcher, const struct image *image)
{
    struct extent grid = patcher->blank.grid;
    int patch = patcher->vision->patch;
    image_resize(image, (struct extent){ grid.width * patch, grid.height * patch }, patcher->vision->filter,
                 patcher->pixels);
}

/* Writes the resized image as one of a chunk's frames. */
static void patchify(const struct patcher *patcher, const struct mm_chunk *chunk, int frame)
{
    const struct vision_config *vision = patcher->vision;
    size_t side = vision->patch, line = chunk->grid.width * side * CHANNELS;
    for (int i = 0; i < chunk->count; i++) {
        struct extent at = patch_position(chunk->grid, i, false);
        const float *corner = patcher->pixels + at.height * side * line + at.width * side * CHANNELS;
        for (int c = 0; c < CHANNELS; c++) {
            int plane = vision->channel_first ? c * patcher->frames + frame : frame * CHANNELS + c;
            float *to = chunk->values + (size_t)i * chunk->width + plane * side * side;
            for (size_t y = 0; y < side; y++)
                for (size_t x = 0; x < side; x++)
                    *to++ = (corner[y * line + x * CHANNELS + c] / 255 - vision->mean[c]) / vision->deviation[c];
        }
    }
}

static int add_image(const struct mm_options *options, struct str file, struct mm_input *mm_input, struct err *err)
{
    struct image image;
    if (image_decode(file, &image, err) < 0)
        return -1;
    struct patcher patcher = { options->mm_config.vision };
    bool fits = patcher_init(&patcher, image.extent, 0, err) == 0 &&
                check_rows(options, patcher.blank.rows, err) == 0 && add_chunk(mm_input, patcher.blank, err) == 0;
    if (fits) {
        resize(&patcher, &image);
        for (int frame = 0; frame < patcher.frames; frame++)
            patchify(&patcher, mm_input->chunks, frame);
        add_run(mm_input, &patcher.vision->image, 0, mm_input->rows);
    }
    free(patcher.pixels);
    free(image.rgb);
    return fits ? 0 : -1;
}

static int add_segments(const struct mm_options *options, const struct waveform *waveform, struct mm_input *mm_input,
                        struct err *err)
{
    const struct audio_config *audio = options->mm_config.audio;
    int frames = mel_frames(&audio->mel, waveform);
    if (waveform->count <= (size_t)audio->mel.fft / 2)
        return err_set(err, ERR_INVALID_REQUEST, "the sound is too short: it must last more than %d ms",
                       500 * audio->mel.fft / audio->mel.rate);
    if (check_rows(options, mm_input->rows + howmany(frames, audio->frames_per_row), err) < 0)
        return -1;
    for (int first = 0; first < frames; first += audio->segment) {
        int count = MIN(audio->segment, frames - first);
        struct mm_chunk chunk = { MODALITY_AUDIO, count, audio->mel.bands,
                                  .rows = howmany(count, audio->frames_per_row) };
        if (cancel_check(options->cancelled, err) < 0 || add_chunk(mm_input, chunk, err) < 0)
            return -1;
        mel_spectrogram(&audio->mel, waveform, first, count, mm_input->chunks[mm_input->chunk_count - 1].values);
    }
    return 0;
}

static int add_audio(const struct mm_options *options, struct str file, struct mm_input *mm_input, struct err *err)
{
    struct waveform waveform;
    if (waveform_decode(file, options->mm_config.audio->mel.rate, options->cancelled, &waveform, err) < 0)
        return -1;
    int status = add_segments(options, &waveform, mm_input, err);
    free(waveform.samples);
    return status;
}

/* The first frame of a pair also fills the second, in case there is no second. */
static void take_frame(void *context, int place, const struct image *frame)
{
    const struct patcher *patcher = context;
    resize(patcher, frame);
    for (int i = place % 2; i < 2; i++)
        patchify(patcher, &patcher->chunks[place / 2], i);
}

/* The first pair is never pruned. */
static int rows_kept(const struct vision_config *vision, int pairs, int each)
{
    return MAX(each, (int)((double)pairs * each * (1 - vision->pruning)));
}

/* Each pair is followed by the sound from its time until the next one's. */
static void lay_out_video(const struct mm_config *mm_config, const struct video *video, const int *indexes, int count,
                          struct mm_input *mm_input)
{
    const struct vision_config *vision = mm_config->vision;
    const struct audio_config *audio = mm_config->audio;
    int pairs = howmany(count, 2), each = mm_input->chunks->rows, vision_rows = pairs * each,
        audio_rows = mm_input->rows - vision_rows;
    int left = rows_kept(vision, pairs, each), audio_done = 0;
    buf_add(&mm_input->text, str_of(vision->video_open));
    for (int first = 0; first < count; first += 2) {
        vision->label(&mm_input->text, video, indexes, first, count);
        add_run(mm_input, &vision->video, first / 2 * each, MIN(each, left));
        left -= MIN(each, left);
        if (!audio || audio_rows == 0)
            continue;
        int last = indexes[count - 1], step = count > 1 ? indexes[1] - indexes[0] : video->frames;
        double until = (first + 2 < count ? indexes[first + 2] : last + step) / video->rate;
        int end = (int)fmin(until * audio->mel.rate / (audio->mel.hop * audio->frames_per_row), audio_rows);
        if (end > audio_done)
            add_run(mm_input, &audio->markers, vision_rows + audio_done, end - audio_done);
        audio_done = end;
    }
    buf_add(&mm_input->text, str_of(vision->video_close));
}

static int add_frames(const struct mm_options *options, const struct video *video, const int *indexes, int count,
                      struct patcher *patcher, struct mm_input *mm_input, struct err *err)
{
    int pairs = howmany(count, 2);
    if (patcher_init(patcher, video->extent, 2 * pairs, err) < 0 ||
        check_rows(options, rows_kept(patcher->vision, pairs, patcher->blank.rows), err) < 0)
        return -1;
    for (int i = 0; i < pairs; i++)
        if (add_chunk(mm_input, patcher->blank, err) < 0)
            return -1;
    patcher->chunks = mm_input->chunks;
    return video_read(video, indexes, count, take_frame, patcher, options->cancelled, err);
}

static int add_video(const struct mm_options *options, const struct video *video, struct mm_input *mm_input,
                     struct err *err)
{
    struct patcher patcher = { options->mm_config.vision };
    int indexes[VISION_MAX_FRAMES], count = patcher.vision->sample(patcher.vision, video, indexes);
    int status = add_frames(options, video, indexes, count, &patcher, mm_input, err);
    free(patcher.pixels);
    if (status < 0 ||
        (video->has_sound && options->mm_config.audio && add_audio(options, video->file, mm_input, err) < 0))
        return -1;
    lay_out_video(&options->mm_config, video, indexes, count, mm_input);
    mm_input->pruned = patcher.vision->pruning > 0;
    if (video->damaged)
        buf_format(&mm_input->warnings,
                   " A video is damaged or cut short; the model gets the %.1f s that could be read.",
                   video->frames / video->rate);
    if (video->has_sound && !options->mm_config.audio)
        buf_format(&mm_input->warnings, " This model cannot hear a video's sound.");
    return 0;
}

/* Goes by the file's content, since stated types are often wrong. A video stated as audio gives only its audio. */
static enum medium medium_of(struct str file, enum medium stated)
{
    struct file_type type = file_type_of(file);
    switch (type.decoder) {
    case DECODER_JPEG:
    case DECODER_PNG:
    case DECODER_WEBP:
        return MEDIUM_IMAGE;
    case DECODER_MPG123:
        return MEDIUM_SOUND;
    case DECODER_SNDFILE: /* Ogg may hold a video */
        return stated == MEDIUM_IMAGE ? MEDIUM_SOUND : stated;
    default:
        return stated == MEDIUM_IMAGE && type.decoder == DECODER_FFMPEG && type.name ? MEDIUM_VIDEO : stated;
    }
}

int mm_input_make(const struct mm_options *options, enum medium stated, struct str file, struct mm_input *ret,
                  struct err *err)
{
    struct video video = { 0 };
    ret->medium = medium_of(file, stated);
    if (ret->medium == MEDIUM_VIDEO && video_probe(file, options->cancelled, &video, err) < 0) {
        if (!video.has_sound || video.has_picture)
            return -1;
        ret->medium = MEDIUM_SOUND;
    }
    if (!mm_config_markers(&options->mm_config, ret->medium))
        return err_set(err, ERR_UNSUPPORTED, "the file is really %s, which this model cannot take",
                       medium_name(ret->medium));
    if (ret->medium == MEDIUM_IMAGE)
        return add_image(options, file, ret, err);
    if (ret->medium == MEDIUM_VIDEO)
        return add_video(options, &video, ret, err);
    if (add_audio(options, file, ret, err) < 0)
        return -1;
    add_run(ret, &options->mm_config.audio->markers, 0, ret->rows);
    return 0;
}
