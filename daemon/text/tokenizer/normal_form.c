/* normal_form.c: Unicode's four normalization forms (UAX #15). */
#include "text/tokenizer/normalized.h"

#include "proto/util/mem.h"
#include "text/unicode.h"

/* Hangul syllables are made of a leading consonant, a vowel and maybe a trailing consonant, by arithmetic (the Unicode
 * Standard, section 3.12). Trailing consonant 0 stands for none. */
enum { FIRST_SYLLABLE = 0xac00, FIRST_LEAD = 0x1100, FIRST_VOWEL = 0x1161, FIRST_TRAIL = 0x11a7 };
enum { LEADS = 19, VOWELS = 21, TRAILS = 28, SYLLABLES = LEADS * VOWELS * TRAILS };

struct character {
    int32_t point;
    uint32_t place;      /* in its cluster, to keep the sort stable */
    uint16_t properties; /* its value in unicode_normalization */
    uint8_t origin;
    uint8_t replaces; /* how many characters of the input: none for the later parts of a decomposition */
};

/* A starter and the marks that follow it. */
struct cluster {
    struct character *at;
    size_t count, capacity;
    bool composes;
    struct normalized in;
    size_t replaced; /* bytes of the input that what has been written stands for */
    struct normalized_buf *out;
};

static int combining_class(const struct character *character)
{
    return character->properties & UNICODE_COMBINING_MASK;
}

static int compare_characters(const void *first, const void *second)
{
    const struct character *a = first, *b = second;
    return combining_class(a) - combining_class(b) ?: (int)a->place - (int)b->place;
}

static bool is_among(int32_t point, int32_t first, int count)
{
    return point >= first && point < first + count;
}

/* The character that two compose into, or 0. */
static int32_t compose(int32_t first, int32_t second)
{
    if (is_among(first, FIRST_LEAD, LEADS) && is_among(second, FIRST_VOWEL, VOWELS))
        return FIRST_SYLLABLE + ((first - FIRST_LEAD) * VOWELS + second - FIRST_VOWEL) * TRAILS;
    if (is_among(first, FIRST_SYLLABLE, SYLLABLES) && is_among(second, FIRST_TRAIL + 1, TRAILS - 1))
        return (first - FIRST_SYLLABLE) % TRAILS == 0 ? first + second - FIRST_TRAIL : 0;
    struct str composed = unicode_look_up(UNICODE_TEXT(unicode_compositions), (int32_t[]){ first, second }, 2);
    return composed.size > 0 ? unicode_next(composed, &(size_t){ 0 }) : 0;
}

static bool absorb(struct character *starter, struct character next)
{
    bool possible = combining_class(starter) == 0 && next.properties & UNICODE_COMBINES_BACK;
    int32_t composed = possible ? compose(starter->point, next.point) : 0;
    if (!composed)
        return false;
    starter->point = composed;
    starter->origin |= next.origin;
    starter->replaces += next.replaces;
    return true;
}

/* Puts the marks in order, and lets the starter absorb those that no mark of their class stands before. */
static void compose_cluster(struct cluster *cluster)
{
    if (cluster->count < 2)
        return;
    struct character *at = cluster->at;
    if (cluster->count > 2 || compare_characters(&at[0], &at[1]) > 0)
        qsort(at, cluster->count, sizeof *at, compare_characters);
    if (!cluster->composes)
        return;
    size_t kept = 1;
    for (size_t i = 1; i < cluster->count; i++)
        if (combining_class(&at[kept - 1]) == combining_class(&at[i]) || !absorb(&at[0], at[i]))
            at[kept++] = at[i];
    cluster->count = kept;
}

/* FROM_LITERAL moves with a character. FROM_START stays in place, because the reference aligns its output with its
 * input by counting characters: each with the first that it replaces, or else with the last that was replaced. */
