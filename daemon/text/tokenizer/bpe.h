/* bpe.h: one word to ids by byte-pair encoding. */
#pragma once

#include "text/tokenizer/vocab.h"
#include "text/tokens.h"

struct bpe;

/* Whether the file's "model" is of a kind that bpe_load() reads. Others lay out even their vocabulary differently. */
MUST_USE int bpe_check_kind(struct json_object *model, struct err *err);

/* Borrows the vocabulary. In place of "merges" the model may have "scores" (scores.h), which is our own addition. */
MUST_USE int bpe_load(struct json_object *model, const struct vocab *vocab, struct bpe **ret, struct err *err);
void bpe_free(struct bpe *bpe); /* accepts NULL */
DEFINE_AUTO(bpe, bpe_free);
size_t bpe_bytes(const struct bpe *bpe);

/* Memory that one word leaves for the next. Zero it to start. */
struct bpe_scratch {
    struct bpe_link *links;
    uint64_t *queue;
    size_t link_capacity, queue_size, queue_capacity;
};

void bpe_scratch_done(struct bpe_scratch *scratch);

/* Appends the word's ids. A `literal` word is encoded as though the model had no special token's spelling. */
MUST_USE int bpe_encode(const struct bpe *bpe, struct bpe_scratch *scratch, struct str word, bool literal,
                        struct tokens *out, struct err *err);
