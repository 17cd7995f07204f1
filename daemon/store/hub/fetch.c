#include "store/hub/fetch.h"

#include "base/file.h"
#include "store/hub/cache.h"
#include "store/hub/fetch_many.h"
#include "store/hub/hub.h"
#include "store/hub/select_files.h"
#include "store/import/foreign.h"
#include "store/oci/archives.h"
#include "store/oci/oci.h"
#include "store/verify.h"

#include <errno.h>

/* Where there are many small files, their round trips take longer than their bytes. */
enum { SMALL_BYTES = 4 << 20, MANY_FILES = 8 };

struct source {
    struct fetch *fetch;
    struct hub_config config;
    struct hub hub;
    struct oci oci; /* used only for a model that has an OCI manifest */
    struct archives archives;
    struct listing listing;
    bool cache_only, is_gguf;
    bool in_place; /* another program's model is only checked, so no file is hashed or stored */
};

/* A member of an archive has to be stored before it can be read. */
static bool is_read_in_place(const struct source *source, const struct repo_file *entry)
{
    return source->in_place && !entry->archive;
}

static bool lists_stored_model(const struct source *source)
{
    const struct fetch *fetch = source->fetch;
    for (size_t i = 0; i < json_length(fetch->stored_files); i++)
        if (!listing_find(&source->listing, json_text(json_item(fetch->stored_files, i), "name", "")))
            return false;
    return strcmp(fetch->stored_commit.hex, source->listing.commit.hex) == 0;
}

struct hashing {
    struct progress *progress;
    const struct repo_file *entry;
    uint64_t done;
};

static int advance_hashing(void *context, uint64_t bytes, struct err *err)
{
    struct hashing *hashing = context;
    progress_update(hashing->progress, hashing->entry->name, hashing->done, hashing->entry->size);
    hashing->done += bytes;
    return progress_check_cancel(hashing->progress, err);
}

/* Returns the state of the entry's blob, which is hashed if that is not known, or -1. */
static int verify_entry(const struct fetch *fetch, const struct repo_file *entry, struct err *err)
{
    int state = verify_saved_state(fetch->blobs, entry->digest.hex, NULL);
    if (state != BLOB_UNVERIFIED)
        return state;
    struct hashing hashing = { .progress = fetch->progress, .entry = entry };
    state = verify_blob(fetch->blobs, entry->digest.hex, (struct verify_observer){ advance_hashing, &hashing }, err);
    if (state == BLOB_INTACT)
        progress_finished(fetch->progress, entry->name, entry->size);
    return state;
}

/* Fails, adding to the reason in `err` whether the stored model can run without the Hub. */
static int report_stored_model(const struct fetch *fetch, struct err *err)
{
    for (size_t i = 0; i < json_length(fetch->stored_files); i++) {
        struct json_object *file = json_item(fetch->stored_files, i);
        struct repo_file entry = { .name = json_text(file, "name", ""),
                                   .size = (uint64_t)json_integer(file, "size_bytes", 0) };
        struct err cause;
        digest_parse(json_str(json_get(file, "digest")), &entry.digest);
        int state = verify_entry(fetch, &entry, &cause);
        if (state < 0)
            return err_set(err, cause.code, "%s", cause.msg);
        if (state != BLOB_INTACT)
            return err_set(err, err->code, "%s; the stored %s is %s, and only the %s can replace it", err->msg,
                           entry.name, state == BLOB_MISSING ? "missing" : "damaged",
                           name_is_in_registry(&fetch->name) ? "registry" : "Hub");
    }
    return err_set(err, err->code, "%s; the stored model is unchanged, and runs without a network", err->msg);
}

/* Falls back on the Hugging Face cache. `err` holds the reason why the Hub cannot be used. */
static int list_cache(struct source *source, struct err *err)
{
    struct fetch *fetch = source->fetch;
    struct err absent;
    listing_done(&source->listing);
    int status = hub_cache_list(source->config.cache, &fetch->name, &source->listing, &absent);
    /* Which of two commits is the newer cannot be told here, and a name must not move back. Nor may it move to
     * whichever quantization the cache happens to have. */
    if (json_length(fetch->stored_files) && (status < 0 || !lists_stored_model(source)))
        return report_stored_model(fetch, err);
    if (status < 0)
        return source->config.offline ? err_set(err, err->code, "%s, and %s", err->msg, absent.msg) : -1;
    progress_notice(fetch->progress, "%s. Using the Hugging Face cache's copy, which may not be the newest", err->msg);
    source->cache_only = true;
    return 0;
}

