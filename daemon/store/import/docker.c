/* docker.c: reads the store of Docker Model Runner.
 *
 *     models.json               {models: [{id, tags}]}, where an id is the digest of a manifest
 *     manifests/sha256/DIGEST
 *     blobs/sha256/DIGEST */
#include "proto/registry_host.h"
#include "store/hub/config.h"
#include "store/import/foreign.h"

static int list(const struct foreign_model *model, struct listing *listing, struct oci_manifest *manifest,
                struct err *err)
{
    AUTO(json_object) *document = NULL;
    digest_parse(str_of(basename(model->path)), &listing->commit);
    if (foreign_read_verified(model->path, &listing->commit, &document, err) < 0)
        return -1;
    return foreign_list_layers(model, document, listing, manifest, err);
}

/* A tag without a host is Docker Hub's, and one without an organization is among Docker's own models. */
static char *name_of(const char *tag)
{
    const char *slash = strchr(tag, '/');
    if (!slash)
        return xformat("oci://" DOCKER_HUB "/" DOCKER_MODELS "%s", tag);
    AUTO_FREE char *first = xstrndup(tag, (size_t)(slash - tag));
    bool is_host = strpbrk(first, ".:") || text_equal(first, "localhost");
    return is_host ? foreign_registry_name(first, slash + 1) : foreign_registry_name(DOCKER_HUB, tag);
}

static void add_tags(struct foreign_scan *scan, const char *root, const struct json_object *entry)
{
    struct digest id = { 0 };
    bool has_id = digest_parse_oci(json_str(json_get(entry, "id")), &id);
    AUTO_FREE char *path = xformat("%s/manifests/sha256/%s", root, id.hex);
    AUTO_FREE char *blob_prefix = xformat("%s/blobs/sha256/", root);
    struct foreign_model model = { .path = path, .list = list, .blob_prefix = blob_prefix };
    model.fault = has_id ? NULL : "its id in models.json is not a SHA-256 digest; download the model again";
    const struct json_object *tags = json_get(entry, "tags");
    for (size_t i = 0; i < json_length(tags); i++) {
        AUTO_FREE char *name = name_of(json_str(json_item(tags, i)).at);
        model.name = name;
        foreign_add(scan, model);
    }
}

static void scan_docker(struct foreign_scan *scan)
{
    AUTO_FREE char *root =
        hub_config_path(scan->variables, "MODELS_PATH", json_text(scan->variables, "HOME", NULL), ".docker/models");
    if (!foreign_has_store(scan, root))
        return;
    AUTO_FREE char *path = xformat("%s/models.json", root);
    AUTO(json_object) *index = NULL;
    struct digest unused;
    struct err fault;
    if (foreign_read_json(path, &index, &unused, &fault) < 0 && fault.code != ERR_NOT_FOUND)
        foreign_add_fault(scan, "", path, &fault);
    const struct json_object *entries = json_get(index, "models");
    for (size_t i = 0; i < json_length(entries); i++)
        add_tags(scan, root, json_item(entries, i));
}

const struct foreign_program foreign_docker = { "docker", "Docker Model Runner", scan_docker };
