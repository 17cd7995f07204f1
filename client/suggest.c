#include "client/suggest.h"

#include "proto/util/str.h"

#include <ctype.h>

enum { LONGEST = 32 };

/* How many letters must be added, dropped, changed, or swapped with their neighbour. */
static int edit_distance(const char *a, int a_size, const char *b, int b_size)
{
    int edits[LONGEST + 1][LONGEST + 1] = { 0 }; /* between the first i letters of a and the first j of b */
    for (int i = 0; i <= a_size; i++) {
        for (int j = 0; j <= b_size; j++) {
            int min = i + j;
            if (i > 0 && j > 0) {
                int changed = edits[i - 1][j - 1] + (tolower((unsigned char)a[i - 1]) != b[j - 1]);
                min = MIN(changed, MIN(edits[i - 1][j], edits[i][j - 1]) + 1);
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                min = MIN(min, edits[i - 2][j - 2] + 1);
            edits[i][j] = min;
        }
    }
    return edits[a_size][b_size];
}

void suggest_consider(struct suggestion *suggestion, const char *word)
{
    int size = (int)strnlen(suggestion->typed, LONGEST), tolerated = size > 4 ? 2 : size > 2;
    int distance = edit_distance(suggestion->typed, size, word, (int)strnlen(word, LONGEST));
    if (size > 2 && strncmp(suggestion->typed, word, (size_t)size) == 0) /* an abbreviation */
        distance = MIN(distance, tolerated);
    if (distance <= tolerated && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = word;
        suggestion->distance = distance;
    }
}
