/* Each of the file's pre-tokenizers is one to three simple steps. A step hands each of its pieces to the next at once,
 * so that no list of words is ever built. */
#include "text/tokenizer/pretokenizer.h"

#include "proto/util/mem.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/strings.h"

#define GPT2_WORDS "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

enum { MAX_STEPS = 3 * MAX_STAGES };

/* What becomes of a delimiter. */
enum behavior { ISOLATED, REMOVED, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT, CONTIGUOUS };
static const char *const behavior_names[] = { "Isolated",       "Removed",    "MergedWithPrevious",
                                              "MergedWithNext", "Contiguous", NULL };

struct step {
    enum { CUT, MARK_SPACES, SPELL_BYTES } kind;

    struct pattern *pattern; /* CUT */
    enum behavior behavior;
    bool invert; /* the delimiters are what lies between the matches */

    char mark[4]; /* MARK_SPACES: the character that stands for a space */
    size_t mark_size;
    enum prepend prepend;
};

struct pretokenizer {
    struct step steps[MAX_STEPS];
    size_t count;
};

/* Returns where its pattern goes. */
static struct pattern **add_split(struct pretokenizer *pretokenizer, enum behavior behavior, bool invert)
{
    struct step *step = &pretokenizer->steps[pretokenizer->count++];
    *step = (struct step){ CUT, .behavior = behavior, .invert = invert };
    return &step->pattern;
}

static void add_mark_spaces(struct pretokenizer *pretokenizer, struct str mark, enum prepend prepend)
{
    struct step *step = &pretokenizer->steps[pretokenizer->count++];
    *step = (struct step){ MARK_SPACES, .mark_size = mark.size, .prepend = prepend };
    memcpy(step->mark, mark.at, mark.size);
}

static int load_byte_level(struct pretokenizer *pretokenizer, struct json_object *stage, struct err *err)
{
    bool add_prefix_space, use_regex;
    if (field_flag(stage, "add_prefix_space", true, &add_prefix_space, err) < 0 ||
        field_flag(stage, "use_regex", true, &use_regex, err) < 0)
        return -1;
    if (add_prefix_space)
        add_mark_spaces(pretokenizer, str_of(" "), PREPEND_ALWAYS);
    if (use_regex && pattern_of_regex(str_of(GPT2_WORDS), add_split(pretokenizer, ISOLATED, false), err) < 0)
        return -1;
    pretokenizer->steps[pretokenizer->count++].kind = SPELL_BYTES;
    return 0;
}

static int load_metaspace(struct pretokenizer *pretokenizer, struct json_object *stage, struct err *err)
{
    struct metaspace metaspace;
    if (field_metaspace(stage, &metaspace, err) < 0)
        return -1;
    add_mark_spaces(pretokenizer, metaspace.replacement, metaspace.prepend);
    if (!metaspace.split)
        return 0;
    return pattern_of_text(metaspace.replacement, add_split(pretokenizer, MERGED_WITH_NEXT, false), err);
}

static int load_stage(struct pretokenizer *pretokenizer, struct json_object *stage, struct err *err)
{
    enum { BYTE_LEVEL, METASPACE, SPLIT, DIGITS, PUNCTUATION, WHITESPACE, WHITESPACE_SPLIT };
    static const char *const types[] = { "ByteLevel",   "Metaspace",  "Split",           "Digits",
                                         "Punctuation", "Whitespace", "WhitespaceSplit", NULL };
    int behavior = field_choice(stage, "behavior", "Isolated", behavior_names, err);
    bool invert, individual;
    if (behavior < 0 || field_flag(stage, "invert", false, &invert, err) < 0 ||
        field_flag(stage, "individual_digits", false, &individual, err) < 0)
        return -1;

    switch (field_choice(stage, "type", NULL, types, err)) {
    case BYTE_LEVEL:
        return load_byte_level(pretokenizer, stage, err);
    case METASPACE:
        return load_metaspace(pretokenizer, stage, err);
    case SPLIT:
        return pattern_load(stage, add_split(pretokenizer, behavior, invert), err);
    case DIGITS:
        return pattern_of_class(UNICODE_NUMERIC, !individual, add_split(pretokenizer, ISOLATED, false), err);
    case PUNCTUATION:
        return pattern_of_class(UNICODE_PUNCTUATION, false, add_split(pretokenizer, behavior, false), err);
    case WHITESPACE:
        if (pattern_of_class(UNICODE_SPACE, true, add_split(pretokenizer, REMOVED, false), err) < 0)
            return -1;
        return pattern_of_class(UNICODE_WORD, true, add_split(pretokenizer, ISOLATED, false), err);
    case WHITESPACE_SPLIT:
        return pattern_of_class(UNICODE_SPACE, true, add_split(pretokenizer, REMOVED, false), err);
    default:
        return -1;
    }
}

int pretokenizer_load(struct json_object *part, struct pretokenizer **ret, struct err *err)
{
    struct stages stages = { 0 };
    if (stages_add(&stages, part, "pretokenizers", err) < 0)
        return -1;
    AUTO(pretokenizer) *pretokenizer = xcalloc(1, sizeof *pretokenizer);
    for (size_t i = 0; i < stages.count; i++)
        if (load_stage(pretokenizer, stages.at[i], err) < 0)
            return -1;
    *ret = TAKE(pretokenizer);
    return 0;
}

