/* suggest.h: what a mistyped word was probably meant to be. */
#pragma once

/* Set `typed` and zero the rest, then offer each word that it could have been. */
struct spelling {
    const char *typed;
    const char *best; /* borrowed; NULL while nothing is close */
    int distance;
};

void spelling_consider(struct spelling *spelling, const char *word);
