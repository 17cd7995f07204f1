#include "executor/spec/ngram.h"

#include "base/mem.h"

#include <string.h>
#include <sys/param.h>

/* Places are found by their last two tokens, and only the latest are tried. A match this long is not improved on. */
enum { HASH_BITS = 12, TRIED = 64, SURE = 24 };

/* Odds are kept by the length of the match, and start low. */
static const struct {
    int length;
    float odds;
} grades[] = { { 2, 0.1f }, { 3, 0.2f }, { 4, 0.3f }, { 6, 0.45f }, { 10, 0.7f }, { SURE, 0.9f } };

struct lookup {
    int latest[1 << HASH_BITS], *earlier; /* chains of places, which end with 0 */
    size_t capacity;
    int given, length;
    int source, matched; /* the place of the next guess, and the tokens before it that are the text's last */
    float odds[COUNT(grades)];
};

struct lookup *lookup_new(int given)
{
    struct lookup *lookup = xcalloc(1, sizeof *lookup);
    lookup->given = given;
    for (size_t i = 0; i < COUNT(grades); i++)
        lookup->odds[i] = grades[i].odds;
    return lookup;
}

void lookup_free(struct lookup *lookup)
{
    if (lookup)
        free(lookup->earlier);
    free(lookup);
}

static float *odds_after(struct lookup *lookup, int matched)
{
    size_t grade = COUNT(grades) - 1;
    while (grades[grade].length > matched)
        grade--;
    return &lookup->odds[grade];
}

/* Of equal matches, a rewrite goes on from the one nearest to where it left off. */
static void search(struct lookup *lookup, const int32_t *text)
{
    int end = lookup->length, left_off = lookup->source ?: end, tried = 0;
    for (int place = lookup->earlier[end]; place && tried < TRIED; place = lookup->earlier[place], tried++) {
        int matched = 0;
        while (matched < MIN(place, SURE) && text[place - matched - 1] == text[end - matched - 1])
            matched++;
        bool nearer = abs(place - left_off) < abs(lookup->source - left_off);
        if (matched >= grades->length && (matched > lookup->matched || (matched == lookup->matched && nearer))) {
            lookup->source = place;
            lookup->matched = matched;
        }
    }
}

static void take_next(struct lookup *lookup, const int32_t *text)
{
    enum { MEMORY = 16 }; /* guesses */
    int end = ++lookup->length;
    if (lookup->matched) {
        bool right = text[lookup->source++] == text[end - 1];
        float *odds = odds_after(lookup, lookup->matched);
        *odds += ((float)right - *odds) / MEMORY;
        lookup->matched = right ? lookup->matched + 1 : 0;
    }
    if (end < 2)
        return;
    uint32_t hash = ((uint32_t)text[end - 2] * 0x9e3779b1 + (uint32_t)text[end - 1]) * 0x85ebca6b;
    int *latest = &lookup->latest[hash >> (32 - HASH_BITS)];
    lookup->earlier[end] = *latest;
    *latest = end;
    if (end >= lookup->given && lookup->matched < SURE)
        search(lookup, text);
}

int lookup_guess(struct lookup *lookup, const int32_t *text, int length, int most, int32_t *guesses, float *odds)
{
    GROW(lookup->earlier, lookup->capacity, (size_t)length + 1);
    while (lookup->length < length)
        take_next(lookup, text);
    int count = 0;
    for (int place = lookup->source; lookup->matched && count < most; place++, count++) {
        guesses[count] = place < length ? text[place] : guesses[place - length];
        odds[count] = *odds_after(lookup, lookup->matched + count);
        if (guesses[count] < 0)
            break;
    }
    return count;
}
