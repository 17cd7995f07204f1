/* A word starts as one symbol for each character. The neighbours whose merge has the lowest rank, the leftmost among
 * equals, are then joined until none can be. A linked list and a heap make that O(n log n) in the word's length. */
#include "text/tokenizer/bpe.h"

#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/scores.h"
#include "text/unicode.h"

#include <stdio.h>

enum { NONE = -1, MAX_WORD = 16 << 20 };

struct bpe {
    const struct vocab *vocab;
    struct merge *merges; /* by rank */
    uint32_t *slots;      /* an open hash table of their places + 1, by left and right */
    size_t merge_count, slot_count;
    int32_t character_ids[BYTE_LEVEL_END]; /* a short cut for the commonest characters */
    int32_t byte_ids[256];                 /* of <0x00> to <0xFF>, with byte_fallback */
    int32_t unknown_id;
    bool unknown_is_missing, fuse_unknown, ignore_merges, has_ties;
};

struct bpe_link {
    int32_t previous, next;
};

static uint32_t *slot_of(const struct bpe *bpe, int32_t left, int32_t right)
{
    size_t slot = slot_first(vocab_hash(bpe->vocab, (uint64_t)left << 32 | (uint32_t)right), bpe->slot_count);
    for (; bpe->slots[slot]; slot = slot_next(slot, bpe->slot_count)) {
        const struct merge *merge = &bpe->merges[bpe->slots[slot] - 1];
        if (merge->left == left && merge->right == right)
            break;
    }
    return &bpe->slots[slot];
}

