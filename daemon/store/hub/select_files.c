#include "store/hub/select_files.h"

#include "text/tokenizer/files.h"

#include <fnmatch.h>

#define SINGLE "model.safetensors"
#define INDEX SINGLE ".index.json"
#define ZARR_INDEX "tensorstore_index.json"
#define ZARR_STRUCTURE "model_structure.json"

enum { MAX_METADATA = 256 << 20 };

static const char *const METADATA[] = {
    CONFIG_FILE,           "generation_config.json",  "tokenizer.json",     "tokenizer_config.json",
    "chat_template.jinja", "special_tokens_map.json", "chat_template.json", "additional_chat_templates/*.jinja",
    "added_tokens.json",
};

/* Of the files in TOKENIZER_COMPAT, a model with a tokenizer.json of its own may still need the template. */
static const char *const COMPAT_FILES[] = { "chat_template.jinja", "tokenizer.json", "tokenizer_config.json",
                                            "special_tokens_map.json", "added_tokens.json" };

/* Each of these files is needed by a model whose config has that section. */
static const struct {
    const char *section, *name;
    enum file_role role;
} MM_FILES[] = {
    { "vision_config", "preprocessor_config.json", ROLE_METADATA },
    { "vision_config", "video_preprocessor_config.json", ROLE_METADATA },
    { "audio_config", "audio_tokenizer/" CONFIG_FILE, ROLE_METADATA },
    { "audio_config", "audio_tokenizer/" SINGLE, ROLE_WEIGHTS },
};

