#include "store/import/foreign.h"

#include "base/file.h"

#include <errno.h>
#include <glob.h>
#include <strings.h>

/* Of two programs that have one name, the first is preferred. Hugging Face's cache knows the commit and the hashes. */
static const struct foreign_program *const PROGRAMS[] = { &foreign_hf_cache, &foreign_ollama, &foreign_docker,
                                                          &foreign_llama_cpp, &foreign_lm_studio };

int foreign_program_named(const char *key, const struct foreign_program **ret, struct err *err)
{
    AUTO_BUF struct buf keys = { 0 };
    *ret = NULL;
    for (size_t i = 0; key && i < COUNT(PROGRAMS); i++) {
        if (text_equal(key, PROGRAMS[i]->key))
            *ret = PROGRAMS[i];
        buf_format(&keys, "%s%s", i ? ", " : "", PROGRAMS[i]->key);
    }
    return key && !*ret ? err_param(err, ERR_INVALID_REQUEST, "from", "must be one of %s", keys.at) : 0;
}

void foreign_scan_run(struct foreign_scan *scan, struct json_object *variables, const struct foreign_program *only)
{
    scan->variables = variables;
    for (size_t i = 0; i < COUNT(PROGRAMS); i++) {
        scan->program = PROGRAMS[i];
        if (!only || only == scan->program)
            scan->program->scan(scan);
    }
}

void foreign_scan_done(struct foreign_scan *scan)
{
    free(scan->models);
    arena_done(&scan->arena);
}

static void append(struct foreign_scan *scan, struct foreign_model model)
{
    if (scan->count > FOREIGN_MAX_MODELS)
        return;
    AUTO_FREE char *too_many = NULL;
    if (scan->count == FOREIGN_MAX_MODELS) {
        too_many = xformat("only the first %d models are listed; look at one program at a time", FOREIGN_MAX_MODELS);
        model = (struct foreign_model){ .name = "", .path = model.path, .fault = too_many };
    }
    const char **texts[] = { &model.name, &model.path, &model.fault, &model.blob_prefix };
    for (size_t i = 0; i < COUNT(texts); i++)
        *texts[i] = *texts[i] ? arena_strdup(&scan->arena, *texts[i]) : NULL;
    model.program = scan->program;
    GROW(scan->models, scan->capacity, scan->count + 1);
    scan->models[scan->count++] = model;
}

void foreign_add(struct foreign_scan *scan, struct foreign_model model)
{
    struct name name;
    struct err malformed;
    if (name_parse(model.name, &name, &malformed) == 0 && name.kind != NAME_PATH)
        model.name = name.canonical;
    else
        model.fault = "moed cannot have that name; give the model one of letters, digits, dots, dashes and underscores";
    append(scan, model);
}

void foreign_add_fault(struct foreign_scan *scan, const char *name, const char *path, const struct err *fault)
{
    (*name ? foreign_add : append)(scan, (struct foreign_model){ .name = name, .path = path, .fault = fault->msg });
}

bool foreign_has_store(struct foreign_scan *scan, const char *root)
{
    if (!root)
        return false;
    if (access(root, R_OK | X_OK) == 0)
        return true;
    if (errno != ENOENT && errno != ENOTDIR) {
        struct err fault;
        err_write_errno(&fault, errno, "cannot read %s", root);
        err_write(&fault, fault.code, "%s; give moed's user the right to read it", fault.msg);
        foreign_add_fault(scan, "", root, &fault);
    }
    return false;
}

/* The end of a path that has as many segments as the pattern. glob() may respell the slashes before it. */
static const char *matched_end(const char *path, const char *pattern)
{
    size_t slashes = 1;
    for (; *pattern; pattern++)
        slashes += *pattern == '/';
    const char *at = path + strlen(path) - 1;
    while (at > path && (at[-1] != '/' || --slashes))
        at--;
    return at;
}

