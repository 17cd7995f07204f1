/* grammar_trial.h: grammars over a vocabulary of single bytes, for the tests and the fuzzer. */
#pragma once

#include "tests/unit/random.h"
#include "tests/unit/tokenizer_of_text.h"

#include "text/grammar/matcher.h"

#include <assert.h>

/* The id of a byte's token is the byte. */
enum { TRIAL_END = 256, TRIAL_VOCABULARY };

static inline const struct tokenizer *trial_tokenizer(void)
{
    static struct tokenizer *tokenizer;
    if (tokenizer)
        return tokenizer;
    AUTO_BUF struct buf file = { 0 };
    buf_format(
        &file,
        "{\"decoder\": {\"type\": \"ByteFallback\"}, \"model\": {\"type\": \"BPE\", \"merges\": [], \"vocab\": {");
    for (int byte = 0; byte < TRIAL_END; byte++)
        buf_format(&file, "\"<0x%02X>\": %d, ", byte, byte);
    buf_format(&file, "\"end\": %d}}}", TRIAL_END);
    struct err err;
    if (tokenizer_of_text(buf_str(&file), &tokenizer, &err) < 0)
        abort();
    return tokenizer;
}

static inline struct matcher *trial_matcher(const struct grammar *grammar)
{
    static int32_t end = TRIAL_END;
    static const struct tokens ends = { &end, 1 };
    return matcher_new(grammar, trial_tokenizer(), &ends);
}

static inline bool trial_accepts(const struct grammar *grammar, struct str text)
{
    AUTO(matcher) *matcher = trial_matcher(grammar);
    for (size_t i = 0; i < text.size; i++)
        if (!matcher_accept(matcher, (uint8_t)text.at[i]))
            return false;
    return matcher_accept(matcher, TRIAL_END);
}

/* Appends up to `most` bytes that are drawn by lot, and returns whether the reply ended. There is never a dead end. */
static inline bool trial_walk(const struct grammar *grammar, uint64_t *seed, size_t most, struct buf *out)
{
    static const int32_t closers[] = { '"', ']', '}', ',', '<', TRIAL_END };
    AUTO(matcher) *matcher = trial_matcher(grammar);
    for (size_t i = 0; i < most; i++) {
        int32_t token = closers[random_below(seed, COUNT(closers))];
        if (random_below(seed, 2) || !matcher_accept(matcher, token)) {
            const struct tokens *allowed;
            struct err err;
            if (matcher_allowed_tokens(matcher, TRIAL_VOCABULARY, &allowed, &err) < 0) {
                assert(strstr(err.msg, "too many alternatives"));
                return false;
            }
            token = allowed->ids[random_below(seed, allowed->count)];
            bool taken = matcher_accept(matcher, token);
            assert(taken);
        }
        if (token == TRIAL_END)
            return true;
        buf_add(out, (struct str){ &(char){ (char)token }, 1 });
    }
    return false;
}