static bool lists(const struct listing *listing, const char *pattern)
{
    for (size_t i = 0; i < listing->count; i++)
        if (fnmatch(pattern, listing->entries[i].name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

/* The first of these files that exists decides the weights' format, as it does in a local folder. */
static struct repo_file *find_start(const struct listing *listing)
{
    static const char *const STARTS[] = { SINGLE, (INDEX), ZARR_INDEX, ZARR_STRUCTURE };
    struct repo_file *start = NULL;
    for (size_t i = 0; !start && i < COUNT(STARTS); i++)
        start = listing_find(listing, STARTS[i]);
    return start;
}

bool select_has_original(const struct listing *listing)
{
    return find_start(listing) && listing_find(listing, CONFIG_FILE);
}

bool select_is_zarr(const struct listing *listing)
{
    return !starts_with(find_start(listing)->name, SINGLE);
}

/* The part of a repository that it has only in the format of Mistral's own programs, or NULL. */
static const char *find_mistral_part(const struct listing *listing)
{
    if (!select_has_original(listing) && listing_find(listing, "params.json") &&
        lists(listing, "consolidated*.safetensors"))
        return "its weights are";
    bool has_tokenizer =
        listing_find(listing, "tokenizer.json") || listing_find(listing, TOKENIZER_COMPAT "tokenizer.json");
    return !has_tokenizer && listing_find(listing, "tekken.json") ? "its only tokenizer, tekken.json, is" : NULL;
}

int select_refuse_nested(const struct listing *listing, struct err *err)
{
    if (listing_find(listing, CONFIG_FILE))
        return 0;
    for (size_t i = 0; i < listing->count; i++)
        if (ends_with(listing->entries[i].name, "/" CONFIG_FILE))
            return err_set(err, ERR_UNSUPPORTED,
                           "it has no " CONFIG_FILE
                           " but %.200s, and moed reads no model inside a folder; take a build "
                           "whose files are at the top",
                           listing->entries[i].name);
    return 0;
}

static int check_kind(const struct listing *listing, struct err *err)
{
    bool weights = find_start(listing) != NULL;
    const char *part = find_mistral_part(listing);
    if (part)
        return err_set(err, ERR_UNSUPPORTED,
                       "%s in Mistral's own format, which moed does not read; pull a Hugging Face build, "
                       "which has " CONFIG_FILE " and tokenizer.json, or a GGUF",
                       part);
    if (!weights && lists(listing, "*.gguf"))
        return err_set(err, ERR_UNSUPPORTED,
                       "its GGUF files are projectors, importance matrices or drafts, and none is a whole model");
    if (select_refuse_nested(listing, err) < 0)
        return -1;
    if (!listing_find(listing, CONFIG_FILE))
        return err_set(err, ERR_UNSUPPORTED, "it has no " CONFIG_FILE ", so it is not a whole model");
    if (!weights)
        return err_set(err, ERR_UNSUPPORTED, "it has no " SINGLE ", " INDEX " or " ZARR_INDEX "%s",
                       lists(listing, "pytorch_model*.bin") ? "; its .bin weights are pickles, which are never read"
                                                            : "");
    return 0;
}

static int assign(struct repo_file *entry, enum file_role role, struct err *err)
{
    entry->role = role;
    if (role == ROLE_METADATA && entry->size > MAX_METADATA)
        return err_set(err, ERR_BAD_CHECKPOINT, "%s is over the limit of %s", entry->name,
                       size_text(MAX_METADATA).text);
    return 0;
}

int select_small_files(struct listing *listing, struct err *err)
{
    for (struct repo_file *entry = listing->entries; entry < listing->entries + listing->count; entry++)
        for (size_t i = 0; i < COUNT(METADATA); i++)
            if (fnmatch(METADATA[i], entry->name, FNM_PATHNAME) == 0 && assign(entry, ROLE_METADATA, err) < 0)
                return -1;
    for (size_t i = 0; i < (listing_find(listing, "tokenizer.json") ? 1 : COUNT(COMPAT_FILES)); i++) {
        AUTO_FREE char *name = xformat(TOKENIZER_COMPAT "%s", COMPAT_FILES[i]);
        struct repo_file *entry = listing_find(listing, name);
        if (entry && assign(entry, ROLE_METADATA, err) < 0)
            return -1;
    }
    return 0;
}

int select_metadata(struct listing *listing, struct err *err)
{
    if (check_kind(listing, err) < 0 || select_small_files(listing, err) < 0)
        return -1;
    struct repo_file *start = find_start(listing);
    return strcmp(start->name, SINGLE) == 0 ? 0 : assign(start, ROLE_METADATA, err);
}

int select_mm_files(struct listing *listing, const struct fileset *files, struct err *err)
{
    AUTO(json_object) *config = NULL;
    if (fileset_json(files, CONFIG_FILE, true, &config, err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT(MM_FILES); i++) {
        struct repo_file *entry = listing_find(listing, MM_FILES[i].name);
        if (entry && json_get(config, MM_FILES[i].section) && assign(entry, MM_FILES[i].role, err) < 0)
            return -1;
    }
    return 0;
}

int select_named(struct listing *listing, struct json_object *names, enum file_role role, struct err *err)
{
    for (size_t i = 0; i < json_length(names); i++) {
        struct repo_file *entry = listing_find(listing, json_str(json_item(names, i)).at);
        if (entry && assign(entry, role, err) < 0)
            return -1;
    }
    return 0;
}

int select_shards(struct listing *listing, const struct fileset *metadata, struct json_object *unused, struct err *err)
{
    struct repo_file *single = listing_find(listing, SINGLE);
    if (single)
        return assign(single, ROLE_WEIGHTS, err);
    AUTO(json_object) *index = NULL;
    if (fileset_json(metadata, INDEX, true, &index, err) < 0)
        return -1;
    struct json_object *map = json_get(index, "weight_map");
    if (!json_is_object(map) || json_object_object_length(map) == 0)
        return err_set(err, ERR_BAD_CHECKPOINT, INDEX " has no weight_map");

    json_object_object_foreach (map, tensor, name) {
        if (json_get(unused, json_str(name).at))
            continue;
        struct repo_file *shard = listing_find(listing, json_str(name).at);
        if (!shard || shard->role == ROLE_METADATA)
            return err_set(err, ERR_BAD_CHECKPOINT, INDEX " puts %.200s in the shard \"%.200s\", which is missing",
                           tensor, json_str(name).at);
        shard->role = ROLE_WEIGHTS;
    }
    return 0;
}
