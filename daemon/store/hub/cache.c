#include "store/hub/cache.h"

#include "base/file.h"

#include <dirent.h>
#include <fts.h>
#include <strings.h>
#include <sys/stat.h>

enum { COPY_BYTES = 1 << 20 };

/* Returns the folder models--ORG--NAME, to be freed, or NULL. It has the letter case that its user typed, so any
 * matches. */
static char *find_folder(const char *cache, const char *repo)
{
    const char *slash = strchr(repo, '/');
    AUTO_FREE char *wanted = xformat("models--%.*s--%s", (int)(slash - repo), repo, slash + 1);
    DIR *folders = cache ? opendir(cache) : NULL;
    if (!folders)
        return NULL;
    char *found = NULL;
    for (struct dirent *folder; (folder = readdir(folders));) {
        if ((found ? strcmp(folder->d_name, wanted) : strcasecmp(folder->d_name, wanted)) != 0)
            continue;
        free(found);
        found = xformat("%s/%s", cache, folder->d_name);
    }
    closedir(folders);
    return found;
}

void hub_cache_locate(const char *cache, const struct name *name, struct listing *listing)
{
    AUTO_FREE char *folder = find_folder(cache, name->repo);
    for (size_t i = 0; folder && i < listing->count; i++) {
        AUTO_FREE char *path = xformat("%s/blobs/%s", folder, listing->entries[i].digest.hex);
        listing->entries[i].cached = arena_strdup(&listing->arena, path);
    }
}

bool hub_cache_read_commit(const char *folder, const char *revision, struct digest *ret)
{
    AUTO_FREE char *path = xformat("%s/refs/%s", folder, revision);
    AUTO_BUF struct buf text = { 0 };
    struct err ignored;
    return digest_parse(str_of(revision), ret) ||
           (file_read(path, 128, &text, &ignored) == 0 &&
            digest_parse((struct str){ text.at, strcspn(text.at, "\r\n") }, ret));
}

/* A snapshot's files are links to blobs/DIGEST, where the file system has links. */
static int add_file(struct listing *listing, const FTSENT *file, size_t root_size, struct err *err)
{
    struct repo_file *entry =
        listing_add(listing, str_of(file->fts_path + root_size + 1), file->fts_statp->st_size, err);
    if (!entry)
        return -1;
    entry->cached = arena_strdup(&listing->arena, file->fts_path);
    char target[PATH_MAX] = "";
    if (readlink(file->fts_path, target, sizeof target - 1) > 0)
        digest_parse(str_of(basename(target)), &entry->digest);
    return 0;
}

int hub_cache_list_folder(const char *folder, struct listing *listing, struct err *err)
{
    AUTO_FREE char *snapshot = xstrdup(folder);
    FTS *walk = fts_open((char *[]){ snapshot, NULL }, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!walk)
        return 0;
    int status = 0;
    for (FTSENT *file; status == 0 && (file = fts_read(walk));)
        if (file->fts_info == FTS_F && file->fts_level > 0)
            status = add_file(listing, file, strlen(snapshot), err);
    fts_close(walk);
    return status < 0 ? -1 : listing_finish(listing, err);
}

int hub_cache_list(const char *cache, struct name *name, struct listing *listing, struct err *err)
{
    AUTO_FREE char *folder = find_folder(cache, name->repo);
    if (folder && hub_cache_read_commit(folder, name->revision, &listing->commit)) {
        AUTO_FREE char *snapshot = xformat("%s/snapshots/%s", folder, listing->commit.hex);
        if (hub_cache_list_folder(snapshot, listing, err) < 0)
            return -1;
    }
    if (!folder || listing->count == 0)
        return err_set(err, ERR_NOT_FOUND, "the Hugging Face cache does not have it");
    const char *owner = basename(folder) + strlen("models--");
    int owner_size = (int)strcspn(name->repo, "/");
    AUTO_FREE char *repo = xformat("%.*s/%s", owner_size, owner, owner + owner_size + strlen("--"));
    name_adopt_case(name, repo);
    return 0;
}

