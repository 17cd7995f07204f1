/* tokenizer.h: text to token ids and back, as Hugging Face tokenizers does it from a tokenizer.json.
 * Threads may share one. */
#pragma once

#include "base/fileset.h"
#include "text/tokens.h"

#include <stdatomic.h>

/* A text that makes more is a context_overflow, without being read to its end. */
enum { TOKENIZER_MAX_TOKENS = 2 * 1000 * 1000 };

struct tokenizer;

/* Reads tokenizer.json, and the tokens that the files beside it add; errors name the file. What is valid there but not
 * implemented is `unsupported`, never ignored. */
MUST_USE int tokenizer_open(const struct fileset *files, struct tokenizer **ret, struct err *err);
void tokenizer_free(struct tokenizer *tokenizer); /* accepts NULL */
DEFINE_AUTO(tokenizer, tokenizer_free);

/* Appends the ids of `text`, adding nothing around them. Text that is not UTF-8 is an invalid_request. `literal` is
 * NULL or has a byte for each of the text's: a special token is recognised only where all of those are zero.
 * Another thread may stop it through `cancelled`, which may be NULL. */
MUST_USE int tokenizer_encode(const struct tokenizer *tokenizer, struct str text, const uint8_t *literal,
                              const atomic_bool *cancelled, struct tokens *out, struct err *err);

/* The same for a text that is all literal. The last few are remembered, so one that comes again from the same
 * tenant (the user who is asking) costs next to nothing. */
MUST_USE int tokenizer_encode_literal(const struct tokenizer *tokenizer, struct str text, uint64_t tenant,
                                      const atomic_bool *cancelled, struct tokens *out, struct err *err);

/* Puts in front what the post-processor puts before a sequence (a BOS), unless the tokens begin with it already. */
void tokenizer_add_prefix(const struct tokenizer *tokenizer, struct tokens *tokens);

/* Appends the text of the ids, markers included, as valid UTF-8. An id with no text gives none. */
void tokenizer_decode(const struct tokenizer *tokenizer, const int32_t *ids, size_t count, struct buf *out);

/* The bytes of one token inside a text, maybe a partial character; empty for an unknown id. Borrowed. */
struct str tokenizer_piece(const struct tokenizer *tokenizer, int32_t id);

/* Whether decoding drops a space at the very start of a text, as SentencePiece vocabularies do. */
bool tokenizer_drops_first_space(const struct tokenizer *tokenizer);

bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t id);

/* The id of the token that is spelt so in the file, or -1. */
int32_t tokenizer_find(const struct tokenizer *tokenizer, struct str spelling);

/* One more than the highest id. */
int32_t tokenizer_size(const struct tokenizer *tokenizer);

/* The memory that it holds. */
size_t tokenizer_bytes(const struct tokenizer *tokenizer);
