#include "store/hub/quants.h"

#include "base/part_name.h"
#include "store/hub/quant_name.h"

#include <strings.h>

enum { MAX_TEXT = 680 };

/* Q4_K_M is the default of llama.cpp and of Docker too. The rest are near it in size, then larger, then smaller.
 * Types of under two bits lose too much to be taken unasked. */
static const char *const DEFAULTS[] = {
    "Q4_K_M", "Q4_K",    "Q4_K_XL", "Q4_K_L", "Q4_K_S", "MXFP4",  "MXFP4_MOE", "IQ4_XS", "IQ4_NL",
    "NVFP4",  "Q4_0",    "Q4_1",    "Q5_K_M", "Q5_K_S", "Q5_0",   "Q5_1",      "Q6_K",   "Q8_0",
    "BF16",   "F16",     "FP16",    "F32",    "Q3_K_L", "Q3_K_M", "Q3_K_S",    "IQ3_M",  "IQ3_S",
    "IQ3_XS", "IQ3_XXS", "Q2_K",    "IQ2_M",  "IQ2_S",  "IQ2_XS", "IQ2_XXS",
};

static void add_model(struct quants *quants, const char *first, bool hidden)
{
    GROW(quants->each, quants->capacity, quants->count + 1);
    struct quant *quant = &quants->each[quants->count++];
    *quant = (struct quant){ .first = arena_strdup(&quants->arena, first), .hidden = hidden };
    struct part_name part = part_name_parse(quant->first);
    quant->stem = (struct str){ part.stem.at, part.stem.size - (*part.suffix ? 0 : strlen(".gguf")) };
    quant->name = quant_name_in(quant->stem);
    quant->parts = part.count;
}

static bool is_whole(const struct quant *quant)
{
    return quant->listed == quant->parts;
}

static int by_stem_then_best(const void *left, const void *right)
{
    const struct quant *a = left, *b = right;
    int order = memcmp(a->stem.at, b->stem.at, MIN(a->stem.size, b->stem.size));
    return order ?: (int)a->stem.size - (int)b->stem.size ?: is_whole(b) - is_whole(a) ?: a->parts - b->parts;
}

static int by_size(const void *left, const void *right)
{
    const struct quant *a = left, *b = right;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes) ?: strcmp(a->first, b->first);
}

/* Some publishers have each model both split and in one file. */
static void hide_duplicates(struct quants *quants)
{
    qsort(quants->each, quants->count, sizeof *quants->each, by_stem_then_best);
    for (size_t i = 1; i < quants->count; i++)
        quants->each[i].hidden |= str_equal(quants->each[i].stem, quants->each[i - 1].stem);
}

struct quants quants_list(const struct listing *listing)
{
    bool has_sure_model = false;
    for (size_t i = 0; i < listing->count && !has_sure_model; i++)
        has_sure_model = quant_name_kind(listing->entries[i].name) == QUANT_MODEL;

    struct quants quants = { 0 };
    AUTO(json_object) *places = json_object_new_object();
    for (size_t i = 0; i < listing->count; i++) {
        const struct repo_file *entry = &listing->entries[i];
        enum quant_kind kind = quant_name_kind(entry->name);
        if (kind == QUANT_OTHER)
            continue;
        struct part_name part = part_name_parse(entry->name);
        AUTO_FREE char *first = part_name_of(&part, 1);
        size_t place = (size_t)json_integer(places, first, (int64_t)quants.count);
        if (place >= quants.count) {
            json_set_integer(places, first, (int64_t)place);
            add_model(&quants, first, kind == QUANT_DOUBTFUL && has_sure_model);
        }
        quants.each[place].listed++;
        quants.each[place].bytes += entry->size;
    }
    if (quants.count) {
        hide_duplicates(&quants);
        qsort(quants.each, quants.count, sizeof *quants.each, by_size);
    }
    return quants;
}

void quants_done(struct quants *quants)
{
    free(quants->each);
    arena_done(&quants->arena);
}

static bool is_alike(struct str a, struct str b)
{
    return a.size == b.size && strncasecmp(a.at, b.at, a.size) == 0;
}

