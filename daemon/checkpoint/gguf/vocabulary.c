/* vocabulary.c: a GGUF's tokenizer and chat templates, as the files that transformers keeps them in. */
#include "checkpoint/gguf/architecture.h"

#include "checkpoint/gguf/pretokenizers.h"

#include <ctype.h>

#define KEY(name) "tokenizer.ggml." name

enum { MAX_TOKENS = 1 << 20, MAX_MERGES = 1 << 21 };

enum token_type { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED, PADDING /* llama.cpp's UNUSED */ };

enum kind {
    BYTE_PAIRS,      /* GPT-2's: merges over bytes, within the words of a pre-tokenizer */
    SENTENCE_PIECES, /* scores over characters, with ▁ for a space, and byte fallback */
    CHARACTER_PAIRS, /* Gemma 4's: as SentencePiece, but with merges in place of scores */
};

struct vocabulary {
    const struct gguf_header *header;
    const struct gguf_layout *layout;
    enum kind kind;
    const struct gguf_pretokenizer *pretokenizer; /* only for BYTE_PAIRS */
    struct str *tokens;
    size_t count;
};

static bool flag(const struct vocabulary *vocabulary, const char *key, bool fallback)
{
    return gguf_number(gguf_find(vocabulary->header, key), 0, fallback) != 0;
}

/* The token id at a key, or -1. SentencePiece has defaults for them. */
static int32_t marker_id(const struct vocabulary *vocabulary, const char *key, int usual)
{
    double id = gguf_number(gguf_find(vocabulary->header, key), 0, vocabulary->kind == SENTENCE_PIECES ? usual : -1);
    return id >= 0 && id < (double)vocabulary->count ? (int32_t)id : -1;
}

static void set_marker(const struct vocabulary *vocabulary, const char *key, int usual, struct json_object *object,
                       const char *name)
{
    int32_t id = marker_id(vocabulary, key, usual);
    if (id >= 0 && str_is_utf8(vocabulary->tokens[id]))
        json_set(object, name, json_from_str(vocabulary->tokens[id]));
}

static bool adds_space_prefix(const struct vocabulary *vocabulary)
{
    bool usual = vocabulary->kind == SENTENCE_PIECES && !vocabulary->layout->no_space_prefix;
    return flag(vocabulary, KEY("add_space_prefix"), usual);
}

/* The BOS if one goes before a text, or -1. Gemma 4 needs one, though its first files say otherwise. */
static int32_t leading_token(const struct vocabulary *vocabulary)
{
    bool usual = vocabulary->kind != BYTE_PAIRS || vocabulary->pretokenizer->adds_bos;
    bool added = vocabulary->kind == CHARACTER_PAIRS || flag(vocabulary, KEY("add_bos_token"), usual);
    return added ? marker_id(vocabulary, KEY("bos_token_id"), 1) : -1;
}

static int read_kind(struct vocabulary *vocabulary, struct err *err)
{
    struct str kind = gguf_text(gguf_find(vocabulary->header, KEY("model")), "none");
    struct str name = gguf_text(gguf_find(vocabulary->header, KEY("pre")), "default");
    if (vocabulary->layout->pretokenizer && str_is(name, "default"))
        name = str_of(vocabulary->layout->pretokenizer);
    /* Ollama names Gemma 4's tokenizer as a pre-tokenizer. */
    bool gemma4 = str_is(kind, "gemma4") || str_is(name, "gemma4");
    vocabulary->kind = gemma4 ? CHARACTER_PAIRS : str_is(kind, "llama") ? SENTENCE_PIECES : BYTE_PAIRS;
    if (vocabulary->kind != BYTE_PAIRS)
        return 0;
    if (!str_is(kind, "gpt2"))
        return err_set(err, ERR_UNSUPPORTED,
                       "its tokenizer is \"%.*s\", and moed reads gpt2, llama and gemma4; use the model's safetensors",
                       (int)MIN(str_valid_utf8(kind), 40), kind.at);
    if (!(vocabulary->pretokenizer = gguf_pretokenizer_named(name)))
        return err_set(err, ERR_UNSUPPORTED,
                       "its pre-tokenizer is \"%.*s\", which moed does not know; use the model's safetensors",
                       (int)MIN(str_valid_utf8(name), 40), name.at);
    return 0;
}

