/* Models learn on files that were cut at random into prefix, middle and suffix, so the middle may begin anywhere. Here
 * it begins a few lines above the cursor, and those lines are given as its start. What is being typed then comes last,
 * and all before it is in the prefix cache. */
#include "text/infill.h"

/* The middle begins after a multiple of this many lines, so that most new lines leave the suffix where it was too. */
enum { LINES_IN_A_STEP = 8 };

static const struct {
    const char *prefix, *suffix, *middle;
    bool suffix_first;
} SPELLINGS[] = {
    { "<fim_prefix>", "<fim_suffix>", "<fim_middle>" },             /* StarCoder, Granite 3 */
    { "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>" },       /* Qwen */
    { "<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>" },       /* DeepSeek */
    { "▁<PRE>", "▁<SUF>", "▁<MID>" },                               /* Code Llama */
    { "<[fim-prefix]>", "<[fim-suffix]>", "<[fim-middle]>", true }, /* Seed-Coder */
};

/* Markers with which a model may go on to another file. */
static const char *const BOUNDARIES[] = { "<|file_sep|>", "<|repo_name|>", "<|fim_pad|>", "<|endoftext|>", "▁<EOT>" };
_Static_assert(3 + COUNT(BOUNDARIES) <= INFILL_MAX_MARKERS, "every marker may be unflagged");

static int32_t find_marker(struct infill_format *format, const char *spelling)
{
    int32_t id = tokenizer_find(format->tokenizer, str_of(spelling));
    if (id >= 0 && !tokenizer_is_special(format->tokenizer, id))
        format->unflagged[format->unflagged_count++] = id;
    return id;
}

static void find_boundaries(struct infill_format *format)
{
    for (size_t i = 0; i < COUNT(BOUNDARIES); i++)
        find_marker(format, BOUNDARIES[i]);
    int32_t separator = tokenizer_find(format->tokenizer, str_of("<|file_sep|>"));
    int32_t heading = tokenizer_find(format->tokenizer, str_of("<filename>"));
    format->files_first = separator >= 0;
    format->file = separator >= 0 ? separator : tokenizer_is_special(format->tokenizer, heading) ? heading : -1;
}

bool infill_find(const struct tokenizer *tokenizer, struct infill_format *ret)
{
    for (size_t i = 0; i < COUNT(SPELLINGS); i++) {
        struct infill_format format = { tokenizer, .suffix_first = SPELLINGS[i].suffix_first };
        format.prefix = find_marker(&format, SPELLINGS[i].prefix);
        format.suffix = find_marker(&format, SPELLINGS[i].suffix);
        format.middle = find_marker(&format, SPELLINGS[i].middle);
        if (format.prefix >= 0 && format.suffix >= 0 && format.middle >= 0) {
            find_boundaries(&format);
            *ret = format;
            return true;
        }
    }
    return false;
}

/* The state of one call. After a fault, nothing more is added. */
struct layout {
    const struct infill_format *format;
    const atomic_bool *cancelled;
    uint64_t tenant;
    struct tokens *out;
    struct err fault;
};

static void add_literal(struct layout *layout, struct str text)
{
    struct err err;
    if (!layout->fault.code && tokenizer_encode_literal(layout->format->tokenizer, text, layout->tenant,
                                                        layout->cancelled, layout->out, &err) < 0)
        layout->fault = err;
}

/* A SentencePiece vocabulary puts a space before a text, which is wrong for one that goes on from another. So a line
 * break takes that space, and their tokens are dropped. */
static void add_continuing(struct layout *layout, struct str text)
{
    if (!tokenizer_drops_first_space(layout->format->tokenizer)) {
        add_literal(layout, text);
        return;
    }
    struct tokens *out = layout->out;
    size_t start = out->count;
    add_literal(layout, str_of("\n"));
    size_t extra = out->count - start;
    out->count = start;

    AUTO_BUF struct buf led = { 0 };
    buf_add(&led, str_of("\n"));
    buf_add(&led, text);
    add_literal(layout, buf_str(&led));
    if (extra == 0 || out->count < start + extra)
        return;
    out->count -= extra;
    memmove(out->ids + start, out->ids + start + extra, (out->count - start) * sizeof *out->ids);
}

