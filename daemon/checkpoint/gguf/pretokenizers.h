/* pretokenizers.h: the pre-tokenizers that a GGUF names in place of describing them. */
#pragma once

#include "proto/util/str.h"

enum { MAX_SPLITS = 6 };

struct gguf_pretokenizer {
    const char *names;                    /* values of tokenizer.ggml.pre, each between spaces */
    const char *patterns[MAX_SPLITS + 1]; /* Split stages, applied in order, that isolate every match */
    bool whole_words;                     /* BPE's ignore_merges */
    bool adds_bos;                        /* the default for a file that does not say */
    bool nfc;                             /* its publisher puts text in NFC, which the converter does not record */
};

/* NULL if it is not known. */
const struct gguf_pretokenizer *gguf_pretokenizer_named(struct str name);
