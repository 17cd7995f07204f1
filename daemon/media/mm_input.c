#include "media/mm_input.h"

#include "base/mem.h"
#include "media/cancel.h"
#include "media/kind.h"

#include <math.h>
#include <sys/param.h>

enum { CHANNELS = 3 };

static _Atomic uint64_t held_bytes;

static size_t sheet_bytes(const struct sheet *sheet)
{
    return (size_t)sheet->count * sheet->width * sizeof *sheet->values;
}

void sheet_drop_values(struct sheet *sheet)
{
    if (sheet->values)
        held_bytes -= sheet_bytes(sheet);
    free(TAKE(sheet->values));
}

void stimulus_done(struct stimulus *stimulus)
{
    for (size_t i = 0; i < stimulus->sheet_count; i++)
        sheet_drop_values(&stimulus->sheets[i]);
    free(stimulus->sheets);
    free(stimulus->runs);
    buf_done(&stimulus->text);
    buf_done(&stimulus->remarks);
}

static int no_memory(struct err *err)
{
    return err_set(err, ERR_OUT_OF_MEMORY, "the system has no memory to decode it in");
}

static int add_sheet(struct stimulus *stimulus, struct sheet sheet, struct err *err)
{
    bool within = atomic_fetch_add(&held_bytes, sheet_bytes(&sheet)) + sheet_bytes(&sheet) <= STIMULUS_MAX_BYTES;
    if (!within || !(sheet.values = malloc(sheet_bytes(&sheet)))) {
        held_bytes -= sheet_bytes(&sheet);
        return within
                   ? no_memory(err)
                   : err_set(err, ERR_BUSY, "%s of decoded media are waiting, which is the limit; send fewer at once",
                             size_text(STIMULUS_MAX_BYTES).text);
    }
    GROW(stimulus->sheets, stimulus->sheet_capacity, stimulus->sheet_count + 1);
    stimulus->sheets[stimulus->sheet_count++] = sheet;
    stimulus->rows += sheet.rows;
    return 0;
}

static void add_run(struct stimulus *stimulus, const struct markers *markers, int first, int count)
{
    GROW(stimulus->runs, stimulus->run_capacity, stimulus->run_count + 1);
    stimulus->runs[stimulus->run_count++] = (struct run){ markers->pad, first, count };
    buf_format(&stimulus->text, "%s%s%s", markers->open, markers->pad, markers->close);
    stimulus->kept += count;
}

static int check_rows(const struct intake *intake, int64_t rows, struct err *err)
{
    if (rows <= intake->most_rows)
        return 0;
    return err_set(err, ERR_CONTEXT_OVERFLOW,
                   "it makes %lld tokens, and the context has room for %d; use a smaller one", (long long)rows,
                   intake->most_rows);
}

/* Pictures of one size on their way into sheets. */
struct easel {
    const struct sight *sight;
    struct sheet blank;
    int frames;    /* in a sheet */
    float *pixels; /* of one, resized */
    struct sheet *sheets;
};

static int set_up(struct easel *easel, struct extent pixels, int video_frames, struct err *err)
{
    const struct sight *sight = easel->sight;
    struct extent grid = sight->fit(sight, pixels, video_frames);
    int64_t patches = (int64_t)grid.width * grid.height, area = (int64_t)sight->patch * sight->patch;
    if (patches == 0 || patches > SIGHT_MAX_PATCHES)
        return err_set(err, ERR_INVALID_REQUEST, "at %d by %d pixels it is too narrow for this model; crop it",
                       pixels.width, pixels.height);
    easel->frames = video_frames || sight->pairs_stills ? 2 : 1;
    easel->blank = (struct sheet){ SENSE_SIGHT, (int)patches, easel->frames * CHANNELS * (int)area, .grid = grid,
                                   (int)patches / UNIT_PATCHES };
    easel->pixels = malloc(patches * area * CHANNELS * sizeof(float));
    return easel->pixels ? 0 : no_memory(err);
}

static void resize(const struct easel *easel, const struct picture *picture)
{
    struct extent grid = easel->blank.grid;
    int patch = easel->sight->patch;
    picture_resize(picture, (struct extent){ grid.width * patch, grid.height * patch }, easel->sight->filter,
                   easel->pixels);
}

