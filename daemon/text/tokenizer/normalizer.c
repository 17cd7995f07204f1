#include "text/tokenizer/normalizer.h"

#include "proto/util/mem.h"
#include "text/unicode.h"

/* The first four kinds are the normal forms. */
enum kind { LOWERCASE = FORM_NFKD + 1, PREPEND, REPLACE, STRIP };
static const char *const kind_names[] = {
    "NFC", "NFD", "NFKC", "NFKD", "Lowercase", "Prepend", "Replace", "Strip", NULL
};

struct step {
    int kind;
    struct pattern *pattern; /* REPLACE */
    struct buf content;      /* PREPEND, REPLACE */
    bool left, right;        /* STRIP */
};

struct normalizer {
    struct step steps[MAX_STAGES];
    size_t count;
};

static int load_content(struct step *step, struct json_object *stage, const char *key, struct err *err)
{
    struct str content;
    if (field_text(stage, key, NULL, &content, err) < 0)
        return -1;
    buf_add(&step->content, content);
    return 0;
}

static int load_step(struct step *step, struct json_object *stage, struct err *err)
{
    step->kind = field_choice(stage, "type", NULL, kind_names, err);
    switch (step->kind) {
    case PREPEND:
        return load_content(step, stage, "prepend", err);
    case REPLACE:
        return load_content(step, stage, "content", err) < 0 ? -1 : pattern_load(stage, &step->pattern, err);
    case STRIP:
        if (field_flag(stage, "strip_left", true, &step->left, err) < 0)
            return -1;
        return field_flag(stage, "strip_right", true, &step->right, err);
    default:
        return step->kind;
    }
}

int normalizer_load(struct json_object *part, struct normalizer **ret, struct err *err)
{
    struct stages stages = { 0 };
    if (stages_add(&stages, part, "normalizers", err) < 0)
        return -1;
    AUTO(normalizer) *normalizer = xcalloc(1, sizeof *normalizer);
    for (size_t i = 0; i < stages.count; i++)
        if (load_step(&normalizer->steps[normalizer->count++], stages.at[i], err) < 0)
            return -1;
    *ret = TAKE(normalizer);
    return 0;
}

void normalizer_free(struct normalizer *normalizer)
{
    for (size_t i = 0; normalizer && i < normalizer->count; i++) {
        pattern_free(normalizer->steps[i].pattern);
        buf_done(&normalizer->steps[i].content);
    }
    free(normalizer);
}

size_t normalizer_bytes(const struct normalizer *normalizer)
{
    size_t bytes = sizeof *normalizer;
    for (size_t i = 0; i < normalizer->count; i++)
        bytes += pattern_bytes(normalizer->steps[i].pattern) + normalizer->steps[i].content.capacity;
    return bytes;
}

static void lowercase(struct normalized span, struct normalized_buf *out)
{
    for (size_t at = 0; at < span.text.size;) {
        int32_t point = unicode_next(span.text, &at);
        if (point >= 0x80 && unicode_normalization_of(point) & UNICODE_LOWERS)
            buf_add(&out->text, unicode_look_up(UNICODE_TEXT(unicode_lower), &point, 1));
        else
            unicode_add(&out->text, point >= 'A' && point <= 'Z' ? point - 'A' + 'a' : point);
        normalized_set_origin(out, span.origins[at - 1]);
    }
}

/* `start` is FROM_START if the span began the whole text before any step ran. */
static int replace(const struct step *step, struct normalized span, uint8_t start, struct normalized_buf *out,
                   struct pattern_matcher *matcher, struct err *err)
{
    AUTO_PATTERN_SCAN struct pattern_scan scan = { step->pattern, span.text };
    size_t copied = 0;
    int found;
    while ((found = pattern_next(&scan, matcher, err)) > 0) {
        if (budget_rewrite(matcher_budget(matcher), scan.end - scan.start, step->content.size, err) < 0)
            return -1;
        normalized_add(out, normalized_slice(span, copied, scan.start));
        buf_add(&out->text, buf_str(&step->content));
        /* The reference aligns a replacement with the last character that it replaces or follows, or else with the
         * start. */
        uint8_t literal = normalized_origin(normalized_slice(span, scan.start, scan.end)) & FROM_LITERAL;
        normalized_set_origin(out, (scan.end > 0 ? span.origins[scan.end - 1] : span.origins[0] | start) | literal);
        copied = scan.end;
    }
    normalized_add(out, normalized_slice(span, copied, span.text.size));
    return found;
}

static struct normalized strip(const struct step *step, struct normalized span)
{
    struct str text = span.text;
    size_t start = step->left ? unicode_skip_spaces(text, 0) : 0;
    return normalized_slice(span, start, step->right ? unicode_skip_spaces_back(text, text.size, start) : text.size);
}

static int run_step(const struct step *step, struct normalized span, uint8_t start, struct normalized_buf *out,
                    struct pattern_matcher *matcher, struct err *err)
{
    switch (step->kind) {
    case REPLACE:
        return replace(step, span, start, out, matcher, err);
    case LOWERCASE:
        lowercase(span, out);
        break;
    case PREPEND:
        buf_add(&out->text, buf_str(&step->content));
        normalized_set_origin(out, span.origins[0]);
        normalized_add(out, span);
        break;
    case STRIP:
        normalized_add(out, strip(step, span));
        break;
    default:
        normal_form_write((enum normal_form)step->kind, span, out);
    }
    return budget_rewrite(matcher_budget(matcher), span.text.size, out->text.size, err);
}

int normalizer_run(const struct normalizer *normalizer, struct normalized *span, struct normalized_buf buffers[2],
                   struct pattern_matcher *matcher, struct err *err)
{
    uint8_t start = span->text.size > 0 ? span->origins[0] & FROM_START : 0;
    for (size_t i = 0; i < normalizer->count && span->text.size > 0; i++) {
        struct normalized_buf *out = &buffers[i % 2];
        out->text.size = out->origins.size = 0;
        if (run_step(&normalizer->steps[i], *span, start, out, matcher, err) < 0)
            return -1;
        *span = normalized_of(out);
    }
    return 0;
}
