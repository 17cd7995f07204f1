#include "store/oci/manifest.h"

#include "base/file.h"
#include "base/part_name.h"

#include <fnmatch.h>
#include <limits.h>

#define DOCKER "application/vnd.docker.ai."
#define MODELPACK "application/vnd.cncf.model."
#define OLLAMA "application/vnd.ollama.image."

enum { MAX_SMALL_ARCHIVE = 256 << 20 }; /* a larger one is fetched as weights are, whatever its type */
static const uint64_t MAX_ARCHIVE = UINT64_C(1) << 44;

enum layer_kind {
    LAYER_IGNORED,
    LAYER_GGUF,
    LAYER_WEIGHTS,     /* in the format that its name tells */
    LAYER_FILE,        /* any other file of a checkpoint's folder */
    LAYER_TAR,         /* an archive of such files */
    LAYER_WEIGHTS_TAR, /* one of weights, in any format */
    LAYER_GGUF_TAR,
    LAYER_ADAPTER,
    LAYER_PROJECTOR,
    LAYER_JINJA,
    LAYER_GO_TEMPLATE,
    LAYER_PARAMS,
    LAYER_SYSTEM,
    LAYER_MESSAGES,
    LAYER_KINDS,
};

/* The first pattern that matches a media type decides. */
static const struct {
    const char *pattern;
    enum layer_kind kind;
} LAYER_TYPES[] = {
    { DOCKER "gguf.v3", LAYER_GGUF },
    { DOCKER "gguf.v3.lora", LAYER_ADAPTER },
    { DOCKER "*mmproj", LAYER_PROJECTOR },
    { DOCKER "safetensors", LAYER_WEIGHTS },
    { DOCKER "model.file", LAYER_FILE },
    { DOCKER "chat.template.jinja", LAYER_JINJA },
    { DOCKER "*.tar", LAYER_TAR },
    { MODELPACK "weight.config.v1.tar*", LAYER_TAR },
    { MODELPACK "weight.v1.tar*", LAYER_WEIGHTS_TAR },
    { MODELPACK "weight.v1.gguf", LAYER_GGUF },
    { MODELPACK "weight.v1.*", LAYER_WEIGHTS },
    { MODELPACK "*.raw", LAYER_FILE },
    { OLLAMA "model", LAYER_GGUF },
    { OLLAMA "adapter", LAYER_ADAPTER },
    { OLLAMA "projector", LAYER_PROJECTOR },
    { OLLAMA "template", LAYER_GO_TEMPLATE },
    { OLLAMA "prompt", LAYER_GO_TEMPLATE },
    { OLLAMA "params", LAYER_PARAMS },
    { OLLAMA "system", LAYER_SYSTEM },
    { OLLAMA "messages", LAYER_MESSAGES },
};

struct layer {
    enum layer_kind kind;
    struct str name; /* empty if the layer has none */
    struct oci_blob blob;
    const struct repo_file *archive; /* if this is a member of a tar layer */
};

static int read_blob(const struct json_object *descriptor, struct oci_blob *ret, struct err *err)
{
    int64_t size = json_integer(descriptor, "size", -1);
    if (!digest_parse_oci(json_str(json_get(descriptor, "digest")), &ret->digest) || size < 0)
        return err_set(err, ERR_BAD_CHECKPOINT, "its manifest lists an entry without a size and a SHA-256 digest");
    ret->size = (uint64_t)size;
    return 0;
}

bool oci_manifest_is_index(const struct json_object *document)
{
    return json_is_array(json_get(document, "manifests"));
}

/* 2 for an entry of an index that is marked as a model, 0 for an attestation, and else 1. */
static int rank_entry(const struct json_object *entry)
{
    const char *type = json_text(entry, "artifactType", "");
    if (json_get(json_get(entry, "annotations"), "vnd.docker.reference.type"))
        return 0;
    return starts_with(type, DOCKER) || starts_with(type, MODELPACK) ? 2 : 1;
}