static int list_registry(struct source *source, struct err *err)
{
    struct fetch *fetch = source->fetch;
    if (oci_open(&source->oci, &source->hub, &source->config, fetch->variables, fetch->login, fetch->rate, err) < 0)
        return -1;
    if (oci_list(&source->oci, &source->hub, &source->listing, err) < 0)
        return err->code == ERR_NETWORK && fetch->stored_commit.hex[0] ? report_stored_model(fetch, err) : -1;
    return oci_publisher_settings(&source->oci, &source->hub, &fetch->settings, err);
}

static int list_foreign(struct source *source, struct err *err)
{
    struct fetch *fetch = source->fetch;
    source->cache_only = true;
    source->in_place = fetch->inspect_only;
    source->oci.blob_prefix = fetch->foreign->blob_prefix;
    if (foreign_list(fetch->foreign, &source->listing, &source->oci.manifest, err) < 0)
        return -1;
    if (!source->oci.blob_prefix)
        return 0;
    if (!name_is_in_registry(&fetch->name))
        source->listing.commit = (struct digest){ 0 }; /* a manifest's digest is no commit of the Hub's */
    return oci_publisher_settings(&source->oci, &source->hub, &fetch->settings, err);
}

static int list(struct source *source, struct err *err)
{
    if (source->fetch->foreign)
        return list_foreign(source, err);
    if (name_is_in_registry(&source->fetch->name))
        return list_registry(source, err);
    if (hub_config_read(source->fetch->variables, &source->config, err) < 0)
        return -1;
    if (source->config.offline) {
        err_write(err, ERR_NETWORK, "HF_HUB_OFFLINE is set");
        return list_cache(source, err);
    }
    if (http_open(&source->config, source->fetch->rate, source->fetch->progress, &source->hub.http, err) < 0)
        return -1;
    if (hub_list(&source->hub, &source->listing, err) < 0)
        return err->code == ERR_NETWORK ? list_cache(source, err) : -1;
    hub_cache_locate(source->config.cache, &source->fetch->name, &source->listing);
    return 0;
}

/* A damaged blob is fetched like one that is missing, but stays until its replacement is renamed over it. */
static int mark_if_damaged(const struct fetch *fetch, struct repo_file *entry, struct err *err)
{
    int state = verify_entry(fetch, entry, err);
    entry->needs_repair = state == BLOB_DAMAGED || state == BLOB_UNREADABLE;
    if (entry->needs_repair)
        progress_notice(fetch->progress, "The stored %s is %s, and is replaced", entry->name,
                        state == BLOB_DAMAGED ? "damaged" : "unreadable");
    return MIN(state, 0);
}

static int claim(struct source *source, struct repo_file *entry, struct err *err)
{
    struct fetch *fetch = source->fetch;
    if (fetch->foreign && !entry->archive && foreign_check_file(fetch->foreign, entry, err) < 0)
        return -1;
    if (is_read_in_place(source, entry))
        return 0;
    if (!entry->digest.hex[0] && !source->cache_only) {
        if (hub_check_token(&source->hub, err) < 0)
            return -1;
        return err_set(err, ERR_UNAUTHORIZED, "the Hub gives no hash for it, as when access has not been granted");
    }
    if (!entry->digest.hex[0] && hub_cache_identify(entry, fetch->progress, err) < 0)
        return -1;
    blobs_claim(fetch->blobs, fetch->progress, entry->digest.hex);
    return fetch->inspect_only && entry->role == ROLE_WEIGHTS ? 0 : mark_if_damaged(fetch, entry, err);
}

