#include "text/tokenizer/vocab.h"

#include "text/tokenizer/fields.h"

#include <sys/random.h>

enum { MAX_TOKENS = 1 << 22 };

/* The slot that holds a spelling, or the empty one where it belongs. */
static uint32_t *slot_of(const struct vocab *vocab, struct str spelling)
{
    uint64_t hash = spelling.size;
    for (size_t at = 0; at < spelling.size; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, spelling.at + at, MIN(sizeof word, spelling.size - at));
        hash = vocab_hash(vocab, hash ^ word);
    }
    size_t slot = slot_first(hash, vocab->slot_count);
    while (vocab->slots[slot] && !str_equal(strings_at(&vocab->spellings, vocab->slots[slot] - 1), spelling))
        slot = slot_next(slot, vocab->slot_count);
    return &vocab->slots[slot];
}

int32_t vocab_find(const struct vocab *vocab, struct str spelling)
{
    return (int32_t)*slot_of(vocab, spelling) - 1;
}

int32_t vocab_find_in_model(const struct vocab *vocab, struct str spelling)
{
    int32_t id = vocab_find(vocab, spelling);
    return id < vocab->model_size ? id : -1;
}

/* Returns the spelling's id, which is the next one unless it has one already. */
static int32_t intern(struct vocab *vocab, struct str spelling, struct err *err)
{
    if (spelling.size > MAX_SPELLING)
        return err_set(err, ERR_UNSUPPORTED, "tokens of over %d bytes are not supported", MAX_SPELLING);
    if (!str_is_utf8(spelling))
        return err_set(err, ERR_BAD_CHECKPOINT, "token %d is not Unicode", vocab->size);
    uint32_t *slot = slot_of(vocab, spelling);
    if (!*slot) {
        strings_add(&vocab->spellings, spelling);
        *slot = (uint32_t)++vocab->size;
    }
    return (int32_t)*slot - 1;
}

static int32_t intern_key(struct vocab *vocab, const char *key, struct err *err)
{
    if (!strstr(key, JSON_KEY_NUL))
        return intern(vocab, str_of(key), err);
    AUTO_BUF struct buf spelling = { 0 };
    buf_add_replacing(&spelling, str_of(key), str_of(JSON_KEY_NUL), (struct str){ "", 1 });
    return intern(vocab, buf_str(&spelling), err);
}

static int load_model_tokens(struct vocab *vocab, struct json_object *ids, struct err *err)
{
    int32_t count = json_object_object_length(ids);
    AUTO_FREE const char **spellings = xcalloc((size_t)count + 1, sizeof *spellings);
    json_object_object_foreach (ids, spelling, value) {
        int64_t id = json_as_integer(value, -1);
        if (id < 0 || id >= MAX_TOKENS)
            return err_set(err, ERR_BAD_CHECKPOINT, "an id is not a whole number from 0 to %d", MAX_TOKENS - 1);
        if (id >= count || !*spelling)
            return err_set(err, ERR_UNSUPPORTED, "gaps between ids, and empty tokens, are not supported");
        if (spellings[id])
            return err_set(err, ERR_BAD_CHECKPOINT, "two tokens have the id %d", (int)id);
        spellings[id] = spelling;
    }
    for (int32_t id = 0; id < count; id++)
        if (intern_key(vocab, spellings[id], err) < 0)
            return -1;
    vocab->model_size = count;
    return 0;
}

/* As in Hugging Face tokenizers, a token's place in the list decides its id, whatever id the file states. */
static int load_added_token(struct vocab *vocab, struct json_object *token, struct err *err)
{
    static const struct {
        const char *key;
        uint8_t flag;
    } options[] = {
        { "special", TOKEN_SPECIAL }, { "single_word", TOKEN_SINGLE_WORD }, { "lstrip", TOKEN_LSTRIP },
        { "rstrip", TOKEN_RSTRIP },   { "normalized", TOKEN_NORMALIZED },
    };
    size_t stated_id;
    struct str content;
    if (field_count(token, "id", &stated_id, err) < 0 || field_text(token, "content", NULL, &content, err) < 0)
        return -1;
    if (content.size == 0)
        return 0;
    int32_t id = intern(vocab, content, err);
    if (id < 0)
        return -1;

    uint8_t flags = TOKEN_ADDED | (vocab->flags[id] & TOKEN_SPECIAL);
    for (size_t i = 0; i < COUNT(options); i++) {
        bool set;
        if (field_flag(token, options[i].key, false, &set, err) < 0)
            return -1;
        flags |= set ? options[i].flag : 0;
    }
    /* Some configs make the likes of "!" their pad_token. A message cannot be spelt without it, nor a reply. */
    if (content.size == 1 && id < vocab->model_size)
        flags &= ~TOKEN_SPECIAL;
    vocab->flags[id] = flags;
    return 0;
}

int vocab_load(struct vocab *vocab, struct json_object *root, struct err *err)
{
    struct json_object *ids, *added = json_get(root, "added_tokens");
    if (field_of_type(json_get(root, "model"), "vocab", json_type_object, &ids, err) < 0)
        return err_wrap(err, "model");
    if (added && field_of_type(root, "added_tokens", json_type_array, &added, err) < 0)
        return -1;
    size_t most = (size_t)json_object_object_length(ids) + json_length(added);
    if (most == 0 || most > MAX_TOKENS)
        return err_set(err, ERR_BAD_CHECKPOINT, "it has %zu tokens, not 1 to %d", most, MAX_TOKENS);

    if (getrandom(&vocab->key, sizeof vocab->key, GRND_NONBLOCK) < 0)
        vocab->key = (uintptr_t)vocab;
    vocab->flags = xcalloc(most, sizeof *vocab->flags);
    vocab->slot_count = 2 * most;
    vocab->slots = xcalloc(vocab->slot_count, sizeof *vocab->slots);

    if (load_model_tokens(vocab, ids, err) < 0)
        return err_wrap(err, "model: vocab");
    for (size_t i = 0; i < json_length(added); i++)
        if (load_added_token(vocab, json_item(added, i), err) < 0)
            return err_wrap(err, "added_tokens[%zu]", i);
    vocab->bytes = strings_trim(&vocab->spellings) + most + vocab->slot_count * sizeof *vocab->slots;
    return 0;
}

void vocab_done(struct vocab *vocab)
{
    strings_done(&vocab->spellings);
    free(vocab->flags);
    free(vocab->slots);
}
