#include "executor/spec/ngram.h"

#include "proto/util/mem.h"

#include <sys/param.h>

/* Earlier positions are indexed by the two tokens before them, and only the latest TRIED are compared. A match of SURE
 * tokens ends the search. */
enum { HASH_BITS = 12, TRIED = 64, SURE = 24 };

/* The acceptance rate is tracked for each of these match lengths, and starts from a low estimate. */
static const struct {
    int length;
    float acceptance;
} grades[] = { { 2, 0.1f }, { 3, 0.2f }, { 4, 0.3f }, { 6, 0.45f }, { 10, 0.7f }, { SURE, 0.9f } };

struct ngram {
    int latest[1 << HASH_BITS], *earlier; /* hash chains of positions, which end with 0 */
    size_t capacity;
    int given, length;
    int source, matched; /* where the next draft token is copied from, and the length of the match that ends there */
    float acceptance[COUNT(grades)];
};

struct ngram *ngram_new(int given)
{
    struct ngram *ngram = xcalloc(1, sizeof *ngram);
    ngram->given = given;
    for (size_t i = 0; i < COUNT(grades); i++)
        ngram->acceptance[i] = grades[i].acceptance;
    return ngram;
}

void ngram_free(struct ngram *ngram)
{
    if (ngram)
        free(ngram->earlier);
    free(ngram);
}

static float *acceptance_after(struct ngram *ngram, int matched)
{
    size_t grade = COUNT(grades) - 1;
    while (grades[grade].length > matched)
        grade--;
    return &ngram->acceptance[grade];
}

/* Among equal matches this takes the one nearest to the last source, which is where a rewrite would go on. */
static void search(struct ngram *ngram, const int32_t *text)
{
    int end = ngram->length, left_off = ngram->source ?: end, tried = 0;
    for (int place = ngram->earlier[end]; place && tried < TRIED; place = ngram->earlier[place], tried++) {
        int matched = 0;
        while (matched < MIN(place, SURE) && text[place - matched - 1] == text[end - matched - 1])
            matched++;
        bool nearer = abs(place - left_off) < abs(ngram->source - left_off);
        if (matched >= grades->length && (matched > ngram->matched || (matched == ngram->matched && nearer))) {
            ngram->source = place;
            ngram->matched = matched;
        }
    }
}

static void take_next(struct ngram *ngram, const int32_t *text)
{
    enum { MEMORY = 16 }; /* in draft tokens */
    int end = ++ngram->length;
    if (ngram->matched) {
        bool right = text[ngram->source++] == text[end - 1];
        float *acceptance = acceptance_after(ngram, ngram->matched);
        *acceptance += ((float)right - *acceptance) / MEMORY;
        ngram->matched = right ? ngram->matched + 1 : 0;
    }
    if (end < 2)
        return;
    uint32_t hash = ((uint32_t)text[end - 2] * 0x9e3779b1 + (uint32_t)text[end - 1]) * 0x85ebca6b;
    int *latest = &ngram->latest[hash >> (32 - HASH_BITS)];
    ngram->earlier[end] = *latest;
    *latest = end;
    if (end >= ngram->given && ngram->matched < SURE)
        search(ngram, text);
}

int ngram_propose(struct ngram *ngram, const int32_t *text, int length, int max, int32_t *drafts, float *acceptance)
{
    GROW(ngram->earlier, ngram->capacity, (size_t)length + 1);
    while (ngram->length < length)
        take_next(ngram, text);
    int count = 0;
    for (int place = ngram->source; ngram->matched && count < max; place++, count++) {
        drafts[count] = place < length ? text[place] : drafts[place - length];
        acceptance[count] = *acceptance_after(ngram, ngram->matched + count);
        if (drafts[count] < 0)
            break;
    }
    return count;
}