int oci_manifest_pick(const struct json_object *index, struct digest *ret, struct err *err)
{
    const struct json_object *entries = json_get(index, "manifests"), *best = NULL;
    if (json_length(entries) > OCI_MAX_INDEX_ENTRIES)
        return err_set(err, ERR_UNSUPPORTED, "its index has over %d entries", OCI_MAX_INDEX_ENTRIES);
    int best_rank = 0, count = 0;
    for (size_t i = 0; i < json_length(entries); i++) {
        int rank = rank_entry(json_item(entries, i));
        if (rank > best_rank) {
            best = json_item(entries, i);
            best_rank = rank;
            count = 0;
        }
        count += rank == best_rank;
    }
    struct oci_blob blob;
    if (!best)
        return err_set(err, ERR_UNSUPPORTED, "its index lists no model");
    if (read_blob(best, &blob, err) < 0)
        return -1;
    *ret = blob.digest;
    return count;
}

static enum layer_kind kind_of_gguf(const char *name, enum layer_kind model)
{
    return strcasestr(name, "mmproj") ? LAYER_PROJECTOR : part_name_is_auxiliary(name) ? LAYER_IGNORED : model;
}

static bool ends_with_any(const char *name, const char *const *suffixes)
{
    while (*suffixes && !ends_with(name, *suffixes))
        suffixes++;
    return *suffixes;
}

/* modctl packs each file by itself, and names the layer after it. */
static enum layer_kind kind_of(const char *type, const char *name)
{
    static const char *const OTHER_WEIGHTS[] = {
        ".bin", ".pt", ".pth", ".ckpt", ".onnx", ".h5", ".msgpack", ".ot", NULL
    };
    enum layer_kind kind = LAYER_IGNORED;
    for (size_t i = 0; kind == LAYER_IGNORED && i < COUNT(LAYER_TYPES); i++)
        if (fnmatch(LAYER_TYPES[i].pattern, type, 0) == 0)
            kind = LAYER_TYPES[i].kind;
    /* Docker gives a template's type to each file that has chat_template in its name, or ends in .jinja. */
    if (kind == LAYER_JINJA && (ends_with(name, ".json") || strchr(name, '/')))
        return LAYER_FILE;
    if (kind == LAYER_WEIGHTS_TAR && ends_with_any(name, OTHER_WEIGHTS))
        return LAYER_IGNORED;
    if (starts_with(type, MODELPACK "code.v1.tar") && ends_with(name, ".jinja"))
        return LAYER_TAR;
    if ((kind != LAYER_WEIGHTS && kind != LAYER_WEIGHTS_TAR) || !path_is_gguf(name))
        return kind;
    return kind_of_gguf(name, kind == LAYER_WEIGHTS ? LAYER_GGUF : LAYER_GGUF_TAR);
}

static int read_layer(const struct json_object *descriptor, struct layer *ret, struct err *err)
{
    const struct json_object *notes = json_get(descriptor, "annotations");
    ret->name =
        json_str(json_get(notes, "org.cncf.model.filepath") ?: json_get(notes, "org.opencontainers.image.title"));
    while (starts_with(ret->name.at, "./"))
        ret->name = (struct str){ ret->name.at + 2, ret->name.size - 2 };
    ret->kind = kind_of(json_text(descriptor, "mediaType", ""), ret->name.at);
    if (ret->kind == LAYER_IGNORED)
        return 0;
    if (ret->name.size && (strlen(ret->name.at) != ret->name.size || !file_name_is_safe(ret->name.at)))
        return err_set(err, ERR_BAD_CHECKPOINT, "a layer is named with the unsafe path \"%.200s\"; take another tag",
                       ret->name.at);
    return read_blob(descriptor, &ret->blob, err);
}