static int fill(struct source *source, const struct repo_file *entry, struct partial *partial, struct err *err)
{
    struct fetch *fetch = source->fetch;
    int adopted = hub_cache_import(entry, fetch->blobs, partial, fetch->progress, err);
    if (adopted == CACHE_COPIED && entry->role == ROLE_WEIGHTS)
        fetch->copied_bytes += entry->size;
    if (adopted != CACHE_UNUSABLE && adopted >= 0)
        return 0;
    if (fetch->foreign)
        partial_abandon_if_empty(partial);
    if (adopted < 0)
        return -1;
    if (fetch->foreign)
        return foreign_refuse_digest(entry, err);
    if (source->cache_only)
        return err_set(err, ERR_BAD_CHECKPOINT, "it does not match its hash");
    AUTO_FREE char *url = hub_file_url(&source->hub, &source->listing, entry);
    return download(&source->hub, url, entry->size, partial, err) < 0 ? -1 : partial_finish(partial, err);
}

static void note_arrival(struct fetch *fetch, const struct repo_file *entry)
{
    progress_finished(fetch->progress, entry->name, entry->size);
    fetch->added_blobs = true;
}

static int obtain(struct source *source, const struct repo_file *entry, struct err *err)
{
    struct fetch *fetch = source->fetch;
    if (is_read_in_place(source, entry) || partial_has_blob(fetch->blobs, entry))
        return 0;
    if (entry->archive)
        return archives_restore(&source->archives, entry, err);
    AUTO(partial) *partial = NULL;
    if (partial_open(fetch->blobs, name_shown(&fetch->name), entry, fetch->progress, &partial, err) < 0 ||
        (partial && fill(source, entry, partial, err) < 0))
        return -1;
    note_arrival(fetch, entry);
    return 0;
}

static uint64_t bytes_to_write(const struct source *source, enum file_role role)
{
    struct blobs *blobs = source->fetch->blobs;
    uint64_t bytes = 0, largest_archive = 0;
    for (size_t i = 0; i < source->listing.count; i++) {
        const struct repo_file *entry = &source->listing.entries[i], *archive = entry->archive;
        if (entry->role != role || partial_has_blob(blobs, entry) || hub_cache_can_link(entry, blobs))
            continue;
        bytes += entry->size - partial_kept_bytes(blobs, entry);
        if (archive && !archive->cached)
            largest_archive = MAX(largest_archive, archive->size - partial_kept_bytes(blobs, archive));
    }
    return bytes + largest_archive;
}

int fetch_refuse_for_space(const struct fetch *fetch, uint64_t bytes, struct err *err)
{
    const char *folder = blobs_folder(fetch->blobs);
    return err_set(err, ERR_NO_SPACE,
                   "it needs %s more in %s, and %s are free; make room and %s again, which goes on from here",
                   size_text(bytes + FETCH_SPARE_BYTES).text, folder, size_text(file_free_bytes(folder)).text,
                   fetch->foreign ? "import" : "pull");
}

static int claim_all(struct source *source, enum file_role role, struct err *err)
{
    struct repo_file *entries = source->listing.entries;
    for (size_t i = 0; i < source->listing.count; i++)
        if (entries[i].role == role && claim(source, &entries[i], err) < 0)
            return err_wrap(err, "%s", entries[i].name);
    return 0;
}

static int check_room(const struct source *source, uint64_t bytes, struct err *err)
{
    return bytes && !source->in_place && bytes + FETCH_SPARE_BYTES > file_free_bytes(blobs_folder(source->fetch->blobs))
               ? fetch_refuse_for_space(source->fetch, bytes, err)
               : 0;
}

static int check_space(const struct source *source, enum file_role role, struct err *err)
{
    return check_room(source, bytes_to_write(source, role), err);
}

static bool must_download(const struct source *source, const struct repo_file *entry)
{
    return !source->cache_only && !partial_has_blob(source->fetch->blobs, entry) && !hub_cache_has(entry);
}

static int keep_small(void *context, const struct repo_file *entry, struct str bytes, struct err *err)
{
    struct fetch *fetch = context;
    AUTO(partial) *partial = NULL;
    if (partial_open(fetch->blobs, name_shown(&fetch->name), entry, fetch->progress, &partial, err) < 0 ||
        (partial && (partial_write(partial, 0, bytes, err) < 0 || partial_finish(partial, err) < 0)))
        return -1;
    note_arrival(fetch, entry);
    return 0;
}