/* Llama 3's first files, which Ollama still serves, name no pre-tokenizer. Its end of a turn gives them away. */
static void mend_llama3(struct vocabulary *vocabulary)
{
    enum { LLAMA3_EOT = 128009 };
    if (vocabulary->pretokenizer == gguf_pretokenizer_named(str_of("default")) && vocabulary->count > LLAMA3_EOT &&
        str_is(vocabulary->tokens[LLAMA3_EOT], "<|eot_id|>"))
        vocabulary->pretokenizer = gguf_pretokenizer_named(str_of("llama-bpe"));
}

/* Ollama's converter types its padding as user-defined, and spells it [PAD0], [PAD1] and so on. */
static bool is_padding(struct str token, double type)
{
    size_t size = strlen("[PAD");
    return type == PADDING || (type == USER_DEFINED && token.size > size && memcmp(token.at, "[PAD", size) == 0 &&
                               isdigit((uint8_t)token.at[size]));
}

/* The converter pads the tokens to the rows of the embedding. The padding has no text, so it is never sampled. */
static int read_tokens(struct vocabulary *vocabulary, struct err *err)
{
    const struct gguf_value *tokens = gguf_find(vocabulary->header, KEY("tokens"));
    const struct gguf_value *types = gguf_find(vocabulary->header, KEY("token_type"));
    size_t count = gguf_string_count(tokens);
    if (count == 0 || count > MAX_TOKENS)
        return err_set(err, ERR_BAD_CHECKPOINT, KEY("tokens") " is not a list of 1 to %d strings", MAX_TOKENS);
    if (types && gguf_number(types, count - 1, -1) < 0)
        return err_set(err, ERR_BAD_CHECKPOINT, KEY("token_type") " does not have a number for each token");
    vocabulary->tokens = xcalloc(count, sizeof *vocabulary->tokens);
    for (const char *items = tokens->items; vocabulary->count < count;)
        vocabulary->tokens[vocabulary->count++] = gguf_next_string(&items);
    while (count > 1 && is_padding(vocabulary->tokens[count - 1], gguf_number(types, count - 1, NORMAL)))
        vocabulary->count = --count;
    return 0;
}

/* Older converters marked end-of-turn tokens as text, so that a model wrote them out and went on. llama.cpp mends that
 * too. The converter also types Gemma 4's special tokens for reasoning and tools as text, for its parser's sake. */
static bool is_known_marker(struct str token)
{
    static const char *const markers[] = {
        "<|im_start|>",     "<|im_end|>",      "<|eot_id|>",      "<|eom_id|>",    "<|end|>",
        "<|endoftext|>",    "<|end_of_text|>", "<start_of_turn>", "<end_of_turn>", "<eos>",
        "<|channel>",       "<channel|>",      "<|tool_call>",    "<tool_call|>",  "<|tool_response>",
        "<tool_response|>", "<|\"|>",
    };
    return str_is_any(token, markers, COUNT(markers));
}

static struct json_object *added_token(size_t id, const char *spelling, bool special)
{
    struct json_object *token = json_object_new_object();
    json_set_integer(token, "id", (int64_t)id);
    json_set_text(token, "content", spelling);
    json_set_flag(token, "special", special);
    return token;
}

static void escape_spaces(char **spelling)
{
    struct buf escaped = { 0 };
    for (const char *at = *spelling; *at; at++)
        buf_add(&escaped, *at == ' ' ? str_of("▁") : (struct str){ at, 1 });
    free(*spelling);
    *spelling = escaped.at ?: xstrdup("");
}

static char *key_for(struct str token)
{
    if (!memchr(token.at, 0, token.size))
        return xstrndup(token.at, token.size);
    struct buf key = { 0 };
    for (size_t i = 0; i < token.size; i++)
        buf_add(&key, token.at[i] ? (struct str){ token.at + i, 1 } : str_of(JSON_KEY_NUL));
    return key.at;
}