static int add_file(struct listing *listing, struct str name, const struct layer *layer, enum file_role role,
                    struct err *err)
{
    struct repo_file *entry = listing_add(listing, name, (int64_t)layer->blob.size, err);
    if (!entry)
        return -1;
    entry->digest = layer->blob.digest;
    entry->archive = layer->archive;
    entry->role = role;
    return 0;
}

/* The parts of a split GGUF go by the numbers in their names, or with no names by their order. They get the names that
 * Docker Model Runner gives them, so the same weights are one model whichever registry they came from. */
static int add_gguf(const struct layer *layers, size_t count, int parts, struct listing *listing, struct err *err)
{
    int seen = 0;
    for (const struct layer *layer = layers; layer < layers + count; layer++) {
        if (layer->kind != LAYER_GGUF)
            continue;
        struct part_name part = part_name_parse(layer->name.at);
        seen++;
        if (layer->name.size && part.count != parts)
            return err_set(err, ERR_UNSUPPORTED,
                           "its %d GGUF layer%s not the parts of one model; take a tag that holds one", parts,
                           parts == 1 ? " is" : "s are");
        int number = layer->name.size ? part.number : seen;
        AUTO_FREE char *name = parts == 1 ? xstrdup("model.gguf") : xformat("model-%05d-of-%05d.gguf", number, parts);
        if (add_file(listing, str_of(name), layer, ROLE_WEIGHTS, err) < 0)
            return -1;
    }
    return listing_finish(listing, err);
}

/* Docker's early safetensors layers have no names, and go by their order. */
static int add_folder(const struct layer *layers, size_t count, int shards, struct listing *listing, struct err *err)
{
    int seen = 0;
    for (const struct layer *layer = layers; layer < layers + count; layer++) {
        bool is_file = layer->kind == LAYER_FILE || layer->kind == LAYER_JINJA;
        if (layer->kind != LAYER_WEIGHTS && !(is_file && layer->name.size))
            continue;
        seen += !is_file;
        AUTO_FREE char *usual =
            shards == 1 ? xstrdup("model.safetensors") : xformat("model-%05d-of-%05d.safetensors", seen, shards);
        if (add_file(listing, layer->name.size ? layer->name : str_of(usual), layer, ROLE_UNUSED, err) < 0)
            return -1;
    }
    return listing_finish(listing, err);
}

/* An archive's name is only shown. It ends in .tar, so that it is not taken for that of its member. */
static int add_archives(const struct layer *layers, size_t count, bool only_gguf, struct arena *arena,
                        struct oci_manifest *manifest, struct err *err)
{
    manifest->archives = arena_alloc(arena, count, sizeof *manifest->archives);
    for (const struct layer *layer = layers; layer < layers + count; layer++) {
        if (only_gguf ? layer->kind != LAYER_GGUF_TAR : layer->kind != LAYER_TAR && layer->kind != LAYER_WEIGHTS_TAR)
            continue;
        const char *given = layer->name.at;
        AUTO_FREE char *name = *given && layer->name.size <= NAME_MAX
                                   ? xformat("%s%s", given, strstr(given, ".tar") ? "" : ".tar")
                                   : xformat("%.12s.tar", layer->blob.digest.hex);
        if (!layer->blob.size || layer->blob.size > MAX_ARCHIVE)
            return err_set(err, ERR_BAD_CHECKPOINT, "its manifest lists %s with an impossible size", name);
        manifest->archives[manifest->archive_count++] = (struct repo_file){
            .name = arena_strdup(arena, name),
            .size = layer->blob.size,
            .digest = layer->blob.digest,
            .role = layer->kind == LAYER_TAR && layer->blob.size <= MAX_SMALL_ARCHIVE ? ROLE_METADATA : ROLE_WEIGHTS,
        };
    }
    return 0;
}

static int refuse_weightless(const struct json_object *document, struct err *err)
{
    const char *type = json_text(json_item(json_get(document, "layers"), 0), "mediaType", "");
    if (strstr(type, ".image.layer.") || strstr(type, ".image.rootfs."))
        return err_set(err, ERR_UNSUPPORTED, "it is not a model but a container image; give the name of a model");
    return err_set(err, ERR_UNSUPPORTED,
                   "it is not a model that moed can run: no layer holds GGUF or safetensors%s%.100s",
                   *type ? ", and the first is " : "", type);
}