static int obtain_small(struct source *source, enum file_role role, struct err *err)
{
    struct fetch_batch small = { .deliver = keep_small, .context = source->fetch };
    AUTO(json_object) *seen = json_object_new_object();
    for (size_t i = 0; i < source->listing.count; i++) {
        const struct repo_file *entry = &source->listing.entries[i];
        if (entry->role != role || entry->size > SMALL_BYTES || entry->archive || json_get(seen, entry->digest.hex) ||
            !must_download(source, entry))
            continue;
        json_set_flag(seen, entry->digest.hex, true);
        fetch_batch_add(&small, entry);
    }
    int status = small.count < MANY_FILES ? 0 : fetch_many(&source->hub, &source->listing, &small, err);
    free(small.entries);
    return status;
}

/* Brings all the files of one role into the store. Those that are there already cost next to nothing. */
static int obtain_all(struct source *source, enum file_role role, struct err *err)
{
    const struct repo_file *entries = source->listing.entries;
    int status = obtain_small(source, role, err);
    for (size_t i = 0; status == 0 && i < source->listing.count; i++)
        if (entries[i].role == role && obtain(source, &entries[i], err) < 0)
            status = err_wrap(err, "%s", entries[i].name);
    if (status < 0 && err->code == ERR_NO_SPACE &&
        fetch_refuse_for_space(source->fetch, bytes_to_write(source, role), err) < 0)
        return err_wrap(err, "the disk is full");
    return status;
}

static void add_path(struct fileset *files, const struct source *source, const struct repo_file *entry)
{
    AUTO_FREE char *path = blobs_path(source->fetch->blobs, entry->digest.hex, BLOB_WHOLE);
    fileset_add(files, entry->name, is_read_in_place(source, entry) ? entry->cached : path);
}

/* The files that have a role by now. */
static struct fileset *selected_files(const struct source *source)
{
    struct fileset *files = fileset_new();
    for (size_t i = 0; i < source->listing.count; i++)
        if (source->listing.entries[i].role != ROLE_UNUSED)
            add_path(files, source, &source->listing.entries[i]);
    return files;
}

/* Fetches the config, adds it to `files`, and refuses a model that could not run. */
static int check_config(struct source *source, struct fileset *files, bool *ret_has_towers, struct err *err)
{
    struct repo_file *config = listing_find(&source->listing, CONFIG_FILE);
    if (claim(source, config, err) < 0 || obtain(source, config, err) < 0)
        return err->code == ERR_UNAUTHORIZED ? -1 : err_wrap(err, "%s", config->name);
    add_path(files, source, config);
    return source->fetch->inspector.config(files, ret_has_towers, err);
}

/* The config comes alone, so that a model of an unknown family costs one small file. */
static int fetch_config(struct source *source, struct err *err)
{
    AUTO(fileset) *files = fileset_new();
    bool has_towers;
    if (check_config(source, files, &has_towers, err) < 0)
        return -1;
    return !has_towers || select_is_zarr(&source->listing) ? 0 : select_mm_files(&source->listing, files, err);
}

static int obtain_metadata(struct source *source, struct err *err)
{
    if (claim_all(source, ROLE_METADATA, err) < 0 || check_space(source, ROLE_METADATA, err) < 0)
        return -1;
    return obtain_all(source, ROLE_METADATA, err);
}

static int fetch_metadata(struct source *source, struct err *err)
{
    if (obtain_metadata(source, err) < 0)
        return -1;
    AUTO(fileset) *files = selected_files(source);
    return source->fetch->inspector.metadata(files, err);
}

/* Selects the files that are named by those selected so far. */
static int select_next(struct source *source, inspect_fn *list_names, enum file_role role, struct err *err)
{
    AUTO(fileset) *files = selected_files(source);
    AUTO(json_object) *names = NULL;
    return list_names(files, &names, err) < 0 ? -1 : select_named(&source->listing, names, role, err);
}

