/* wrap.h: breaking lines between words, in text that arrives a piece at a time.
 * Nothing is held back: a word whose end turns out not to fit is erased, and written again on the next line. */
#pragma once

#include "proto/cc.h"

/* Zero it to start, with the cursor at the left edge. */
struct wrap {
    int column, indent;
    bool full;   /* a space did not fit, so the next word starts a line */
    bool fenced; /* between two lines of ```, where a newline of ours would break the code for whoever copies it */
    int32_t last;
    struct word {
        char text[256]; /* as much as has been written, unless `size` is more than this holds */
        size_t size;
        int width;
    } word;
};

/* What to send to a screen for the next piece, a result of display_safe(). `width` may change between pieces. A word
 * that is wider is left whole, for the screen to fold. The caller frees the result. */
MUST_USE char *wrap_text(struct wrap *wrap, const char *text, int width);
