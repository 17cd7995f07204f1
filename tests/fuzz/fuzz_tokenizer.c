/* The input is a tokenizer.json, and after a NUL the text to encode with it. */
#include "tests/unit/tokenizer_of_text.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void round_trip(const struct tokenizer *tokenizer, struct str text, const uint8_t *literal)
{
    struct tokens tokens = { 0 };
    struct err err;
    if (tokenizer_encode(tokenizer, text, literal, NULL, &tokens, &err) < 0)
        assert(tokens.count == 0);
    tokenizer_add_prefix(tokenizer, &tokens);
    for (size_t i = 0; i < tokens.count; i++)
        assert(tokens.ids[i] >= 0 && tokens.ids[i] < tokenizer_size(tokenizer));

    for (int32_t id = -1; id <= tokenizer_size(tokenizer); id++)
        tokens_add(&tokens, id);
    AUTO_BUF struct buf decoded = { 0 };
    tokenizer_decode(tokenizer, tokens.ids, tokens.count, &decoded);
    assert(str_valid_utf8(buf_str(&decoded)) == decoded.size);
    free(tokens.ids);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str file = { (const char *)data, strnlen((const char *)data, size) };
    size_t start = MIN(file.size + 1, size);
    struct str text = { file.at + start, size - start };
    AUTO(tokenizer) *tokenizer = NULL;
    struct err err;
    if (tokenizer_of_text(file, &tokenizer, &err) < 0) {
        assert(err.code == ERR_BAD_CHECKPOINT || err.code == ERR_UNSUPPORTED);
        return 0;
    }
    AUTO_FREE uint8_t *literal = xcalloc(text.size, 1);
    memset(literal, 1, text.size / 2);
    round_trip(tokenizer, text, NULL);
    round_trip(tokenizer, text, literal);
    return 0;
}
