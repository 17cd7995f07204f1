/* infill.h: the prompt that asks a model for the text between a prefix and a suffix, in the markers of its vocabulary.
 * docs/editors.md has the layouts. */
#pragma once

#include "base/json.h"
#include "text/tokenizer/tokenizer.h"

/* All is borrowed. */
struct infill_input {
    struct str prefix, suffix;
    struct str filename;         /* may be empty */
    struct json_object *context; /* NULL, or other files as [{filename, text}] */
    uint64_t tenant;             /* as tokenizer_encode_literal() takes it */
};

enum { INFILL_MAX_MARKERS = 8 };

struct infill_format {
    const struct tokenizer *tokenizer;
    int32_t prefix, suffix, middle;
    int32_t file; /* it goes before a file's name; -1 if there is none */
    bool suffix_first;
    bool files_first; /* other files come before the prefix's marker, and not after it */

    /* Those that the vocabulary does not call special, so that text can spell them and a reply does not end at them. */
    int32_t unflagged[INFILL_MAX_MARKERS];
    size_t unflagged_count;
};

/* False if the vocabulary has no markers for it. */
bool infill_find(const struct tokenizer *tokenizer, struct infill_format *ret);

/* Appends the prompt, without a BOS. No text of the input becomes a marker. `cancelled` is as for tokenizer_encode().
 */
MUST_USE int infill_encode(const struct infill_format *format, const struct infill_input *input,
                           const atomic_bool *cancelled, struct tokens *out, struct err *err);