/* How much can be encoded at once: all, or up to just inside the first spelling of an unflagged marker. */
static size_t harmless_size(const struct infill_format *format, struct str text)
{
    for (size_t at = 0; at < text.size; at++) {
        for (size_t i = 0; text.at[at] == '<' && i < format->unflagged_count; i++) {
            struct str marker = tokenizer_piece(format->tokenizer, format->unflagged[i]);
            if (marker.size > 0 && marker.at[0] == ' ')
                marker = (struct str){ marker.at + 1, marker.size - 1 };
            if (str_equal(marker, (struct str){ text.at + at, MIN(marker.size, text.size - at) }))
                return at + 1;
        }
    }
    return text.size;
}

static void add_text(struct layout *layout, struct str text, bool opens)
{
    for (; text.size > 0 && !layout->fault.code; opens = false) {
        size_t size = harmless_size(layout->format, text);
        (opens ? add_literal : add_continuing)(layout, (struct str){ text.at, size });
        text = (struct str){ text.at + size, text.size - size };
    }
}

/* A file, or the start of one. A model with no marker for its name gets that as a comment. */
static void add_file(struct layout *layout, struct str name, struct str text, bool whole)
{
    AUTO_BUF struct buf file = { 0 };
    bool marked = layout->format->file >= 0;
    if (marked)
        tokens_add(layout->out, layout->format->file);
    if (marked || name.size > 0)
        buf_format(&file, "%s%.*s\n", marked ? "" : "# ", STR_ARGS(name));
    buf_add(&file, text);
    if (whole && text.size > 0 && text.at[text.size - 1] != '\n')
        buf_add(&file, str_of("\n"));
    add_text(layout, buf_str(&file), true);
}

static void add_prefix(struct layout *layout, const struct infill_input *input, struct str text)
{
    const struct infill_format *format = layout->format;
    size_t others = json_length(input->context);
    if (!format->files_first)
        tokens_add(layout->out, format->prefix);
    for (size_t i = 0; i < others && !layout->fault.code; i++) {
        struct json_object *file = json_item(input->context, i);
        add_file(layout, json_str(json_get(file, "filename")), str_without_bom(json_str(json_get(file, "text"))), true);
    }
    if (others > 0 || input->filename.size > 0)
        add_file(layout, input->filename, str_of(""), false);
    if (format->files_first)
        tokens_add(layout->out, format->prefix);
    add_text(layout, text, true);
}

static void add_suffix(struct layout *layout, struct str text)
{
    tokens_add(layout->out, layout->format->suffix);
    add_text(layout, text, false);
}

static size_t start_of_middle(struct str prefix)
{
    size_t start = 0, lines = 0;
    for (size_t at = 0; at < prefix.size; at++)
        if (prefix.at[at] == '\n' && ++lines % LINES_IN_A_STEP == 0)
            start = at + 1;
    return start;
}

int infill_encode(const struct infill_format *format, const struct infill_input *input, const atomic_bool *cancelled,
                  struct tokens *out, struct err *err)
{
    struct layout layout = { format, cancelled, input->tenant, out };
    struct str prefix = str_without_bom(input->prefix);
    size_t cut = start_of_middle(prefix);
    if (format->suffix_first)
        add_suffix(&layout, input->suffix);
    add_prefix(&layout, input, (struct str){ prefix.at, cut });
    if (!format->suffix_first)
        add_suffix(&layout, input->suffix);
    tokens_add(out, format->middle);
    add_text(&layout, (struct str){ prefix.at + cut, prefix.size - cut }, cut == 0);
    return layout.fault.code ? err_copy(err, &layout.fault) : 0;
}