/* Makes the resized picture one of a sheet's frames. */
static void cut(const struct easel *easel, const struct sheet *sheet, int frame)
{
    const struct sight *sight = easel->sight;
    size_t side = sight->patch, line = sheet->grid.width * side * CHANNELS;
    for (int i = 0; i < sheet->count; i++) {
        struct extent at = patch_place(sheet->grid, i, false);
        const float *corner = easel->pixels + at.height * side * line + at.width * side * CHANNELS;
        for (int c = 0; c < CHANNELS; c++) {
            int plane = sight->channel_first ? c * easel->frames + frame : frame * CHANNELS + c;
            float *to = sheet->values + (size_t)i * sheet->width + plane * side * side;
            for (size_t y = 0; y < side; y++)
                for (size_t x = 0; x < side; x++)
                    *to++ = (corner[y * line + x * CHANNELS + c] / 255 - sight->mean[c]) / sight->deviation[c];
        }
    }
}

static int add_picture(const struct intake *intake, struct str file, struct stimulus *stimulus, struct err *err)
{
    struct picture picture;
    if (picture_decode(file, &picture, err) < 0)
        return -1;
    struct easel easel = { intake->senses.sight };
    bool fits = set_up(&easel, picture.extent, 0, err) == 0 && check_rows(intake, easel.blank.rows, err) == 0 &&
                add_sheet(stimulus, easel.blank, err) == 0;
    if (fits) {
        resize(&easel, &picture);
        for (int frame = 0; frame < easel.frames; frame++)
            cut(&easel, stimulus->sheets, frame);
        add_run(stimulus, &easel.sight->still, 0, stimulus->rows);
    }
    free(easel.pixels);
    free(picture.rgb);
    return fits ? 0 : -1;
}

static int add_segments(const struct intake *intake, const struct sound *sound, struct stimulus *stimulus,
                        struct err *err)
{
    const struct hearing *hearing = intake->senses.hearing;
    int frames = mel_frames(&hearing->mel, sound);
    if (sound->count <= (size_t)hearing->mel.fft / 2)
        return err_set(err, ERR_INVALID_REQUEST, "the sound is too short: it must last more than %d ms",
                       500 * hearing->mel.fft / hearing->mel.rate);
    if (check_rows(intake, stimulus->rows + howmany(frames, hearing->frames_per_row), err) < 0)
        return -1;
    for (int first = 0; first < frames; first += hearing->segment) {
        int count = MIN(hearing->segment, frames - first);
        struct sheet sheet = { SENSE_HEARING, count, hearing->mel.bands,
                               .rows = howmany(count, hearing->frames_per_row) };
        if (cancel_check(intake->cancelled, err) < 0 || add_sheet(stimulus, sheet, err) < 0)
            return -1;
        mel_measure(&hearing->mel, sound, first, count, stimulus->sheets[stimulus->sheet_count - 1].values);
    }
    return 0;
}

static int add_sound(const struct intake *intake, struct str file, struct stimulus *stimulus, struct err *err)
{
    struct sound sound;
    if (sound_decode(file, intake->senses.hearing->mel.rate, intake->cancelled, &sound, err) < 0)
        return -1;
    int status = add_segments(intake, &sound, stimulus, err);
    free(sound.samples);
    return status;
}

/* A first frame is also the second, until that comes. */
static void take_frame(void *context, int place, const struct picture *frame)
{
    const struct easel *easel = context;
    resize(easel, frame);
    for (int i = place % 2; i < 2; i++)
        cut(easel, &easel->sheets[place / 2], i);
}

/* The first pair is never pruned. */
static int rows_kept(const struct sight *sight, int pairs, int each)
{
    return MAX(each, (int)((double)pairs * each * (1 - sight->pruning)));
}

