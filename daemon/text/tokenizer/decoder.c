/* Each step maps a list of strings, at first one for each token, to another. No step makes a string longer, except by
 * a U+FFFD, so decoding needs no budget and cannot fail. */
#include "text/tokenizer/decoder.h"

#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/fields.h"
#include "text/unicode.h"

#include <ctype.h>

enum kind { BYTE_LEVEL, BYTE_FALLBACK, FUSE, METASPACE, REPLACE, STRIP };
static const char *const kind_names[] = { "ByteLevel", "ByteFallback", "Fuse", "Metaspace", "Replace", "Strip", NULL };

struct step {
    int kind;
    struct str from, to; /* METASPACE, REPLACE; STRIP removes `from` */
    bool drops_first;    /* METASPACE: in the first string `from` becomes nothing */
    size_t start, stop;  /* STRIP: at most how many times, at either end */
    bool fused;          /* an earlier step has joined the strings into one */
};

struct decoder {
    struct step steps[MAX_STAGES];
    size_t count;
    bool absent;
    struct arena texts;
};

static int load_replace(struct step *step, struct json_object *stage, struct err *err)
{
    struct json_object *pattern = json_get(stage, "pattern");
    if (json_get(pattern, "Regex"))
        return err_set(err, ERR_UNSUPPORTED, "Replace with a Regex is not supported");
    if (field_text(pattern, "String", NULL, &step->from, err) < 0 ||
        field_text(stage, "content", NULL, &step->to, err) < 0)
        return -1;
    if (step->from.size < MAX(step->to.size, 1))
        return err_set(err, ERR_UNSUPPORTED, "Replace of nothing, or by something longer, is not supported");
    return 0;
}

static int load_step(struct step *step, struct json_object *stage, struct err *err)
{
    struct metaspace metaspace;
    step->from = step->to = str_of(" ");
    step->kind = field_choice(stage, "type", NULL, kind_names, err);
    switch (step->kind) {
    case METASPACE:
        if (field_metaspace(stage, &metaspace, err) < 0)
            return -1;
        step->from = metaspace.replacement;
        step->drops_first = metaspace.prepend != PREPEND_NEVER;
        return 0;
    case REPLACE:
        return load_replace(step, stage, err);
    case STRIP:
        if (field_character(stage, "content", &step->from, err) < 0 ||
            field_count(stage, "start", &step->start, err) < 0)
            return -1;
        return field_count(stage, "stop", &step->stop, err);
    default:
        return step->kind;
    }
}

int decoder_load(struct json_object *part, struct decoder **ret, struct err *err)
{
    struct stages stages = { 0 };
    if (stages_add(&stages, part, "decoders", err) < 0)
        return -1;
    AUTO(decoder) *decoder = xcalloc(1, sizeof *decoder);
    decoder->absent = !part;
    bool fused = false, has_bytes = false;
    for (size_t i = 0; i < stages.count; i++) {
        struct step *step = &decoder->steps[decoder->count++];
        if (load_step(step, stages.at[i], err) < 0)
            return -1;
        /* A token's bytes would then depend on its neighbours, so a reply could not be shown as it comes. */
        bool makes_bytes = step->kind == BYTE_LEVEL || step->kind == BYTE_FALLBACK;
        if (makes_bytes && (fused || has_bytes))
            return err_set(err, ERR_UNSUPPORTED, "%s after tokens were joined is not supported",
                           kind_names[step->kind]);
        step->from.at = arena_strndup(&decoder->texts, step->from.at, step->from.size);
        step->to.at = arena_strndup(&decoder->texts, step->to.at, step->to.size);
        step->fused = fused;
        fused |= step->kind == FUSE || step->kind == BYTE_LEVEL;
        has_bytes |= makes_bytes;
    }
    *ret = TAKE(decoder);
    return 0;
}

void decoder_free(struct decoder *decoder)
{
    if (decoder)
        arena_done(&decoder->texts);
    free(decoder);
}

size_t decoder_bytes(const struct decoder *decoder)
{
    return sizeof *decoder + decoder->texts.total;
}