void pretokenizer_free(struct pretokenizer *pretokenizer)
{
    for (size_t i = 0; pretokenizer && i < pretokenizer->count; i++)
        pattern_free(pretokenizer->steps[i].pattern);
    free(pretokenizer);
}

size_t pretokenizer_bytes(const struct pretokenizer *pretokenizer)
{
    size_t bytes = sizeof *pretokenizer;
    for (size_t i = 0; i < pretokenizer->count; i++)
        bytes += pattern_bytes(pretokenizer->steps[i].pattern);
    return bytes;
}

struct run {
    const struct step *end;
    struct pattern_matcher *matcher;
    word_sink *sink;
    void *context;
    struct err *err;
};

static int run_from(const struct run *run, const struct step *step, struct str text, size_t first_size);

/* A text is a row of spans, each a match or what lies between two. Neighbours may join into one piece. */
struct splitter {
    const struct run *run;
    const struct step *step;
    struct str text;
    size_t first_size; /* as pretokenizer_run() takes it */
    size_t start, end; /* of the piece so far */
    bool delimiter;    /* whether its last span is one */
};

static bool joins(enum behavior behavior, bool before_is_delimiter, bool after_is_delimiter)
{
    return (behavior == MERGED_WITH_PREVIOUS && !before_is_delimiter && after_is_delimiter) ||
           (behavior == MERGED_WITH_NEXT && before_is_delimiter && !after_is_delimiter) ||
           (behavior == CONTIGUOUS && before_is_delimiter == after_is_delimiter);
}

static int end_piece(struct splitter *splitter)
{
    size_t start = splitter->start;
    splitter->start = splitter->end;
    if (splitter->step->behavior == REMOVED && splitter->delimiter)
        return 0;
    struct str piece = { splitter->text.at + start, splitter->end - start };
    return run_from(splitter->run, splitter->step + 1, piece,
                    MIN(splitter->first_size, splitter->end) - MIN(splitter->first_size, start));
}

static int add_span(struct splitter *splitter, size_t end, bool matched)
{
    if (!matched && end == splitter->end)
        return 0;
    bool delimiter = matched != splitter->step->invert;
    if (!joins(splitter->step->behavior, splitter->delimiter, delimiter) && end_piece(splitter) < 0)
        return -1;
    splitter->end = end;
    splitter->delimiter = delimiter;
    return 0;
}

static int cut(const struct run *run, const struct step *step, struct str text, size_t first_size)
{
    struct splitter splitter = { run, step, text, first_size };
    AUTO_PATTERN_SCAN struct pattern_scan scan = { step->pattern, text };
    int found;
    while ((found = pattern_next(&scan, run->matcher, run->err)) > 0)
        if (add_span(&splitter, scan.start, false) < 0 || add_span(&splitter, scan.end, true) < 0)
            return -1;
    return found < 0 || add_span(&splitter, text.size, false) < 0 ? -1 : end_piece(&splitter);
}

static void add_prefix(const struct step *step, struct str text, bool first, struct buf *out)
{
    struct str mark = { step->mark, step->mark_size };
    bool marked = text.at[0] == ' ' || str_equal((struct str){ text.at, MIN(text.size, mark.size) }, mark);
    if (!marked && (step->prepend == PREPEND_ALWAYS || (step->prepend == PREPEND_FIRST && first)))
        buf_add(out, mark);
}

static void respell(const struct step *step, struct str text, struct buf *out)
{
    if (step->kind == MARK_SPACES)
        buf_add_replacing(out, text, str_of(" "), (struct str){ step->mark, step->mark_size });
    else
        byte_level_encode(text, out);
}

static int run_from(const struct run *run, const struct step *step, struct str text, size_t first_size)
{
    if (text.size == 0)
        return 0;
    if (step == run->end)
        return run->sink(run->context, text, run->err);
    if (step->kind == CUT)
        return cut(run, step, text, first_size);

    AUTO_BUF struct buf respelt = { 0 };
    if (step->kind == MARK_SPACES)
        add_prefix(step, text, first_size > 0, &respelt);
    size_t respelt_first_size = 0;
    if (first_size > 0) {
        respell(step, (struct str){ text.at, first_size }, &respelt);
        respelt_first_size = respelt.size;
    }
    respell(step, (struct str){ text.at + first_size, text.size - first_size }, &respelt);
    if (budget_rewrite(matcher_budget(run->matcher), text.size, respelt.size, run->err) < 0)
        return -1;
    return run_from(run, step + 1, buf_str(&respelt), respelt_first_size);
}

int pretokenizer_run(const struct pretokenizer *pretokenizer, struct str text, size_t first_size,
                     struct pattern_matcher *matcher, word_sink *sink, void *context, struct err *err)
{
    struct run run = { pretokenizer->steps + pretokenizer->count, matcher, sink, context, err };
    return run_from(&run, pretokenizer->steps, text, first_size);
}
