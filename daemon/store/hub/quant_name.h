/* quant_name.h: what the name of a GGUF file says of it. These are publishers' habits, and nothing enforces them. */
#pragma once

#include "proto/util/str.h"

/* The last quantization that the text names, whole, as "Q6_K_L" or "UD-Q4_K_XL". Empty if there is none. */
struct str quant_name_in(struct str text);

/* Without the "UD-" of Unsloth's own mixes. */
struct str quant_name_plain(struct str quant);

/* Whether the text has these words, in any letter case, with a dash, a dot, a slash or its end on each side. */
bool quant_name_has_words(struct str text, struct str words);

enum quant_kind {
    QUANT_MODEL,
    QUANT_DOUBTFUL, /* a draft model for another's use, or else a whole one that has such layers */
    QUANT_OTHER,    /* a projector, an importance matrix, a draft model, or no GGUF at all */
};

enum quant_kind quant_name_kind(const char *path);