static int hash(const struct repo_file *entry, int fd, size_t digits, struct progress *progress, struct digest *ret,
                struct err *err)
{
    AUTO(hasher) *hasher = hasher_new(digits, entry->size);
    while (hasher->done < entry->size) {
        progress_update(progress, entry->name, hasher->done, entry->size);
        if (progress_check_cancel(progress, err) < 0 || hasher_step(hasher, fd, entry->size, err) < 0)
            return -1;
    }
    *ret = hasher_end(hasher);
    return 0;
}

int hub_cache_identify(struct repo_file *entry, struct progress *progress, struct err *err)
{
    /* The kind that the Hub most likely uses, so that a later pull from there finds the same blob. */
    size_t digits = entry->role == ROLE_WEIGHTS ? DIGEST_SHA256 : DIGEST_GIT;
    uint64_t size;
    AUTO_CLOSE int fd = file_open(entry->cached, &size, err);
    struct stat status;
    if (fd < 0)
        return -1;
    if (fstat(fd, &status) == 0) {
        file_await_new_timestamp(&status);
        entry->hashed_stamp = file_stamp(&status);
    }
    return hash(entry, fd, digits, progress, &entry->digest, err);
}

bool hub_cache_has(const struct repo_file *entry)
{
    struct stat file;
    return entry->cached && stat(entry->cached, &file) == 0 && (uint64_t)file.st_size == entry->size;
}

bool hub_cache_can_link(const struct repo_file *entry, const struct blobs *blobs)
{
    /* People edit the small files in their cache, and a link would carry that into the store. Linux refuses a link to
     * another user's file that cannot be written to. */
    struct stat file, store;
    return entry->cached && entry->role == ROLE_WEIGHTS && stat(entry->cached, &file) == 0 &&
           (uint64_t)file.st_size == entry->size && stat(blobs_folder(blobs), &store) == 0 &&
           file.st_dev == store.st_dev && (file.st_uid == geteuid() || access(entry->cached, R_OK | W_OK) == 0);
}

static int copy(int fd, struct partial *partial, struct err *err)
{
    AUTO_FREE char *bytes = xcalloc(COPY_BYTES, 1);
    for (struct span gap = partial_gap(partial, 0); gap.first < gap.end; gap = partial_gap(partial, gap.first)) {
        size_t size = MIN(gap.end - gap.first, COPY_BYTES);
        if (file_read_at(fd, bytes, size, gap.first, err) < 0 ||
            partial_write(partial, gap.first, (struct str){ bytes, size }, err) < 0 || partial_poll(partial, err) < 0)
            return -1;
    }
    return partial_finish(partial, err);
}

int hub_cache_import(const struct repo_file *entry, const struct blobs *blobs, struct partial *partial,
                     struct progress *progress, struct err *err)
{
    uint64_t size = 0;
    AUTO_CLOSE int fd = entry->cached ? file_open(entry->cached, &size, err) : -1;
    if (fd < 0 || size != entry->size)
        return CACHE_UNUSABLE;
    struct stat status;
    if (hub_cache_can_link(entry, blobs) && fstat(fd, &status) == 0) {
        struct digest found = entry->digest;
        file_await_new_timestamp(&status);
        if (file_stamp(&status) != entry->hashed_stamp &&
            hash(entry, fd, strlen(entry->digest.hex), progress, &found, err) < 0)
            return -1;
        if (strcmp(found.hex, entry->digest.hex) != 0)
            return CACHE_UNUSABLE;
        if (partial_link(partial, entry->cached, &status))
            return CACHE_LINKED;
    }
    if (copy(fd, partial, err) == 0)
        return CACHE_COPIED;
    return err->code == ERR_BAD_CHECKPOINT ? CACHE_UNUSABLE : -1;
}