static void flush(struct cluster *cluster)
{
    for (const struct character *each = cluster->at; each && each < cluster->at + cluster->count; each++) {
        size_t aligned = each->replaces ? cluster->replaced : MAX(cluster->replaced, 1) - 1;
        for (int i = 0; i < each->replaces; i++)
            unicode_next(cluster->in.text, &cluster->replaced);
        unicode_add(&cluster->out->text, each->point);
        normalized_set_origin(cluster->out,
                              (each->origin & FROM_LITERAL) | (cluster->in.origins[aligned] & FROM_START));
    }
    cluster->count = 0;
}

static void add(struct cluster *cluster, struct character next)
{
    if (combining_class(&next) == 0) {
        compose_cluster(cluster);
        if (cluster->composes && cluster->count == 1 && absorb(&cluster->at[0], next))
            return;
        flush(cluster);
    }
    next.place = (uint32_t)cluster->count;
    GROW(cluster->at, cluster->capacity, cluster->count + 1);
    cluster->at[cluster->count++] = next;
}

static void add_part(struct cluster *cluster, int32_t point, uint8_t origin, bool first)
{
    add(cluster, (struct character){ point, 0, unicode_normalization_of(point), origin, first });
}

static void add_decomposed(struct cluster *cluster, struct character whole, bool compatibility)
{
    if (is_among(whole.point, FIRST_SYLLABLE, SYLLABLES)) {
        int32_t index = whole.point - FIRST_SYLLABLE;
        add_part(cluster, FIRST_LEAD + index / TRAILS / VOWELS, whole.origin, true);
        add_part(cluster, FIRST_VOWEL + index / TRAILS % VOWELS, whole.origin, false);
        if (index % TRAILS)
            add_part(cluster, FIRST_TRAIL + index % TRAILS, whole.origin, false);
        return;
    }
    compatibility = compatibility && whole.properties & UNICODE_COMPATIBILITY;
    if (!compatibility && !(whole.properties & UNICODE_CANONICAL)) {
        add(cluster, whole);
        return;
    }
    struct str table = compatibility ? UNICODE_TEXT(unicode_compatibility) : UNICODE_TEXT(unicode_canonical);
    struct str parts = unicode_look_up(table, &whole.point, 1);
    for (size_t at = 0; at < parts.size;) {
        bool first = at == 0;
        add_part(cluster, unicode_next(parts, &at), whole.origin, first);
    }
}

/* Writes what the cluster holds, and then the input up to `end` as it is. */
static void copy_until(struct cluster *cluster, size_t end)
{
    compose_cluster(cluster);
    flush(cluster);
    normalized_add(cluster->out, normalized_slice(cluster->in, cluster->replaced, end));
    cluster->replaced = end;
}

/* A character is stable if the form leaves it alone and nothing before it can combine or change places with it. Of a
 * run of stable characters only the last can change, so the others are copied. */
void normal_form_write(enum normal_form form, struct normalized span, struct normalized_buf *out)
{
    bool composes = form == FORM_NFC || form == FORM_NFKC, compatibility = form == FORM_NFKC || form == FORM_NFKD;
    int unstable = UNICODE_COMBINING_MASK | (compatibility ? UNICODE_COMPATIBILITY : 0) |
                   (composes ? UNICODE_EXCLUDED | UNICODE_COMBINES_BACK : UNICODE_CANONICAL);
    struct cluster cluster = { .composes = composes, .in = span, .out = out };
    struct character previous = { 0 };
    size_t previous_start = 0, taken = 0; /* the input before `taken` has been written, or is in the cluster */
    for (size_t at = 0; at < span.text.size;) {
        size_t start = at;
        int32_t point = unicode_next(span.text, &at);
        uint16_t properties = point < 0x80 ? 0 : unicode_normalization_of(point);
        struct character next = { point, 0, properties, span.origins[start], 1 };
        if (properties & unstable) {
            if (taken < start) {
                if (taken < previous_start)
                    copy_until(&cluster, previous_start);
                add_decomposed(&cluster, previous, compatibility);
            }
            add_decomposed(&cluster, next, compatibility);
            taken = at;
        }
        previous = next;
        previous_start = start;
    }
    copy_until(&cluster, span.text.size);
    free(cluster.at);
}