static void add_tokens(const struct vocabulary *vocabulary, struct json_object *root)
{
    const struct gguf_value *types = gguf_find(vocabulary->header, KEY("token_type"));
    struct json_object *ids = json_object_new_object(), *added = json_object_new_array();
    bool escapes_spaces = vocabulary->kind == SENTENCE_PIECES && !adds_space_prefix(vocabulary);
    for (size_t id = 0; id < vocabulary->count; id++) {
        struct str token = vocabulary->tokens[id];
        AUTO_FREE char *spelling = key_for(token);
        double type = gguf_number(types, id, NORMAL);
        bool special = type == CONTROL || type == UNKNOWN || is_known_marker(token);
        /* The converter turns the ▁ of a user-defined piece, such as Gemma 3's indentation, into spaces. SentencePiece
         * matches the piece after it has turned the text's spaces into ▁. */
        bool escaped = type == USER_DEFINED && escapes_spaces && strchr(spelling, ' ');
        if (escaped)
            escape_spaces(&spelling);
        /* A token that cannot be a JSON key must still take up its id. */
        if (token.size == 0 || !str_is_utf8(token) || json_get(ids, spelling)) {
            free(spelling);
            spelling = xformat("[token %zu]", id);
        } else if ((special || type == USER_DEFINED) && !strstr(spelling, JSON_KEY_NUL)) {
            json_object_array_add(added, json_set_flag(added_token(id, spelling, special), "normalized", escaped));
        }
        json_set_integer(ids, spelling, (int64_t)id);
    }
    json_set(json_get(root, "model"), "vocab", ids);
    json_set(root, "added_tokens", added);
    json_set_flag(root, "added_tokens_complete", true);
}

static struct json_object *split_stage(const char *regex)
{
    struct json_object *stage = json_tokener_parse("{\"type\": \"Split\", \"pattern\": {}}");
    json_set_text(json_get(stage, "pattern"), "Regex", regex);
    return stage;
}

static int add_merges(const struct vocabulary *vocabulary, struct json_object *model, struct err *err)
{
    const struct gguf_value *merges = gguf_find(vocabulary->header, KEY("merges"));
    size_t count = gguf_string_count(merges);
    if (count == 0 || count > MAX_MERGES)
        return err_set(err, ERR_BAD_CHECKPOINT, KEY("merges") " is not a list of 1 to %d strings", MAX_MERGES);
    struct json_object *list = json_object_new_array_ext((int)count);
    for (const char *items = merges->items; count > 0; count--)
        json_object_array_add(list, json_from_str(gguf_next_string(&items)));
    json_set(model, "merges", list);
    return 0;
}

static int add_scores(const struct vocabulary *vocabulary, struct json_object *model, struct err *err)
{
    const struct gguf_value *scores = gguf_find(vocabulary->header, KEY("scores"));
    if (scores && scores->count < vocabulary->count)
        return err_set(err, ERR_BAD_CHECKPOINT, KEY("scores") " does not have a number for each token");
    struct json_object *list = json_object_new_array_ext((int)vocabulary->count);
    for (size_t id = 0; id < vocabulary->count; id++)
        json_object_array_add(list, json_object_new_double(gguf_number(scores, id, 0)));
    json_set(model, "scores", list);
    return 0;
}

static void add_byte_stages(const struct vocabulary *vocabulary, struct json_object *root)
{
    json_set_flag(json_get(root, "model"), "ignore_merges", vocabulary->pretokenizer->whole_words);
    struct json_object *sequence = json_tokener_parse("{\"type\": \"Sequence\", \"pretokenizers\": []}");
    struct json_object *stages = json_get(sequence, "pretokenizers");
    for (const char *const *regex = vocabulary->pretokenizer->patterns; *regex; regex++)
        json_object_array_add(stages, split_stage(*regex));
    json_object_array_add(
        stages, json_tokener_parse("{\"type\": \"ByteLevel\", \"add_prefix_space\": false, \"use_regex\": false}"));
    json_set(root, "pre_tokenizer", sequence);
    json_set(root, "decoder", json_tokener_parse("{\"type\": \"ByteLevel\"}"));
    if (flag(vocabulary, KEY("normalizer.nfc"), vocabulary->pretokenizer->nfc))
        json_set(root, "normalizer", json_tokener_parse("{\"type\": \"NFC\"}"));
}