static int select_weights(struct source *source, struct err *err)
{
    const struct inspector *inspector = &source->fetch->inspector;
    AUTO(fileset) *files = selected_files(source);
    if (!select_is_zarr(&source->listing)) {
        AUTO(json_object) *unused = NULL;
        if (inspector->unused_shards(files, &unused, err) < 0 ||
            select_shards(&source->listing, files, unused, err) < 0)
            return -1;
    } else if (select_next(source, inspector->zarr_layouts, ROLE_METADATA, err) < 0 ||
               obtain_metadata(source, err) < 0 || select_next(source, inspector->zarr_chunks, ROLE_WEIGHTS, err) < 0) {
        return -1;
    }
    return claim_all(source, ROLE_WEIGHTS, err);
}

/* A reader advises a new download, which would only bring the same bytes. */
static int blame_publisher(struct err *err)
{
    if (err->remedy.size)
        err_replace(err, &err->remedy, "it was uploaded so: tell its publisher, or take another");
    return -1;
}

/* Checks and describes the whole model, from no more of its weights than their headers. */
static int preview(struct source *source, struct json_object **ret, struct err *err)
{
    AUTO(fileset) *files = selected_files(source);
    const struct inspector *inspector = &source->fetch->inspector;
    struct fetch_batch headers = { 0 };
    bool is_zarr = !source->is_gguf && select_is_zarr(&source->listing);
    for (size_t i = 0; i < source->listing.count; i++) {
        const struct repo_file *entry = &source->listing.entries[i];
        if (entry->role != ROLE_WEIGHTS || entry->archive ||
            verify_saved_state(source->fetch->blobs, entry->digest.hex, NULL) == BLOB_INTACT)
            continue;
        if (source->cache_only)
            fileset_add(files, entry->name, entry->cached);
        else if (is_zarr)
            fileset_add_head(files, entry->name, str_of(""), entry->size);
        else
            fetch_batch_add(&headers, entry);
    }
    int status = remote_headers_fetch(&source->hub, &source->listing, headers,
                                      source->is_gguf ? inspector->gguf_header : NULL, files, err);
    free(headers.entries);
    if (status < 0)
        return -1;
    if (inspector->model(files, ret, err) < 0)
        return source->is_gguf && headers.count ? blame_publisher(err) : -1;
    return 0;
}

/* The bytes of the weights that are still in their archives, where not even their headers can be read. */
static uint64_t packed_bytes(const struct source *source)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < source->listing.count; i++) {
        const struct repo_file *entry = &source->listing.entries[i];
        if (entry->role == ROLE_WEIGHTS && entry->archive && !partial_has_blob(source->fetch->blobs, entry))
            bytes += entry->size;
    }
    return bytes;
}

/* In place of preview(), for such weights. Another program's model is listed with its size alone. */
static int preview_packed(struct fetch *fetch, uint64_t bytes, struct err *err)
{
    if (!fetch->foreign)
        return err_set(
            err, ERR_UNSUPPORTED,
            "its weights are in %s of tar layers, which cannot be described unless they are fetched; pull it first",
            size_text(bytes).text);
    fetch->copied_bytes = bytes;
    fetch->summary = json_set_integer(NULL, "size_bytes", (int64_t)bytes);
    return 0;
}

static int check_weights(struct source *source, struct json_object **ret_summary, struct err *err)
{
    if (packed_bytes(source))
        return check_space(source, ROLE_WEIGHTS, err);
    bool downloads = false, adds = false;
    for (size_t i = 0; i < source->listing.count; i++) {
        const struct repo_file *entry = &source->listing.entries[i];
        downloads |= entry->role == ROLE_WEIGHTS && must_download(source, entry);
        adds |= entry->role == ROLE_WEIGHTS && !partial_has_blob(source->fetch->blobs, entry);
    }
    /* Not even a GGUF's family is known yet, and nobody should make room for a model that cannot run. */
    if (source->is_gguf)
        return adds && preview(source, ret_summary, err) < 0 ? -1 : check_space(source, ROLE_WEIGHTS, err);
    return check_space(source, ROLE_WEIGHTS, err) < 0 || (downloads && preview(source, ret_summary, err) < 0) ? -1 : 0;
}

