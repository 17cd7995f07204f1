#include "text/tokenizer/normalizer.h"

#include "proto/util/mem.h"
#include "text/tokenizer/normal_form.h"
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

static void lowercase(struct passage passage, struct draft *out)
{
    for (size_t at = 0; at < passage.text.size;) {
        int32_t point = unicode_next(passage.text, &at);
        if (point >= 0x80 && unicode_normalization_of(point) & UNICODE_LOWERS)
            buf_add(&out->text, unicode_look_up(UNICODE_TEXT(unicode_lower), &point, 1));
        else
            unicode_add(&out->text, point >= 'A' && point <= 'Z' ? point - 'A' + 'a' : point);
        draft_attribute(out, passage.origins[at - 1]);
    }
}

/* `start` is FROM_START if the passage began the whole text before any step ran. */
static int replace(const struct step *step, struct passage passage, uint8_t start, struct draft *out,
                   struct matcher *matcher, struct err *err)
{
    AUTO_PATTERN_SCAN struct pattern_scan scan = { step->pattern, passage.text };
    size_t copied = 0;
    int found;
    while ((found = pattern_next(&scan, matcher, err)) > 0) {
        if (budget_rewrite(matcher_budget(matcher), scan.end - scan.start, step->content.size, err) < 0)
            return -1;
        draft_copy(out, passage_slice(passage, copied, scan.start));
        buf_add(&out->text, buf_str(&step->content));
        /* The reference aligns a replacement with the last character that it replaces or follows, or else with the
         * start. */
        uint8_t literal = passage_origin(passage_slice(passage, scan.start, scan.end)) & FROM_LITERAL;
        draft_attribute(out, (scan.end > 0 ? passage.origins[scan.end - 1] : passage.origins[0] | start) | literal);
        copied = scan.end;
    }
    draft_copy(out, passage_slice(passage, copied, passage.text.size));
    return found;
}

static struct passage strip(const struct step *step, struct passage passage)
{
    struct str text = passage.text;
    size_t start = step->left ? unicode_skip_spaces(text, 0) : 0;
    return passage_slice(passage, start, step->right ? unicode_skip_spaces_back(text, text.size, start) : text.size);
}

static int run_step(const struct step *step, struct passage passage, uint8_t start, struct draft *out,
                    struct matcher *matcher, struct err *err)
{
    switch (step->kind) {
    case REPLACE:
        return replace(step, passage, start, out, matcher, err);
    case LOWERCASE:
        lowercase(passage, out);
        break;
    case PREPEND:
        buf_add(&out->text, buf_str(&step->content));
        draft_attribute(out, passage.origins[0]);
        draft_copy(out, passage);
        break;
    case STRIP:
        draft_copy(out, strip(step, passage));
        break;
    default:
        normal_form_write((enum normal_form)step->kind, passage, out);
    }
    return budget_rewrite(matcher_budget(matcher), passage.text.size, out->text.size, err);
}

int normalizer_run(const struct normalizer *normalizer, struct passage *passage, struct draft drafts[2],
                   struct matcher *matcher, struct err *err)
{
    uint8_t start = passage->text.size > 0 ? passage->origins[0] & FROM_START : 0;
    for (size_t i = 0; i < normalizer->count && passage->text.size > 0; i++) {
        struct draft *out = &drafts[i % 2];
        out->text.size = out->origins.size = 0;
        if (run_step(&normalizer->steps[i], *passage, start, out, matcher, err) < 0)
            return -1;
        *passage = draft_passage(out);
    }
    return 0;
}
