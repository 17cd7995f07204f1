/* decoder.h: the spellings of tokens back to text. */
#pragma once

#include "base/json.h"
#include "text/tokenizer/strings.h"

struct decoder;

/* `part` may be NULL, for one that puts spaces between the spellings. */
MUST_USE int decoder_load(struct json_object *part, struct decoder **ret, struct err *err);
void decoder_free(struct decoder *decoder); /* accepts NULL */
DEFINE_AUTO(decoder, decoder_free);
size_t decoder_bytes(const struct decoder *decoder);

/* Appends the text of a whole sequence as valid UTF-8. */
void decoder_text(const struct decoder *decoder, const struct strings *spellings, struct buf *out);

/* Appends the bytes of one token in the middle of a sequence. */
void decoder_piece(const struct decoder *decoder, struct str spelling, struct buf *out);

bool decoder_drops_first_space(const struct decoder *decoder);
