/* suggest.h: what a mistyped word was probably meant to be. */
#pragma once

/* Set `typed` and zero the rest, then offer each word that it could have been. */
struct suggestion {
    const char *typed;
    const char *best; /* borrowed; NULL while nothing is close */
    int distance;
};

void suggest_consider(struct suggestion *suggestion, const char *word);