/* Each pair is followed by the sound from its time until the next one's. */
static void lay_out_video(const struct senses *senses, const struct video *video, const int *indexes, int count,
                          struct stimulus *stimulus)
{
    const struct sight *sight = senses->sight;
    const struct hearing *hearing = senses->hearing;
    int pairs = howmany(count, 2), each = stimulus->sheets->rows, seen = pairs * each, heard = stimulus->rows - seen;
    int left = rows_kept(sight, pairs, each), sounded = 0;
    buf_add(&stimulus->text, str_of(sight->video_open));
    for (int first = 0; first < count; first += 2) {
        sight->label(&stimulus->text, video, indexes, first, count);
        add_run(stimulus, &sight->moving, first / 2 * each, MIN(each, left));
        left -= MIN(each, left);
        if (!hearing || heard == 0)
            continue;
        int last = indexes[count - 1], step = count > 1 ? indexes[1] - indexes[0] : video->frames;
        double until = (first + 2 < count ? indexes[first + 2] : last + step) / video->rate;
        int end = (int)fmin(until * hearing->mel.rate / (hearing->mel.hop * hearing->frames_per_row), heard);
        if (end > sounded)
            add_run(stimulus, &hearing->markers, seen + sounded, end - sounded);
        sounded = end;
    }
    buf_add(&stimulus->text, str_of(sight->video_close));
}

static int add_frames(const struct intake *intake, const struct video *video, const int *indexes, int count,
                      struct easel *easel, struct stimulus *stimulus, struct err *err)
{
    int pairs = howmany(count, 2);
    if (set_up(easel, video->extent, 2 * pairs, err) < 0 ||
        check_rows(intake, rows_kept(easel->sight, pairs, easel->blank.rows), err) < 0)
        return -1;
    for (int i = 0; i < pairs; i++)
        if (add_sheet(stimulus, easel->blank, err) < 0)
            return -1;
    easel->sheets = stimulus->sheets;
    return video_read(video, indexes, count, take_frame, easel, intake->cancelled, err);
}

static int add_video(const struct intake *intake, const struct video *video, struct stimulus *stimulus, struct err *err)
{
    struct easel easel = { intake->senses.sight };
    int indexes[SIGHT_MAX_FRAMES], count = easel.sight->sample(easel.sight, video, indexes);
    int status = add_frames(intake, video, indexes, count, &easel, stimulus, err);
    free(easel.pixels);
    if (status < 0 || (video->has_sound && intake->senses.hearing && add_sound(intake, video->file, stimulus, err) < 0))
        return -1;
    lay_out_video(&intake->senses, video, indexes, count, stimulus);
    stimulus->pruned = easel.sight->pruning > 0;
    if (video->damaged)
        buf_format(&stimulus->remarks,
                   " A video is damaged or cut short; the model gets the %.1f s that could be read.",
                   video->frames / video->rate);
    if (video->has_sound && !intake->senses.hearing)
        buf_format(&stimulus->remarks, " This model cannot hear a video's sound.");
    return 0;
}

/* Names and stated types are often wrong. Only one who asks for a sound gets just that of a video. */
static enum medium medium_of(struct str file, enum medium stated)
{
    struct kind kind = kind_of(file);
    switch (kind.reader) {
    case READER_JPEG:
    case READER_PNG:
    case READER_WEBP:
        return MEDIUM_IMAGE;
    case READER_MPG123:
        return MEDIUM_SOUND;
    case READER_SNDFILE: /* Ogg may hold a video */
        return stated == MEDIUM_IMAGE ? MEDIUM_SOUND : stated;
    default:
        return stated == MEDIUM_IMAGE && kind.reader == READER_FFMPEG && kind.name ? MEDIUM_VIDEO : stated;
    }
}

int stimulus_make(const struct intake *intake, enum medium stated, struct str file, struct stimulus *ret,
                  struct err *err)
{
    struct video video = { 0 };
    ret->medium = medium_of(file, stated);
    if (ret->medium == MEDIUM_VIDEO && video_probe(file, intake->cancelled, &video, err) < 0) {
        if (!video.has_sound || video.has_picture)
            return -1;
        ret->medium = MEDIUM_SOUND;
    }
    if (!senses_markers(&intake->senses, ret->medium))
        return err_set(err, ERR_UNSUPPORTED, "the file is really %s, which this model cannot take",
                       medium_name(ret->medium));
    if (ret->medium == MEDIUM_IMAGE)
        return add_picture(intake, file, ret, err);
    if (ret->medium == MEDIUM_VIDEO)
        return add_video(intake, &video, ret, err);
    if (add_sound(intake, file, ret, err) < 0)
        return -1;
    add_run(ret, &intake->senses.hearing->markers, 0, ret->rows);
    return 0;
}