/* If the text is like <0x0A>, appends that byte. */
static bool add_named_byte(struct str text, struct buf *out)
{
    if (text.size != strlen("<0x0A>") || memcmp(text.at, "<0x", 3) != 0 || !isxdigit((uint8_t)text.at[3]) ||
        !isxdigit((uint8_t)text.at[4]) || text.at[5] != '>')
        return false;
    char byte = (char)strtol(text.at + 3, NULL, 16);
    buf_add(out, (struct str){ &byte, 1 });
    return true;
}

static struct str strip(const struct step *step, struct str text)
{
    size_t size = step->from.size;
    for (size_t i = 0; i < step->start && text.size >= size && memcmp(text.at, step->from.at, size) == 0; i++)
        text = (struct str){ text.at + size, text.size - size };
    for (size_t i = 0; i < step->stop && text.size >= size; i++)
        if (memcmp(text.at + text.size - size, step->from.at, size) == 0)
            text.size -= size;
        else
            break;
    return text;
}

/* What a step does to one string, apart from joining it to others. */
static void rewrite(const struct step *step, struct str text, bool first, struct buf *out)
{
    if (step->kind == BYTE_LEVEL)
        byte_level_decode(text, out);
    else if (step->kind == METASPACE || step->kind == REPLACE)
        buf_add_replacing(out, text, step->from, first && step->drops_first ? str_of("") : step->to);
    else if (step->kind == STRIP)
        buf_add(out, strip(step, text));
    else if (step->kind == FUSE || !add_named_byte(text, out))
        buf_add(out, text);
}

/* A run of byte tokens becomes one string if it is valid as a whole, and else a U+FFFD for each byte. */
static void end_byte_run(struct buf *run, struct strings *out)
{
    if (str_valid_utf8(buf_str(run)) < run->size)
        for (size_t i = 0; i < run->size; i++)
            strings_add(out, str_of(UNICODE_REPLACEMENT));
    else if (run->size > 0)
        strings_add(out, buf_str(run));
    run->size = 0;
}

static struct strings run_step(const struct step *step, const struct strings *in)
{
    struct strings out = { 0 };
    AUTO_BUF struct buf joined = { 0 };
    bool fuses = step->kind == FUSE || step->kind == BYTE_LEVEL;
    for (size_t i = 0; i < in->count; i++) {
        struct str text = strings_at(in, i);
        if (fuses) {
            rewrite(step, text, i == 0, &joined);
        } else if (step->kind != BYTE_FALLBACK || !add_named_byte(text, &joined)) {
            end_byte_run(&joined, &out);
            rewrite(step, text, i == 0, &out.bytes);
            strings_close(&out);
        }
    }
    if (fuses) {
        unicode_repair(buf_str(&joined), false, &out.bytes);
        strings_close(&out);
    } else {
        end_byte_run(&joined, &out);
    }
    return out;
}

void decoder_text(const struct decoder *decoder, const struct strings *spellings, struct buf *out)
{
    AUTO_STRINGS struct strings latest = { 0 };
    for (size_t i = 0; i < decoder->count; i++) {
        struct strings next = run_step(&decoder->steps[i], spellings);
        strings_done(&latest);
        latest = next;
        spellings = &latest;
    }
    for (size_t i = 0; i < spellings->count; i++) {
        buf_add(out, str_of(decoder->absent && i > 0 ? " " : ""));
        buf_add(out, strings_at(spellings, i));
    }
}

void decoder_piece(const struct decoder *decoder, struct str spelling, struct buf *out)
{
    AUTO_BUF struct buf piece = { 0 };
    for (size_t i = 0; i < decoder->count; i++) {
        const struct step *step = &decoder->steps[i];
        if (step->kind == STRIP && step->fused) /* it touches only the ends of the whole text */
            continue;
        struct buf next = { 0 };
        rewrite(step, spelling, false, &next);
        buf_done(&piece);
        piece = next;
        spelling = buf_str(&piece);
    }
    buf_add(out, str_of(decoder->absent ? " " : ""));
    buf_add(out, spelling);
}

bool decoder_drops_first_space(const struct decoder *decoder)
{
    for (size_t i = 0; i < decoder->count; i++) {
        const struct step *step = &decoder->steps[i];
        if (step->drops_first || (step->fused && step->start > 0 && str_is(step->from, " ")))
            return true;
    }
    return decoder->absent;
}
