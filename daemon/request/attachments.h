/* attachments.h: the media of one request, and their places in its prompt. */
#pragma once

#include "media/origin.h"
#include "models/model_info.h"
#include "request/encoder_cache.h"
#include "text/conversation.h"

enum { MAX_ATTACHMENTS = 256 };

/* Zero it to start. */
struct attachments {
    struct mm_embedding **embeddings; /* in the order of the prompt */
    size_t count;
    struct tokens skeleton; /* the prompt, with one pad for each run */
};

void attachments_done(struct attachments *attachments); /* leaves it zeroed */

/* All is borrowed. */
struct mm_context {
    const struct model_info *info;
    struct encoder_cache *encoder_cache;
    enum url_policy url_policy;
    int max_rows;
    uint64_t tenant;
    const atomic_bool *cancelled;
};

/* Gets those media, and decodes any that are not known, or refuses them. It sets each part's medium to what its file
 * is, and adds any remarks. Blocks, maybe for long. */
MUST_USE int attachments_gather(struct attachments *attachments, const struct mm_context *mm_context,
                                struct parts *parts, struct buf *warnings, struct err *err);

/* Spells each out in the place where the template put it. If one has none, it changes nothing and returns false. */
MUST_USE bool attachments_spell(struct attachments *attachments, const struct mm_config *mm_config,
                                struct chat_prompt *prompt);

/* Takes the tokens of that prompt, and repeats each pad for each row. */
MUST_USE int attachments_adopt(struct attachments *attachments, const struct tokenizer *tokenizer,
                               struct tokens *prompt, struct err *err);

/* The first that is not whole, or NULL. It takes any that other requests have made meanwhile. */
struct mm_embedding *attachments_next(struct attachments *attachments, struct encoder_cache *encoder_cache);

/* Once all are whole: writes the prompt again, since pruning moves rows between runs. Fills `tokens` as a sequence has
 * them, and `rows` as a feed does; both start zeroed. */
void attachments_place(const struct attachments *attachments, const struct model_info *info, struct tokens *prompt,
                       struct tokens *tokens, const float **rows);
