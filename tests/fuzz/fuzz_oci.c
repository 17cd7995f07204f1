/* What a registry sends: a challenge, an index, a manifest, or Ollama's parameters. */
#include "base/file.h"
#include "store/hub/select_files.h"
#include "store/oci/challenge.h"
#include "store/oci/manifest.h"
#include "store/oci/ollama_params.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_digest(const struct digest *digest)
{
    if (strspn(digest->hex, "0123456789abcdef") != DIGEST_SHA256)
        abort();
}

static void read_manifest(const struct json_object *document)
{
    struct listing listing = { 0 };
    struct oci_manifest manifest = { 0 };
    struct err err;
    int status = oci_manifest_read(document, &listing, &manifest, &err);
    for (size_t i = 0; status == 0 && i < manifest.archive_count; i++) {
        /* Each archive holds one file, which has the archive's name without its ending. */
        const struct repo_file *archive = &manifest.archives[i];
        struct str name = { archive->name, (size_t)(strstr(archive->name, ".tar") - archive->name) };
        struct repo_file *member = listing_add(&listing, name, (int64_t)archive->size, &err);
        if (member)
            *member = (struct repo_file){ member->name, member->size, archive->digest, .archive = archive };
    }
    if (status == 0 && listing_finish(&listing, &err) == 0 && oci_manifest_take_gguf(&manifest, &listing, &err) == 0 &&
        (manifest.is_gguf || select_metadata(&listing, &err) == 0)) {
        for (const struct repo_file *entry = listing.entries; entry < listing.entries + listing.count; entry++) {
            check_digest(&entry->digest);
            if (!file_name_is_safe(entry->name))
                abort();
        }
    }
    listing_done(&listing);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    struct challenge challenge;
    challenge_parse(text, &challenge);

    AUTO(json_object) *document = NULL;
    struct digest picked;
    struct err err;
    if (json_parse((struct str){ (const char *)data, size }, &document, &err) < 0)
        return 0;
    if (oci_manifest_pick(document, &picked, &err) > 0)
        check_digest(&picked);
    read_manifest(document);

    AUTO(json_object) *settings = json_object_new_object();
    AUTO_BUF struct buf unused = { 0 };
    ollama_params_translate(document, settings, &unused);
    if (json_get(settings, "remote"))
        abort();
    return 0;
}
