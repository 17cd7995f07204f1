/* The input is at once a manifest of Ollama's, Docker's models.json, and a manifest of llama.cpp's. Whatever they say,
 * no path may lead out of the store. */
#include "base/file.h"
#include "store/import/foreign.h"

#include <fcntl.h>
#include <stdio.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char *const FILES[] = { "manifests/ollama.com/library/a/b", "models.json", "manifest=a=b=c.json" };
static const char *const FOLDERS[] = { "manifests/ollama.com/library/a", "manifests/ollama.com/library",
                                       "manifests/ollama.com", "manifests", "" };
static char root[] = "/tmp/moe-import-XXXXXX";

static void remove_all(const char *const *leaves, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *path = xformat("%s/%s", root, leaves[i]);
        if (remove(path) < 0)
            abort();
    }
}

static void remove_store(void)
{
    remove_all(FILES, COUNT(FILES));
    remove_all(FOLDERS, COUNT(FOLDERS));
}

static void write_store(struct str bytes)
{
    struct err err;
    if (ends_with(root, "-XXXXXX")) {
        AUTO_FREE char *deepest = xformat("%s/%s", (char *)must_exist(mkdtemp(root)), FOLDERS[0]);
        if (file_make_folders(deepest, &err) < 0 || atexit(remove_store) != 0)
            abort();
    }
    for (size_t i = 0; i < COUNT(FILES); i++) {
        AUTO_FREE char *path = xformat("%s/%s", root, FILES[i]);
        AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        if (file_write_at(fd, bytes, 0, &err) < 0 || ftruncate(fd, (off_t)bytes.size) < 0)
            abort();
    }
}

static void check_path(const char *path)
{
    if (!starts_with(path, root) || !file_name_is_safe(path + strlen(root) + 1))
        abort();
}

static void check_model(const struct foreign_model *model)
{
    struct listing listing = { 0 };
    struct name name;
    struct err err;
    if (model->fault)
        return;
    check_path(model->path);
    if (name_parse(model->name, &name, &err) < 0 || name.kind == NAME_PATH)
        abort();
    if (foreign_list(model, &listing, &(struct oci_manifest){ 0 }, &err) == 0)
        for (size_t i = 0; i < listing.count; i++)
            check_path(listing.entries[i].cached);
    listing_done(&listing);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    write_store((struct str){ (const char *)data, size });
    AUTO(json_object) *variables = json_set_text(NULL, "OLLAMA_MODELS", root);
    json_set_text(json_set_text(variables, "MODELS_PATH", root), "LLAMA_CACHE", root);
    AUTO_FOREIGN_SCAN struct foreign_scan scan = { 0 };
    foreign_scan_run(&scan, variables, NULL);
    for (size_t i = 0; i < scan.count; i++)
        check_model(&scan.models[i]);
    return 0;
}