struct json_object *foreign_glob(const char *root, const char *pattern)
{
    AUTO_BUF struct buf whole = { 0 };
    for (const char *at = root; *at; at++)
        buf_format(&whole, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
    buf_format(&whole, "/%s", pattern);
    struct json_object *paths = json_object_new_array();
    glob_t found = { 0 };
    if (glob(whole.at, GLOB_MARK, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++)
            json_object_array_add(paths, json_object_new_string(matched_end(found.gl_pathv[i], pattern)));
    globfree(&found);
    return paths;
}

int foreign_read_json(const char *path, struct json_object **ret, struct digest *ret_digest, struct err *err)
{
    AUTO_BUF struct buf text = { 0 };
    if (file_read(path, FOREIGN_MAX_INDEX, &text, err) < 0)
        return err_wrap(err, "%s", path);
    if (json_parse(buf_str(&text), ret, err) < 0)
        return err_set(err, ERR_BAD_CHECKPOINT, "%s is damaged or half written (%s); download the model again", path,
                       err->msg);
    *ret_digest = digest_sha256(buf_str(&text));
    return 0;
}

int foreign_read_verified(const char *path, const struct digest *digest, struct json_object **ret, struct err *err)
{
    struct digest found;
    if (foreign_read_json(path, ret, &found, err) < 0)
        return -1;
    if (!text_equal(found.hex, digest->hex))
        return err_set(err, ERR_BAD_CHECKPOINT, "%s does not match its digest; download the model again", path);
    return 0;
}

int foreign_list(const struct foreign_model *model, struct listing *listing, struct oci_manifest *manifest,
                 struct err *err)
{
    if (model->fault)
        return err_set(err, ERR_BAD_CHECKPOINT, "%s", model->fault);
    return model->list(model, listing, manifest, err);
}

int foreign_list_layers(const struct foreign_model *model, const struct json_object *document, struct listing *listing,
                        struct oci_manifest *manifest, struct err *err)
{
    if (oci_manifest_read(document, listing, manifest, err) < 0)
        return -1;
    for (size_t i = 0; i < listing->count + manifest->archive_count; i++) {
        struct repo_file *layer = i < listing->count ? &listing->entries[i] : &manifest->archives[i - listing->count];
        AUTO_FREE char *path = xformat("%s%s", model->blob_prefix, layer->digest.hex);
        layer->cached = arena_strdup(&listing->arena, path);
    }
    return 0;
}

int foreign_check_file(const struct foreign_model *model, const struct repo_file *entry, struct err *err)
{
    uint64_t size = 0;
    AUTO_CLOSE int fd = file_open(entry->cached, &size, err);
    if (fd < 0 && err->code != ERR_NOT_FOUND)
        return err_wrap(err, "%s", entry->cached);
    if (fd < 0)
        return err_set(err, ERR_NOT_FOUND, "%s is missing; let %s finish downloading it, or download it again",
                       entry->cached, model->program->title);
    if (size != entry->size)
        return err_set(err, ERR_BAD_CHECKPOINT,
                       "%s has %llu bytes, not %llu; let %s finish downloading it, or download it again", entry->cached,
                       (unsigned long long)size, (unsigned long long)entry->size, model->program->title);
    return 0;
}

int foreign_refuse_digest(const struct repo_file *entry, struct err *err)
{
    return err_set(err, ERR_BAD_CHECKPOINT,
                   "%s does not match its digest; remove the model there, and download it again", entry->cached);
}

char *foreign_registry_name(const char *host, const char *reference)
{
    if (strcasecmp(host, "hf.co") == 0 || strcasecmp(host, "huggingface.co") == 0)
        return xformat("hf.co/%s", reference);
    if (strcasecmp(host, "registry.ollama.ai") == 0 || strcasecmp(host, "ollama.com") == 0)
        return xformat("ollama://%s", reference);
    return xformat("oci://%s/%s", host, reference);
}
