/* attachments.h: the media of one request, and their places in its prompt. */
#pragma once

#include "media/origin.h"
#include "models/model_info.h"
#include "request/encoder_cache.h"
#include "text/conversation.h"

enum { MAX_ATTACHMENTS = 256 };

/* Zero it to start. */
struct attachments {
    struct percept **percepts; /* in the order of the prompt */
    size_t count;
    struct tokens skeleton; /* the prompt, with one pad for each run */
};

void attachments_done(struct attachments *attachments); /* leaves it zeroed */

/* All is borrowed. */
struct gathering {
    const struct profile *profile;
    struct percepts *known;
    enum reach reach;
    int most_rows;
    uint64_t tenant;
    const atomic_bool *cancelled;
};

/* Gets those media, and decodes any that are not known, or refuses them. It sets each part's medium to what its file
 * is, and adds any remarks. Blocks, maybe for long. */
MUST_USE int attachments_gather(struct attachments *attachments, const struct gathering *gathering, struct parts *parts,
                                struct buf *remarks, struct err *err);

/* Spells each out in the place where the template put it. If one has none, it changes nothing and returns false. */
MUST_USE bool attachments_spell(struct attachments *attachments, const struct senses *senses,
                                struct chat_prompt *prompt);

/* Takes the tokens of that prompt, and repeats each pad for each row. */
MUST_USE int attachments_adopt(struct attachments *attachments, const struct tokenizer *tokenizer,
                               struct tokens *prompt, struct err *err);

/* The first that is not whole, or NULL. It takes any that other requests have made meanwhile. */
struct percept *attachments_next(struct attachments *attachments, struct percepts *known);

/* Once all are whole: writes the prompt again, since pruning moves rows between runs. Fills `tokens` as a sequence has
 * them, and `rows` as a feed does; both start zeroed. */
void attachments_place(const struct attachments *attachments, const struct profile *profile, struct tokens *prompt,
                       struct tokens *tokens, const float **rows);
