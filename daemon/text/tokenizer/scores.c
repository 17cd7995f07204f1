#include "text/tokenizer/scores.h"

#include <math.h>

enum { MAX_MERGES = 1 << 22, MAX_PIECE = 256 }; /* SentencePiece's own pieces have up to 16 characters */

struct scored {
    double score;
    int32_t id;
};

static int highest_first(const void *left, const void *right)
{
    const struct scored *a = left, *b = right;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score) : a->id - b->id;
}

int scores_to_merges(const struct vocab *vocab, struct json_object *scores, struct merge **ret, size_t *ret_count,
                     struct err *err)
{
    AUTO_FREE struct scored *tokens = xcalloc((size_t)vocab->model_size + 1, sizeof *tokens);
    for (int32_t id = 0; id < vocab->model_size; id++) {
        tokens[id] = (struct scored){ json_object_get_double(json_item(scores, id)), id };
        if (isnan(tokens[id].score))
            return err_set(err, ERR_BAD_CHECKPOINT, "the score of token %d is not a number", id);
    }
    qsort(tokens, vocab->model_size, sizeof *tokens, highest_first);

    AUTO_FREE struct merge *merges = NULL;
    size_t count = 0, capacity = 0, rank = 0;
    for (int32_t i = 0; i < vocab->model_size; i++) {
        struct str whole = strings_at(&vocab->spellings, tokens[i].id);
        rank = i > 0 && tokens[i].score == tokens[i - 1].score ? rank : count;
        for (size_t cut = 1; cut < whole.size && whole.size <= MAX_PIECE; cut++) {
            int32_t left = vocab_find_in_model(vocab, (struct str){ whole.at, cut });
            int32_t right =
                left < 0 ? -1 : vocab_find_in_model(vocab, (struct str){ whole.at + cut, whole.size - cut });
            if (right < 0)
                continue;
            if (count == MAX_MERGES)
                return err_set(err, ERR_UNSUPPORTED, "the tokens can be merged in over %d ways", MAX_MERGES);
            GROW(merges, capacity, count + 1);
            merges[count++] = (struct merge){ left, right, tokens[i].id, (uint32_t)rank };
        }
    }
    *ret = xreallocarray(TAKE(merges), count + 1, sizeof **ret);
    *ret_count = count;
    return 0;
}