/* How well a label suits a model, from the worst. */
enum fit {
    FIT_NONE,
    FIT_WORDS, /* i1-Q4_K_M, or a folder */
    FIT_PLAIN, /* Q4_K_XL for UD-Q4_K_XL */
    FIT_NAME,
    FIT_FILE,
    FIT_PATH,
};

static enum fit fit_of(const struct quant *quant, const char *label)
{
    if (path_is_gguf(label)) {
        struct part_name part = part_name_parse(label);
        AUTO_FREE char *first = part_name_of(&part, 1);
        if (strcasecmp(first, quant->first) == 0)
            return FIT_PATH;
        return strcasecmp(first, basename(quant->first)) == 0 ? FIT_FILE : FIT_NONE;
    }
    struct str words = str_of(label);
    if (quant->hidden)
        return FIT_NONE;
    if (is_alike(words, quant->name))
        return FIT_NAME;
    if (is_alike(words, quant_name_plain(quant->name)))
        return FIT_PLAIN;
    /* So BF16 does not pick NAME-BF16-Q4_K_M.gguf. */
    return is_alike(quant_name_in(words), quant->name) && quant_name_has_words(quant->stem, words) ? FIT_WORDS
                                                                                                   : FIT_NONE;
}

/* Counts those that fit best, and gives one of them. */
static size_t match(const struct quants *quants, const char *label, const struct quant **ret)
{
    enum fit best = FIT_WORDS;
    size_t count = 0;
    for (const struct quant *quant = quants->each; quant < quants->each + quants->count; quant++) {
        enum fit fit = fit_of(quant, label);
        if (fit < best)
            continue;
        count = fit > best ? 1 : count + 1;
        best = fit;
        *ret = quant;
    }
    return count;
}

static size_t match_any(const struct quants *quants, const struct quant **ret)
{
    size_t count = 0;
    for (const struct quant *quant = quants->each; quant < quants->each + quants->count; quant++) {
        if (!quant->hidden) {
            count++;
            *ret = quant;
        }
    }
    return count;
}

int quants_pick(const struct quants *quants, const char *label, const struct quant **ret, struct err *err)
{
    size_t count = *label ? match(quants, label, ret) : 0;
    for (size_t i = 0; !*label && count == 0 && i < COUNT(DEFAULTS); i++)
        count = match(quants, DEFAULTS[i], ret);
    if (!*label && count == 0)
        count = match_any(quants, ret);
    if (count == 1)
        return 0;

    AUTO_FREE char *choices = quants_text(quants, NULL);
    if (count == 0)
        return err_set(err, ERR_NOT_FOUND, "it has no such GGUF model; after the colon, give one of %s", choices);
    return err_set(err, ERR_INVALID_REQUEST, "that could be %zu of its GGUF models; after a colon, give one of %s",
                   count, choices);
}

struct str quants_label(const struct quants *quants, const struct quant *quant)
{
    const struct str labels[] = { quant->name, str_of(basename(quant->first)) };
    for (size_t i = 0; i < COUNT(labels); i++) {
        AUTO_FREE char *label = xstrndup(labels[i].at, labels[i].size);
        const struct quant *found = NULL;
        if (*label && match(quants, label, &found) == 1 && found == quant)
            return labels[i];
    }
    return str_of(quant->first);
}

char *quants_text(const struct quants *quants, const struct quant *except)
{
    struct buf text = { 0 };
    buf_add(&text, str_of(""));
    size_t left_out = 0;
    for (const struct quant *quant = quants->each; quant < quants->each + quants->count; quant++) {
        if (quant->hidden || quant == except)
            continue;
        struct str label = left_out ? str_of("") : quants_label(quants, quant);
        if (left_out || (text.size && text.size + label.size > MAX_TEXT))
            left_out++;
        else
            buf_format(&text, "%s%.*s (%s)", text.size ? ", " : "", STR_ARGS(label),
                       is_whole(quant) ? size_text(quant->bytes).text : "incomplete");
    }
    if (left_out)
        buf_format(&text, " and %zu larger", left_out);
    return text.at;
}
