/* attachments.h: the images, videos and sounds of one request, and their places in its prompt. */
#pragma once

#include "media/url.h"
#include "models/model_info.h"
#include "request/encoder_cache.h"
#include "text/chat/conversation.h"

enum { MAX_ATTACHMENTS = 256 };

/* Zero it to start. */
struct attachments {
    struct mm_embedding **embeddings; /* in the order of the prompt */
    size_t count;
    struct tokens skeleton; /* the prompt with a single pad token for each run of media rows */
};

void attachments_done(struct attachments *attachments); /* leaves it zeroed */

/* What preparing a request needs. Every pointer is borrowed. */
struct mm_context {
    const struct model_info *info;
    struct encoder_cache *encoder_cache;
    enum url_policy url_policy;
    int max_rows;
    uint64_t tenant;
    const atomic_bool *cancelled;
};

/* Fetches the media of `parts`, and decodes those that are not in the encoder cache. Sets each part's medium to what
 * its file turned out to be, marks those that are omitted, and adds any warnings. It may block for minutes. */
MUST_USE int attachments_gather(struct attachments *attachments, const struct mm_context *mm_context,
                                struct media_parts *parts, struct buf *warnings, struct err *err);

/* Replaces each placeholder that the template wrote by that file's marker tokens. If a file has no placeholder, it
 * changes nothing and returns false. */
MUST_USE bool attachments_spell(struct attachments *attachments, const struct mm_config *mm_config,
                                struct chat_prompt *prompt);

/* Takes the tokenized prompt as the skeleton, and writes it back with a pad token for each row of media. */
MUST_USE int attachments_adopt(struct attachments *attachments, const struct tokenizer *tokenizer,
                               struct tokens *prompt, struct err *err);

/* The first embedding that is not fully encoded, or NULL. Any that other requests have encoded meanwhile are taken from
 * the cache. */
struct mm_embedding *attachments_next(struct attachments *attachments, struct encoder_cache *encoder_cache);

/* Call this once all are encoded. It writes the prompt again, since pruning moves rows between runs. It also fills
 * `tokens` as a sequence has them, and `rows` as a batch entry does; both start zeroed. */
void attachments_place(const struct attachments *attachments, const struct model_info *info, struct tokens *prompt,
                       struct tokens *tokens, const float **rows);