/* Too little memory is no reason to refuse, since the budget can be raised. */
static int check_before_downloading(struct source *source, struct err *err)
{
    struct fetch *fetch = source->fetch;
    AUTO(json_object) *summary = NULL;
    if (check_weights(source, &summary, err) < 0)
        return -1;
    uint64_t needed = (uint64_t)json_integer(summary, "memory_bytes", 0), budget = fetch->inspector.memory_budget;
    uint64_t least = (uint64_t)json_integer(summary, "least_memory_bytes", 0);
    if (json_flag(summary, "needs_unpacking", false))
        progress_notice(fetch->progress,
                        "the model is unpacked when it is first loaded, which takes up to %s more of the disk",
                        size_text(needed).text);
    else if (least > budget)
        progress_notice(fetch->progress,
                        "the model needs at least %s of memory and moed's budget is %s, so it will not load as it is",
                        size_text(least).text, size_text(budget).text);
    else if (needed > budget)
        progress_notice(fetch->progress,
                        "the model is %s and moed's budget is %s, so experts will be read from the disk as it runs",
                        size_text(needed).text, size_text(budget).text);
    return 0;
}

static int fetch_weights(struct source *source, struct err *err)
{
    if (check_before_downloading(source, err) < 0 || obtain_all(source, ROLE_WEIGHTS, err) < 0)
        return -1;
    blobs_flush(source->fetch->blobs);
    AUTO(fileset) *files = selected_files(source);
    return source->fetch->inspector.model(files, &source->fetch->summary, err);
}

/* The id covers the chosen files and nothing else, so a commit that only edits the README gives the same model. */
static char *id_of(const struct listing *listing)
{
    AUTO_BUF struct buf manifest = { 0 };
    for (size_t i = 0; i < listing->count; i++)
        if (listing->entries[i].role != ROLE_UNUSED)
            buf_format(&manifest, "%s %s%c", listing->entries[i].digest.hex, listing->entries[i].name, 0);
    return xformat("sha256:%s", digest_sha256(buf_str(&manifest)).hex);
}

static void describe(const struct listing *listing, struct fetch *fetch)
{
    uint64_t size = 0;
    fetch->files = json_object_new_array();
    for (size_t i = 0; i < listing->count; i++) {
        const struct repo_file *entry = &listing->entries[i];
        if (entry->role == ROLE_UNUSED)
            continue;
        json_object_array_add(fetch->files, listing_describe(entry));
        size += entry->size;
    }
    json_set_integer(fetch->summary, "size_bytes", (int64_t)size);
    fetch->commit = listing->commit;
}

/* The Hub hides a gated repository's hashes, and says what to do about it only when a file is asked for. */
static int claim_gguf(struct source *source, struct err *err)
{
    if (claim_all(source, ROLE_WEIGHTS, err) == 0)
        return 0;
    AUTO(json_object) *summary = NULL;
    struct err refusal;
    if (err->code == ERR_UNAUTHORIZED && preview(source, &summary, &refusal) < 0)
        *err = refusal;
    return -1;
}

/* Chooses and claims all of the model's files, and fetches those that are not weights. */
static int select_files(struct source *source, struct err *err)
{
    struct fetch *fetch = source->fetch;
    const char *stored = json_text(json_item(fetch->stored_files, 0), "name", "");
    bool has_manifest = fetch->foreign ? !fetch->foreign->is_repository : name_is_in_registry(&fetch->name);
    int chosen = has_manifest ? source->oci.manifest.is_gguf
                              : select_gguf(&source->listing, &fetch->name, stored, fetch->progress, err);
    source->is_gguf = chosen > 0;
    if (chosen != 0)
        return chosen < 0 ? -1 : claim_gguf(source, err);
    if (select_metadata(&source->listing, err) < 0 || fetch_config(source, err) < 0 || fetch_metadata(source, err) < 0)
        return -1;
    return select_weights(source, err);
}

