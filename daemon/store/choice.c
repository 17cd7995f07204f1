#include "store/choice.h"

#include "store/name.h"

#include <fnmatch.h>

#define SINGLE "model.safetensors"
#define INDEX SINGLE ".index.json"

enum { MAX_METADATA = 256 << 20 };

static const char *const METADATA[] = {
    CHOICE_CONFIG,
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "special_tokens_map.json",
    "chat_template.json",
    "additional_chat_templates/*.jinja",
    (INDEX),
};

static bool lists(const struct listing *listing, const char *pattern)
{
    for (size_t i = 0; i < listing->count; i++)
        if (fnmatch(pattern, listing->entries[i].name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

static int check_kind(const struct listing *listing, struct err *err)
{
    bool weights = listing_find(listing, SINGLE) || listing_find(listing, INDEX);
    if (!weights && lists(listing, "*.gguf"))
        return name_refuse_gguf("it holds GGUF files", err);
    if (!listing_find(listing, CHOICE_CONFIG))
        return err_set(err, ERR_UNSUPPORTED, "it has no " CHOICE_CONFIG ", so it is not a whole model");
    if (!weights)
        return err_set(err, ERR_UNSUPPORTED, "it has neither " SINGLE " nor " INDEX "%s",
                       lists(listing, "pytorch_model*.bin") ? "; its .bin weights are pickles, which are never read"
                                                            : "");
    return 0;
}

int choose_metadata(struct listing *listing, struct err *err)
{
    if (check_kind(listing, err) < 0)
        return -1;
    for (size_t i = 0; i < listing->count; i++) {
        struct entry *entry = &listing->entries[i];
        for (size_t j = 0; j < COUNT(METADATA); j++)
            if (fnmatch(METADATA[j], entry->name, FNM_PATHNAME) == 0)
                entry->role = ENTRY_METADATA;
        if (entry->role == ENTRY_METADATA && entry->size > MAX_METADATA)
            return err_set(err, ERR_BAD_CHECKPOINT, "%s is over the limit of %s", entry->name,
                           size_text(MAX_METADATA).text);
    }
    /* The single file wins, as it does in a folder and in transformers. The index is then left over. */
    struct entry *index = listing_find(listing, INDEX);
    if (index && listing_find(listing, SINGLE))
        index->role = ENTRY_UNUSED;
    return 0;
}

static int choose_shards(struct listing *listing, const struct fileset *metadata, struct err *err)
{
    AUTO(json_object) *index = NULL;
    if (fileset_json(metadata, INDEX, true, &index, err) < 0)
        return -1;
    struct json_object *map = json_get(index, "weight_map");
    if (!json_object_is_type(map, json_type_object) || json_object_object_length(map) == 0)
        return err_set(err, ERR_BAD_CHECKPOINT, INDEX " has no weight_map");

    json_object_object_foreach (map, tensor, name) {
        struct entry *shard = listing_find(listing, json_str(name).at);
        if (!shard || shard->role == ENTRY_METADATA)
            return err_set(err, ERR_BAD_CHECKPOINT, INDEX " puts %.200s in the shard \"%.200s\", which is missing",
                           tensor, json_str(name).at);
        shard->role = ENTRY_WEIGHTS;
    }
    return 0;
}

int choose_weights(struct listing *listing, const struct fileset *metadata, struct err *err)
{
    struct entry *single = listing_find(listing, SINGLE);
    if (!single)
        return choose_shards(listing, metadata, err);
    single->role = ENTRY_WEIGHTS;
    return 0;
}
