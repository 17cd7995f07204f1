/* llama_cpp.c: reads llama.cpp's own cache. Its later releases download into Hugging Face's cache instead, or lay out
 * LLAMA_CACHE in the same way.
 *
 *     manifest=ORG=NAME=TAG.json   {ggufFile: {rfilename, lfs: {sha256}}}
 *     ORG_NAME_RFILENAME           that file, with an underscore for each slash
 *     any other GGUF               from --model-url or --hf-file */
#include "base/file.h"
#include "base/part_name.h"
#include "store/hub/config.h"
#include "store/hub/quant_name.h"
#include "store/import/foreign.h"

#define MANIFEST "manifest="

static char *flattened(char *text)
{
    for (char *slash = text; (slash = strchr(slash, '/'));)
        *slash = '_';
    return text;
}

/* Lists a GGUF and its other parts. Each lies at `prefix` and its flattened name. */
static int list_parts(const char *prefix, const char *first, struct listing *listing, struct oci_manifest *manifest,
                      struct err *err)
{
    struct part_name part = part_name_parse(first);
    if (part.count > OCI_MAX_LAYERS)
        return err_set(err, ERR_UNSUPPORTED, "it has over %d parts", OCI_MAX_LAYERS);
    for (int number = 1; number <= part.count; number++) {
        AUTO_FREE char *name = part_name_of(&part, number);
        AUTO_FREE char *flat = flattened(xstrdup(name));
        AUTO_FREE char *path = xformat("%s%s", prefix, flat);
        struct stat status;
        struct repo_file *entry = listing_add(listing, str_of(name), stat(path, &status) < 0 ? 0 : status.st_size, err);
        if (!entry)
            return -1;
        entry->cached = arena_strdup(&listing->arena, path);
        entry->role = ROLE_WEIGHTS;
    }
    manifest->is_gguf = true;
    return listing_finish(listing, err);
}

static int list_file(const struct foreign_model *model, struct listing *listing, struct oci_manifest *manifest,
                     struct err *err)
{
    const char *name = basename(model->path);
    AUTO_FREE char *folder = xstrndup(model->path, (size_t)(name - model->path));
    return list_parts(folder, name, listing, manifest, err);
}

/* Rewrites a manifest's file name, which has three equals signs or more, as ORG, NAME and TAG with these separators. */
static char *respell(const char *leaf, char before_name, char before_tag)
{
    char *text = xstrndup(leaf + strlen(MANIFEST), strlen(leaf) - strlen(MANIFEST ".json"));
    *strchr(text, '=') = before_name;
    *strrchr(text, '=') = before_tag;
    return text;
}

static int list_manifest(const struct foreign_model *model, struct listing *listing, struct oci_manifest *manifest,
                         struct err *err)
{
    AUTO(json_object) *document = NULL;
    struct digest unused;
    if (foreign_read_json(model->path, &document, &unused, err) < 0)
        return -1;
    const struct json_object *file = json_get(document, "ggufFile");
    const char *name = json_text(file, "rfilename", ""), *leaf = basename(model->path);
    if (!path_is_gguf(name))
        return err_set(err, ERR_BAD_CHECKPOINT, "%s names no GGUF; download the model again", model->path);
    AUTO_FREE char *repo = respell(leaf, '_', 0);
    AUTO_FREE char *prefix = xformat("%.*s%s_", (int)(leaf - model->path), model->path, repo);
    if (list_parts(prefix, name, listing, manifest, err) < 0)
        return -1;
    struct repo_file *named = listing_find(listing, name);
    if (named)
        digest_parse(json_str(json_get(json_get(file, "lfs"), "sha256")), &named->digest);
    return 0;
}

/* Adds the path of each file that a manifest lists to the keys of `listed`. */
static void add_manifests(struct foreign_scan *scan, const char *root, struct json_object *listed)
{
    AUTO(json_object) *leaves = foreign_glob(root, MANIFEST "*=*=*.json");
    for (size_t i = 0; i < json_length(leaves); i++) {
        const char *leaf = json_as_text(json_item(leaves, i));
        if (ends_with(leaf, "/"))
            continue;
        AUTO_FREE char *reference = respell(leaf, '/', ':');
        AUTO_FREE char *name = xformat("hf.co/%s", reference);
        AUTO_FREE char *path = xformat("%s/%s", root, leaf);
        struct foreign_model model = { .name = name, .path = path, .list = list_manifest };
        struct listing listing = { 0 };
        struct err reported_later;
        foreign_add(scan, model);
        if (list_manifest(&model, &listing, &(struct oci_manifest){ 0 }, &reported_later) == 0)
            for (size_t j = 0; j < listing.count; j++)
                json_set_flag(listed, listing.entries[j].cached, true);
        listing_done(&listing);
    }
}

/* A file with no manifest has no name on the Hub that can be told, so its own becomes a tag. */
static void add_other_files(struct foreign_scan *scan, const char *root, const struct json_object *listed)
{
    AUTO(json_object) *leaves = foreign_glob(root, "*.gguf");
    for (size_t i = 0; i < json_length(leaves); i++) {
        const char *leaf = json_as_text(json_item(leaves, i));
        struct part_name part = part_name_parse(leaf);
        AUTO_FREE char *path = xformat("%s/%s", root, leaf);
        if (quant_name_kind(leaf) == QUANT_OTHER || part.number != 1 || json_get(listed, path))
            continue;
        AUTO_FREE char *name = xstrndup(leaf, part.stem.size - (*part.suffix ? 0 : strlen(".gguf")));
        foreign_add(scan, (struct foreign_model){ .name = name, .path = path, .list = list_file });
    }
}

static void scan_llama_cpp(struct foreign_scan *scan)
{
    AUTO_FREE char *caches =
        hub_config_path(scan->variables, "XDG_CACHE_HOME", json_text(scan->variables, "HOME", NULL), ".cache");
    AUTO_FREE char *root = hub_config_path(scan->variables, "LLAMA_CACHE", caches, "llama.cpp");
    if (!foreign_has_store(scan, root))
        return;
    AUTO(json_object) *listed = json_object_new_object();
    foreign_add_hub_cache(scan, root);
    add_manifests(scan, root, listed);
    add_other_files(scan, root, listed);
}

const struct foreign_program foreign_llama_cpp = { "llama.cpp", "llama.cpp", scan_llama_cpp };