int fetch_check_kept(const char *kept_id, const char *id, struct err *err)
{
    if (!kept_id || text_equal(kept_id, id))
        return 0;
    return err_set(err, ERR_INVALID_REQUEST,
                   "that name stands for another model here, and keeps it; to free the name, `moe rm` it, after `moe "
                   "tag` if that model should stay");
}

static int fetch_files(struct source *source, struct err *err)
{
    struct fetch *fetch = source->fetch;
    if (select_files(source, err) < 0)
        return -1;
    fetch->id = id_of(&source->listing);
    if (fetch_check_kept(fetch->kept_id, fetch->id, err) < 0)
        return -1;
    if (source->in_place)
        fetch->copied_bytes = bytes_to_write(source, ROLE_WEIGHTS);
    if (fetch->inspect_only && packed_bytes(source))
        return preview_packed(fetch, packed_bytes(source), err);
    return fetch->inspect_only ? preview(source, &fetch->summary, err) : fetch_weights(source, err);
}

/* Refuses what the config and the tokenizer show, before any archive of weights is fetched. Either may be in one. */
static int check_before_unpacking(struct source *source, struct err *err)
{
    AUTO(fileset) *files = fileset_new();
    bool has_towers;
    if (!listing_find(&source->listing, CONFIG_FILE))
        return select_refuse_nested(&source->listing, err);
    if (select_small_files(&source->listing, err) < 0 || check_config(source, files, &has_towers, err) < 0)
        return -1;
    return listing_find(&source->listing, "tokenizer.json") ? fetch_metadata(source, err) : 0;
}

/* Lists the files that are in tar layers, the small layers first. Returns 1 if an inspection can go no further. */
static int list_archives(struct source *source, struct err *err)
{
    struct fetch *fetch = source->fetch;
    uint64_t room;
    if (!source->oci.manifest.archive_count)
        return 0;
    archives_claim(&source->archives, ROLE_METADATA, &room);
    if (check_room(source, room, err) < 0 || archives_list(&source->archives, ROLE_METADATA, err) < 0)
        return -1;
    uint64_t bytes = archives_claim(&source->archives, ROLE_WEIGHTS, &room);
    if (bytes &&
        (check_before_unpacking(source, err) < 0 || (!fetch->inspect_only && check_room(source, room, err) < 0)))
        return -1;
    if (bytes && fetch->inspect_only)
        return preview_packed(fetch, bytes, err) < 0 ? -1 : 1;
    if (archives_list(&source->archives, ROLE_WEIGHTS, err) < 0)
        return -1;
    return oci_manifest_take_gguf(&source->oci.manifest, &source->listing, err);
}

static int fetch_from(struct source *source, struct err *err)
{
    struct fetch *fetch = source->fetch;
    int status = list(source, err) ?: list_archives(source, err);
    if (status != 0)
        return MIN(status, 0);
    if (fetch_files(source, err) < 0)
        return source->cache_only && !fetch->foreign ? err_wrap(err, "from the Hugging Face cache") : -1;
    if (fetch->settings)
        oci_fit_settings(&source->oci, fetch->summary, fetch->settings, fetch->progress);
    if (!fetch->inspect_only)
        archives_finish(&source->archives);
    describe(&source->listing, fetch);
    return 0;
}

int fetch_run(struct fetch *fetch, struct err *err)
{
    struct source source = { .fetch = fetch };
    source.hub = (struct hub){ .config = &source.config, .progress = fetch->progress, .name = &fetch->name };
    source.archives = (struct archives){ fetch, &source.hub, &source.oci.manifest, &source.listing };
    int status = fetch_from(&source, err);
    http_close(source.hub.http);
    listing_done(&source.listing);
    hub_config_done(&source.config);
    return status < 0 && !fetch->foreign ? err_wrap(err, "%s", name_shown(&fetch->name)) : status;
}

void fetch_done(struct fetch *fetch)
{
    struct json_object *trees[] = { fetch->variables, fetch->login,   fetch->stored_files,
                                    fetch->files,     fetch->summary, fetch->settings };
    for (size_t i = 0; i < COUNT(trees); i++)
        json_object_put(trees[i]);
    free(fetch->kept_id);
    free(fetch->id);
}