int oci_manifest_read(const struct json_object *document, struct listing *listing, struct oci_manifest *ret,
                      struct err *err)
{
    const struct json_object *descriptors = json_get(document, "layers"), *config = json_get(document, "config");
    size_t count = json_length(descriptors);
    if (json_integer(document, "schemaVersion", 0) != 2)
        return err_set(err, ERR_UNSUPPORTED, "its manifest is not an OCI manifest of schema version 2");
    if (count > OCI_MAX_LAYERS)
        return err_set(err, ERR_UNSUPPORTED, "its manifest has over %d layers", OCI_MAX_LAYERS);
    AUTO_FREE struct layer *layers = xcalloc(count + 1, sizeof *layers);
    struct oci_blob last[LAYER_KINDS] = { 0 };
    int counts[LAYER_KINDS] = { 0 };
    for (size_t i = 0; i < count; i++) {
        if (read_layer(json_item(descriptors, i), &layers[i], err) < 0)
            return -1;
        last[layers[i].kind] = layers[i].blob;
        counts[layers[i].kind]++;
    }
    if (!counts[LAYER_GGUF] && !counts[LAYER_WEIGHTS] && !counts[LAYER_GGUF_TAR] && !counts[LAYER_WEIGHTS_TAR])
        return refuse_weightless(document, err);
    if (counts[LAYER_ADAPTER])
        return err_set(err, ERR_UNSUPPORTED,
                       "it has a LoRA adapter, which moed does not apply; take a build with the adapter merged");
    *ret = (struct oci_manifest){
        .is_gguf = counts[LAYER_GGUF],
        .ollama_params = last[LAYER_PARAMS],
        .ollama_system = last[LAYER_SYSTEM],
        .has_go_template = counts[LAYER_GO_TEMPLATE],
        .has_messages = counts[LAYER_MESSAGES],
        .has_projector = counts[LAYER_PROJECTOR],
    };
    if (starts_with(json_text(config, "mediaType", ""), DOCKER) && read_blob(config, &ret->docker_config, err) < 0)
        return -1;
    if (ret->is_gguf && add_gguf(layers, count, counts[LAYER_GGUF], listing, err) < 0)
        return -1;
    if (!ret->is_gguf && !counts[LAYER_GGUF_TAR] && add_folder(layers, count, counts[LAYER_WEIGHTS], listing, err) < 0)
        return -1;
    if (!ret->is_gguf && add_archives(layers, count, counts[LAYER_GGUF_TAR], &listing->arena, ret, err) < 0)
        return -1;
    /* A checkpoint's own template is read from its files. */
    const struct repo_file *own = listing_find(listing, "chat_template.jinja");
    if (!own || !text_equal(own->digest.hex, last[LAYER_JINJA].digest.hex))
        ret->jinja_template = last[LAYER_JINJA];
    return 0;
}

int oci_manifest_take_gguf(struct oci_manifest *manifest, struct listing *listing, struct err *err)
{
    AUTO_FREE struct layer *members = xcalloc(listing->count + 1, sizeof *members);
    int parts = 0;
    for (const struct repo_file *entry = listing->entries; entry < listing->entries + listing->count; entry++) {
        if (entry->archive && entry->archive->role == ROLE_WEIGHTS && path_is_gguf(entry->name) &&
            kind_of_gguf(entry->name, LAYER_GGUF) == LAYER_GGUF)
            members[parts++] =
                (struct layer){ LAYER_GGUF, str_of(entry->name), { entry->digest, entry->size }, entry->archive };
    }
    if (!parts)
        return 0;
    manifest->is_gguf = true;
    listing->count = 0;
    return add_gguf(members, (size_t)parts, parts, listing, err);
}
