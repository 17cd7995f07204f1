/* pretokenizers.h: the pre-tokenizers that a GGUF names in place of describing them. */
#pragma once

#include "proto/util/str.h"

enum { MAX_SPLITS = 6 };

struct gguf_pretokenizer {
    const char *names;                    /* each between spaces */
    const char *patterns[MAX_SPLITS + 1]; /* each cuts the pieces of the one before, at both ends of every match */
    bool whole_words;                     /* a word that is a token is not merged up to */
    bool adds_bos;                        /* unless the file says */
    bool nfc;                             /* its publisher puts text in NFC, which the converter does not record */
};

/* NULL if it is not known. */
const struct gguf_pretokenizer *gguf_pretokenizer_named(struct str name);
