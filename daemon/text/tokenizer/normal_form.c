/* utf8proc has the tables. Its own driver would lose the origins, and takes quadratic time to sort a run of marks. */
#include "text/tokenizer/normal_form.h"

#include "base/mem.h"
#include "text/unicode.h"

#include <utf8proc.h>

enum { MAX_DECOMPOSITION = 18, FIRST_MARK = 0x300, HANGUL_NO_FINAL = 0x11a7 };

struct character {
    int32_t point;
    uint32_t place;    /* in its cluster, to keep the sort stable */
    uint8_t combining; /* the canonical combining class; 0 for a starter */
    uint8_t origin;
};

/* A starter and the marks that follow it. */
struct cluster {
    struct character *at;
    size_t count, capacity;
    bool composes;
    struct draft *out;
};

static int compare_characters(const void *first, const void *second)
{
    const struct character *a = first, *b = second;
    return a->combining != b->combining ? a->combining - b->combining : (int)a->place - (int)b->place;
}

static bool absorb(struct character *starter, struct character next)
{
    int32_t pair[] = { starter->point, next.point };
    /* Some versions of utf8proc take the vowel just before the final consonants for one of them, and drop it. */
    if (starter->combining != 0 || next.point < FIRST_MARK || next.point == HANGUL_NO_FINAL ||
        utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) != 1)
        return false;
    starter->point = pair[0];
    starter->origin |= next.origin;
    return true;
}

/* Puts the marks in order, and lets the starter absorb those that no mark of their class stands before. */
static void settle(struct cluster *cluster)
{
    if (cluster->count < 2)
        return;
    struct character *at = cluster->at;
    qsort(at, cluster->count, sizeof *at, compare_characters);
    if (!cluster->composes)
        return;
    size_t kept = 1;
    for (size_t i = 1; i < cluster->count; i++)
        if (at[kept - 1].combining == at[i].combining || !absorb(&at[0], at[i]))
            at[kept++] = at[i];
    cluster->count = kept;
}

static void flush(struct cluster *cluster)
{
    for (size_t i = 0; i < cluster->count; i++) {
        unicode_add(&cluster->out->text, cluster->at[i].point);
        draft_attribute(cluster->out, cluster->at[i].origin);
    }
    cluster->count = 0;
}

static void add(struct cluster *cluster, int32_t point, uint8_t origin)
{
    struct character next = { point, 0, (uint8_t)utf8proc_get_property(point)->combining_class, origin };
    if (next.combining == 0) {
        settle(cluster);
        if (cluster->composes && cluster->count == 1 && absorb(&cluster->at[0], next))
            return;
        flush(cluster);
    }
    next.place = (uint32_t)cluster->count;
    GROW(cluster->at, cluster->capacity, cluster->count + 1);
    cluster->at[cluster->count++] = next;
}

void normal_form_write(enum normal_form form, struct passage passage, struct draft *out)
{
    utf8proc_option_t options = UTF8PROC_DECOMPOSE | (form == FORM_NFKC || form == FORM_NFKD ? UTF8PROC_COMPAT : 0);
    struct cluster cluster = { .composes = form == FORM_NFC || form == FORM_NFKC, .out = out };
    struct str text = passage.text;
    for (size_t at = 0; at < text.size;) {
        /* Of a run of ASCII only the last character can change. */
        size_t end = at;
        while (end + 1 < text.size && !((text.at[end] | text.at[end + 1]) & 0x80))
            end++;
        if (end > at) {
            settle(&cluster);
            flush(&cluster);
            draft_copy(out, passage_slice(passage, at, end));
        }
        at = end;
        int32_t parts[MAX_DECOMPOSITION];
        ssize_t count = utf8proc_decompose_char(unicode_next(text, &at), parts, MAX_DECOMPOSITION, options, NULL);
        for (ssize_t i = 0; i < MIN(count, MAX_DECOMPOSITION); i++)
            add(&cluster, parts[i], passage.origins[end]);
    }
    settle(&cluster);
    flush(&cluster);
    free(cluster.at);
}