int bpe_check_kind(struct json_object *model, struct err *err)
{
    static const char *const kinds[] = { "BPE", NULL };
    static const char *const affixes[] = { "continuing_subword_prefix", "end_of_word_suffix" };
    /* The oldest files name no type. */
    if (field_choice(model, "type", json_get(model, "merges") ? "BPE" : NULL, kinds, err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT(affixes); i++) {
        struct str affix;
        if (field_text(model, affixes[i], "", &affix, err) < 0)
            return -1;
        if (affix.size > 0)
            return err_set(err, ERR_UNSUPPORTED, "%s is not supported", affixes[i]);
    }
    struct json_object *dropout = json_get(model, "dropout");
    if (dropout && !json_is_number(dropout))
        return err_set(err, ERR_BAD_CHECKPOINT, "\"dropout\" is not a number");
    return json_object_get_double(dropout) == 0 ? 0 : err_set(err, ERR_UNSUPPORTED, "dropout is not supported");
}

/* An entry is ["left", "right"], or in older files "left right". */
static bool read_halves(struct json_object *entry, struct str *left, struct str *right)
{
    struct str line = json_str(entry);
    const char *space = memchr(line.at, ' ', line.size);
    if (space) {
        *left = (struct str){ line.at, (size_t)(space - line.at) };
        *right = (struct str){ space + 1, line.size - left->size - 1 };
        return !memchr(right->at, ' ', right->size);
    }
    *left = json_str(json_item(entry, 0));
    *right = json_str(json_item(entry, 1));
    return json_length(entry) == 2 && left->size > 0 && right->size > 0;
}

static int load_merges(struct bpe *bpe, struct json_object *model, struct err *err)
{
    struct json_object *entries;
    if (field_of_type(model, "merges", json_type_array, &entries, err) < 0)
        return -1;
    size_t count = json_length(entries);
    bpe->merges = xcalloc(count + 1, sizeof *bpe->merges);

    AUTO_BUF struct buf joined = { 0 };
    for (size_t i = 0; i < count; i++) {
        struct json_object *entry = json_item(entries, i);
        struct str left, right;
        if (starts_with(json_str(entry).at, "#version"))
            continue;
        if (!read_halves(entry, &left, &right))
            return err_set(err, ERR_BAD_CHECKPOINT, "merges[%zu] is not a pair of tokens", i);
        joined.size = 0;
        buf_add(&joined, left);
        buf_add(&joined, right);
        struct merge merge = { vocab_find_in_model(bpe->vocab, left), vocab_find_in_model(bpe->vocab, right),
                               vocab_find_in_model(bpe->vocab, buf_str(&joined)), (uint32_t)bpe->merge_count };
        if (merge.left == NONE || merge.right == NONE || merge.result == NONE)
            return err_set(err, ERR_BAD_CHECKPOINT, "merges[%zu] needs a token that is not in the vocabulary", i);
        bpe->merges[bpe->merge_count++] = merge;
    }
    return 0;
}

static void index_merges(struct bpe *bpe)
{
    bpe->slot_count = 3 * bpe->merge_count + 1; /* roomy, since most searches miss */
    bpe->slots = xcalloc(bpe->slot_count, sizeof *bpe->slots);
    for (uint32_t i = 0; i < bpe->merge_count; i++) {
        *slot_of(bpe, bpe->merges[i].left, bpe->merges[i].right) = i + 1;
        bpe->has_ties |= bpe->merges[i].rank != i;
    }
}

static void index_characters(struct bpe *bpe, bool byte_fallback)
{
    AUTO_BUF struct buf character = { 0 };
    for (int32_t point = 0; point < BYTE_LEVEL_END; point++) {
        character.size = 0;
        unicode_add(&character, point);
        bpe->character_ids[point] = vocab_find_in_model(bpe->vocab, buf_str(&character));
    }
    for (unsigned byte = 0; byte < COUNT(bpe->byte_ids); byte++) {
        char spelling[sizeof "<0xFF>"];
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        bpe->byte_ids[byte] = byte_fallback ? vocab_find_in_model(bpe->vocab, str_of(spelling)) : NONE;
    }
}

int bpe_load(struct json_object *model, const struct vocab *vocab, struct bpe **ret, struct err *err)
{
    AUTO(bpe) *bpe = xcalloc(1, sizeof *bpe);
    bpe->vocab = vocab;
    struct json_object *scores = json_get(model, "scores");
    struct str unknown;
    bool byte_fallback;
    if (field_text(model, "unk_token", "", &unknown, err) < 0 ||
        field_flag(model, "fuse_unk", false, &bpe->fuse_unknown, err) < 0 ||
        field_flag(model, "ignore_merges", false, &bpe->ignore_merges, err) < 0 ||
        field_flag(model, "byte_fallback", false, &byte_fallback, err) < 0 ||
        (scores ? scores_to_merges(vocab, scores, &bpe->merges, &bpe->merge_count, err)
                : load_merges(bpe, model, err)) < 0)
        return -1;
    index_merges(bpe);
    bpe->unknown_id = vocab_find_in_model(vocab, unknown);
    /* Files that never need their unk_token do leave it out of the vocabulary, so that is a fault only once used. */
    bpe->unknown_is_missing = unknown.size > 0 && bpe->unknown_id == NONE;
    index_characters(bpe, byte_fallback);
    *ret = TAKE(bpe);
    return 0;
}

void bpe_free(struct bpe *bpe)
{
    if (!bpe)
        return;
    free(bpe->merges);
    free(bpe->slots);
    free(bpe);
}

size_t bpe_bytes(const struct bpe *bpe)
{
    return sizeof *bpe + bpe->merge_count * sizeof *bpe->merges + bpe->slot_count * sizeof *bpe->slots;
}

void bpe_scratch_done(struct bpe_scratch *scratch)
{
    free(scratch->links);
    free(scratch->queue);
}

static bool is_usable(const struct bpe *bpe, int32_t id, bool literal)
{
    return id != NONE && !(literal && bpe->vocab->flags[id] & TOKEN_SPECIAL);
}

static bool add_as_bytes(const struct bpe *bpe, struct str character, struct tokens *out)
{
    for (size_t i = 0; i < character.size; i++)
        if (bpe->byte_ids[(uint8_t)character.at[i]] == NONE)
            return false;
    for (size_t i = 0; i < character.size; i++)
        tokens_add(out, bpe->byte_ids[(uint8_t)character.at[i]]);
    return true;
}

/* Two oddities are the reference's: an unknown character is dropped if there is no unk_token, and that token waits for
 * the next known character, so that byte tokens overtake it. */
static int add_characters(const struct bpe *bpe, struct str word, bool literal, struct tokens *out, struct err *err)
{
    bool unknown_waits = false;
    for (size_t at = 0; at < word.size;) {
        size_t start = at;
        int32_t point = unicode_next(word, &at);
        struct str character = { word.at + start, at - start };
        int32_t id = point < BYTE_LEVEL_END ? bpe->character_ids[point] : vocab_find_in_model(bpe->vocab, character);
        if (is_usable(bpe, id, literal)) {
            if (unknown_waits)
                tokens_add(out, bpe->unknown_id);
            unknown_waits = false;
            tokens_add(out, id);
        } else if (!add_as_bytes(bpe, character, out)) {
            if (bpe->unknown_is_missing)
                return err_set(err, ERR_BAD_CHECKPOINT, "tokenizer.json: its unk_token is not in the vocabulary");
            if (unknown_waits && !bpe->fuse_unknown)
                tokens_add(out, bpe->unknown_id);
            unknown_waits = bpe->unknown_id != NONE;
        }
    }
    if (unknown_waits)
        tokens_add(out, bpe->unknown_id);
    return 0;
}

/* The queue is a binary heap of rank << 32 | position, least first. */
static void queue_push(struct bpe_scratch *scratch, uint64_t entry)
{
    uint64_t *queue = GROW(scratch->queue, scratch->queue_capacity, scratch->queue_size + 1);
    size_t at = scratch->queue_size++;
    for (; at > 0 && queue[(at - 1) / 2] > entry; at = (at - 1) / 2)
        queue[at] = queue[(at - 1) / 2];
    queue[at] = entry;
}

static uint64_t queue_pop(struct bpe_scratch *scratch)
{
    uint64_t *queue = scratch->queue;
    size_t size = --scratch->queue_size, at = 0;
    uint64_t least = queue[0], last = queue[size];
    for (size_t child = 1; child < size; at = child, child = 2 * at + 1) {
        child += child + 1 < size && queue[child + 1] < queue[child];
        if (last <= queue[child])
            break;
        queue[at] = queue[child];
    }
    queue[at] = last;
    return least;
}

/* The merge of the symbol at `at` with the next one, if there are both and they have one. */
static inline const struct merge *merge_at(const struct bpe *bpe, const struct bpe_scratch *scratch, const int32_t *ids,
                                           int32_t at, bool literal)
{
    if (at == NONE || scratch->links[at].next == NONE)
        return NULL;
    uint32_t found = *slot_of(bpe, ids[at], ids[scratch->links[at].next]);
    return found && is_usable(bpe, bpe->merges[found - 1].result, literal) ? &bpe->merges[found - 1] : NULL;
}

static void propose(const struct bpe *bpe, struct bpe_scratch *scratch, const int32_t *ids, int32_t at, bool literal)
{
    const struct merge *merge = merge_at(bpe, scratch, ids, at, literal);
    if (merge)
        queue_push(scratch, (uint64_t)merge->rank << 32 | (uint32_t)at);
}

/* Works in place, and returns how many symbols are left. */
static size_t merge_symbols(const struct bpe *bpe, struct bpe_scratch *scratch, int32_t *ids, int32_t count,
                            bool literal)
{
    struct bpe_link *links = GROW(scratch->links, scratch->link_capacity, (size_t)count);
    for (int32_t at = 0; at < count; at++) {
        links[at] = (struct bpe_link){ at - 1, at + 1 < count ? at + 1 : NONE };
        propose(bpe, scratch, ids, at, literal);
    }
    while (scratch->queue_size > 0) {
        uint64_t entry = queue_pop(scratch);
        uint32_t rank = (uint32_t)(entry >> 32);
        int32_t at = (int32_t)(entry & INT32_MAX), next = links[at].next;
        const struct merge *merge = bpe->has_ties ? merge_at(bpe, scratch, ids, at, literal) : &bpe->merges[rank];
        if (!merge || merge->rank != rank || ids[at] != merge->left || next == NONE || ids[next] != merge->right)
            continue; /* an earlier merge took one of the two */
        ids[at] = merge->result;
        ids[next] = NONE;
        links[at].next = links[next].next;
        if (links[at].next != NONE)
            links[links[at].next].previous = at;
        propose(bpe, scratch, ids, links[at].previous, literal);
        propose(bpe, scratch, ids, at, literal);
    }
    size_t left = 0;
    for (int32_t at = 0; at != NONE; at = links[at].next)
        ids[left++] = ids[at];
    return left;
}

int bpe_encode(const struct bpe *bpe, struct bpe_scratch *scratch, struct str word, bool literal, struct tokens *out,
               struct err *err)
{
    if (word.size > MAX_WORD)
        return err_set(err, ERR_INVALID_REQUEST, "the text runs on for over %s without a break between words",
                       size_text(MAX_WORD).text);
    int32_t whole = bpe->ignore_merges ? vocab_find_in_model(bpe->vocab, word) : NONE;
    if (is_usable(bpe, whole, literal)) {
        tokens_add(out, whole);
        return 0;
    }
    size_t start = out->count;
    if (add_characters(bpe, word, literal, out, err) < 0)
        return -1;
    if (out->count - start > 1)
        out->count = start + merge_symbols(bpe, scratch, out->ids + start, (int32_t)(out->count - start), literal);
    return 0;
}