static void add_character_stages(const struct vocabulary *vocabulary, struct json_object *root)
{
    struct json_object *model = json_get(root, "model");
    json_set_flag(model, "byte_fallback", true);
    set_marker(vocabulary, KEY("unknown_token_id"), 0, model, "unk_token");

    bool spaced = adds_space_prefix(vocabulary);
    AUTO_FREE char *normalizer =
        xformat("{\"type\": \"Sequence\", \"normalizers\": [{\"type\": \"Prepend\", \"prepend\": \"%s\"},"
                "{\"type\": \"Replace\", \"pattern\": {\"String\": \" \"}, \"content\": \"▁\"}]}",
                spaced ? " " : "");
    AUTO_FREE char *decoder = xformat("{\"type\": \"Sequence\", \"decoders\": ["
                                      "{\"type\": \"Replace\", \"pattern\": {\"String\": \"▁\"}, \"content\": \" \"},"
                                      "{\"type\": \"ByteFallback\"}, {\"type\": \"Fuse\"},"
                                      "{\"type\": \"Strip\", \"content\": \" \", \"start\": %d, \"stop\": 0}]}",
                                      spaced);
    json_set(root, "normalizer", json_tokener_parse(normalizer));
    json_set(root, "decoder", json_tokener_parse(decoder));
}

static void add_post_processor(const struct vocabulary *vocabulary, struct json_object *root)
{
    if (leading_token(vocabulary) < 0)
        return;
    AUTO_FREE char *text = xformat("{\"type\": \"TemplateProcessing\", \"special_tokens\": {\"bos\": {\"ids\": [%d]}},"
                                   "\"single\": [{\"SpecialToken\": {\"id\": \"bos\"}}, {\"Sequence\": {}}]}",
                                   leading_token(vocabulary));
    json_set(root, "post_processor", json_tokener_parse(text));
}

static bool mentions(struct str text, struct str part)
{
    return memmem(text.at, text.size, part.at, part.size) != NULL;
}

/* llama.cpp puts the BOS before a chat whether or not the template does, so some publishers take it out of theirs.
 * Where the file does not ask for one, the template knows best. */
static void add_template(const struct vocabulary *vocabulary, const char *key, const char *name,
                         struct json_object *list)
{
    struct str source = gguf_text(gguf_find(vocabulary->header, key), "");
    if (source.size == 0)
        return;
    AUTO_BUF struct buf whole = { 0 };
    int32_t bos = flag(vocabulary, KEY("add_bos_token"), false) ? leading_token(vocabulary) : -1;
    if (bos >= 0 && !mentions(source, str_of("bos_token")) && !mentions(source, vocabulary->tokens[bos]))
        buf_add(&whole, str_of("{{ bos_token }}"));
    buf_add(&whole, source);
    json_object_array_add(list,
                          json_set(json_set_text(NULL, "name", name), "template", json_from_str(buf_str(&whole))));
}

static struct json_object *tokenizer_config(const struct vocabulary *vocabulary)
{
    struct json_object *config = json_object_new_object();
    set_marker(vocabulary, KEY("unknown_token_id"), 0, config, "unk_token");
    set_marker(vocabulary, KEY("bos_token_id"), 1, config, "bos_token");
    set_marker(vocabulary, KEY("eos_token_id"), 2, config, "eos_token");
    set_marker(vocabulary, KEY("padding_token_id"), -1, config, "pad_token");
    struct json_object *templates = json_add_array(config, "chat_template");
    add_template(vocabulary, "tokenizer.chat_template", "default", templates);
    add_template(vocabulary, "tokenizer.chat_template.tool_use", "tool_use", templates);
    return config;
}

int gguf_add_vocabulary(const struct gguf_model *model, struct fileset *documents, struct err *err)
{
    struct vocabulary vocabulary = { &model->shards->header, model->layout };
    if (read_kind(&vocabulary, err) < 0 || read_tokens(&vocabulary, err) < 0)
        return -1;
    AUTO_FREE struct str *tokens = vocabulary.tokens;
    mend_llama3(&vocabulary);
    AUTO(json_object) *root = json_tokener_parse("{\"model\": {\"type\": \"BPE\"}}");
    if ((vocabulary.kind == SENTENCE_PIECES ? add_scores : add_merges)(&vocabulary, json_get(root, "model"), err) < 0)
        return -1;
    (vocabulary.kind == BYTE_PAIRS ? add_byte_stages : add_character_stages)(&vocabulary, root);
    add_tokens(&vocabulary, root);
    add_post_processor(&vocabulary, root);
    fileset_add_json(documents, "tokenizer.json", TAKE(root));
    fileset_add_json(documents, "tokenizer_config.json", tokenizer_config(&vocabulary));
    return 0;
}
