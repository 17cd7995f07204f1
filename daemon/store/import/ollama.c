/* ollama.c: reads Ollama's store.
 *
 *     manifests/HOST/NAMESPACE/MODEL/TAG      a manifest
 *     manifests-v2/HOST/NAMESPACE/MODEL/TAG   in later releases: a link to a manifest, or to a list of one per runner
 *     blobs/sha256-DIGEST */
#include "store/hub/config.h"
#include "store/import/foreign.h"

#define SERVICE_STORE "/usr/share/ollama/.ollama/models"

/* Ollama's own runner has layouts of GGUF that llama.cpp and moed do not read, so its manifest is the second choice. */
static struct json_object *pick_runner(const struct json_object *children)
{
    struct json_object *gguf = NULL;
    for (size_t i = 0; i < json_length(children); i++) {
        struct json_object *child = json_item(children, i);
        if (text_equal(json_text(child, "runner", ""), "llamacpp"))
            return child;
        if (!gguf && text_equal(json_text(child, "format", ""), "gguf"))
            gguf = child;
    }
    return gguf;
}

static int list(const struct foreign_model *model, struct listing *listing, struct oci_manifest *manifest,
                struct err *err)
{
    AUTO(json_object) *document = NULL;
    if (foreign_read_json(model->path, &document, &listing->commit, err) < 0)
        return -1;
    const struct json_object *chosen =
        oci_manifest_is_index(document) ? pick_runner(json_get(document, "manifests")) : document;
    if (!chosen)
        return err_set(err, ERR_UNSUPPORTED, "none of its manifests is for a GGUF; take a tag that has one");

    /* A list holds each manifest itself, or else its digest. */
    AUTO(json_object) *child = NULL;
    if (chosen != document && digest_parse_oci(json_str(json_get(chosen, "digest")), &listing->commit)) {
        AUTO_FREE char *path = xformat("%s%s", model->blob_prefix, listing->commit.hex);
        if (foreign_read_verified(path, &listing->commit, &child, err) < 0)
            return -1;
        chosen = child;
    }
    return foreign_list_layers(model, chosen, listing, manifest, err);
}

/* `place` is TREE/HOST/NAMESPACE/MODEL/TAG. The result is to be freed. */
static char *name_at(const char *place)
{
    AUTO_FREE char *copy = xstrdup(place);
    char *host = strchr(copy, '/') + 1, *reference = strchr(host, '/');
    *strrchr(reference, '/') = ':';
    *reference++ = 0;
    char *port = strcasestr(host, "%3A"); /* manifests-v2 escapes the colon */
    if (port) {
        *port = ':';
        memmove(port + 1, port + 3, strlen(port + 3) + 1);
    }
    return foreign_registry_name(host, reference);
}

static void scan_store(struct foreign_scan *scan, const char *root)
{
    static const char *const TREES[] = { "manifests-v2/*/*/*/*", "manifests/*/*/*/*" }; /* in Ollama's own order */
    if (!foreign_has_store(scan, root))
        return;
    AUTO_FREE char *blob_prefix = xformat("%s/blobs/sha256-", root);
    AUTO(json_object) *seen = json_object_new_object();
    for (size_t tree = 0; tree < COUNT(TREES); tree++) {
        AUTO(json_object) *places = foreign_glob(root, TREES[tree]);
        for (size_t i = 0; i < json_length(places); i++) {
            const char *place = json_as_text(json_item(places, i));
            AUTO_FREE char *name = name_at(place);
            AUTO_FREE char *path = xformat("%s/%s", root, place);
            if (ends_with(place, "/") || json_get(seen, name))
                continue;
            json_set_flag(seen, name, true);
            foreign_add(scan,
                        (struct foreign_model){ .name = name, .path = path, .list = list, .blob_prefix = blob_prefix });
        }
    }
}

static void scan_ollama(struct foreign_scan *scan)
{
    AUTO_FREE char *root =
        hub_config_path(scan->variables, "OLLAMA_MODELS", json_text(scan->variables, "HOME", NULL), ".ollama/models");
    scan_store(scan, root);
    if (!json_get(scan->variables, "OLLAMA_MODELS"))
        scan_store(scan, SERVICE_STORE);
}

const struct foreign_program foreign_ollama = { "ollama", "Ollama", scan_ollama };
