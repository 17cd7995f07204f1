#include "store/oci/archives.h"

#include "base/file.h"
#include "store/hub/cache.h"
#include "store/import/foreign.h"
#include "store/oci/members.h"
#include "store/oci/tar.h"

#include <errno.h>
#include <fcntl.h>

/* Writes the archive's current file to `path`, and gives `member` its digest. */
static int write_member(const struct fetch *fetch, struct tar *tar, const char *path, struct repo_file *member,
                        struct err *err)
{
    unlink(path);
    if (member->size + FETCH_SPARE_BYTES > file_free_bytes(blobs_folder(fetch->blobs)))
        return fetch_refuse_for_space(fetch, member->size, err);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return err_errno(err, errno, "cannot create %s", path);
    AUTO(hasher) *hasher = hasher_new(DIGEST_SHA256, member->size);
    while (hasher->done < member->size) {
        struct str bytes;
        progress_update(fetch->progress, member->name, hasher->done, member->size);
        if (progress_check_cancel(fetch->progress, err) < 0 || tar_read(tar, &bytes, err) < 0 ||
            file_write_at(fd, bytes, hasher->done, err) < 0)
            return -1;
        /* Start the writeback now, so that the sync at the end is short. */
        sync_file_range(fd, (off_t)hasher->done, (off_t)bytes.size, SYNC_FILE_RANGE_WRITE);
        hasher_add(hasher, bytes);
    }
    member->digest = hasher_end(hasher);
    return 0;
}

static int store_members(struct fetch *fetch, const struct repo_file *archive, int fd, struct listing *members,
                         struct err *err)
{
    AUTO(tar) *tar = NULL;
    if (tar_open(fd, archive->size, &tar, err) < 0)
        return -1;
    AUTO_FREE char *staged = blobs_path(fetch->blobs, archive->digest.hex, BLOB_STAGED);
    struct tar_member next;
    int more;
    while ((more = tar_next(tar, &next, err)) > 0) {
        struct repo_file *member = listing_add(members, str_of(next.name), (int64_t)next.size, err);
        if (!member || write_member(fetch, tar, staged, member, err) < 0)
            break;
        blobs_claim(fetch->blobs, fetch->progress, member->digest.hex);
        int added = partial_adopt(fetch->blobs, name_shown(&fetch->name), member, staged, fetch->progress, err);
        if (added < 0)
            break;
        progress_finished(fetch->progress, member->name, member->size);
        fetch->added_blobs |= added;
        fetch->copied_bytes += added && archive->cached && archive->role == ROLE_WEIGHTS ? member->size : 0;
    }
    unlink(staged);
    return more ? -1 : listing_finish(members, err);
}

static int read_foreign(struct fetch *fetch, const struct repo_file *archive, struct listing *members, struct err *err)
{
    struct repo_file found = *archive;
    found.role = ROLE_WEIGHTS; /* which is hashed with SHA-256 */
    if (foreign_check_file(fetch->foreign, archive, err) < 0 || hub_cache_identify(&found, fetch->progress, err) < 0)
        return -1;
    if (!text_equal(found.digest.hex, archive->digest.hex))
        return foreign_refuse_digest(archive, err);
    progress_finished(fetch->progress, archive->name, archive->size);
    uint64_t size;
    struct stat status;
    AUTO_CLOSE int fd = file_open(archive->cached, &size, err);
    if (fd < 0 || store_members(fetch, archive, fd, members, err) < 0)
        return -1;
    if (fstat(fd, &status) < 0 || file_stamp(&status) != found.hashed_stamp)
        return err_set(err, ERR_BUSY, "%s changed while it was read; import again", archive->cached);
    return 0;
}

static int read_download(const struct archives *archives, const struct repo_file *archive, struct partial *partial,
                         struct listing *members, struct err *err)
{
    AUTO_FREE char *url = hub_file_url(archives->hub, archives->listing, archive);
    int fd = download(archives->hub, url, archive->size, partial, err) < 0 ? -1 : partial_verify(partial, err);
    if (fd < 0)
        return -1;
    progress_finished(archives->fetch->progress, archive->name, archive->size);
    if (store_members(archives->fetch, archive, fd, members, err) == 0)
        return 0;
    if (err->code == ERR_BAD_CHECKPOINT || err->code == ERR_UNSUPPORTED) /* no later pull could use the archive */
        partial_discard(partial);
    return -1;
}

/* Fills `members`, and stores them. It does neither if another pull has meanwhile stored `wanted`; or, if that is NULL,
 * it takes the list that the other pull has saved. */
static int unpack(const struct archives *archives, const struct repo_file *archive, const struct repo_file *wanted,
                  struct listing *members, struct err *err)
{
    struct fetch *fetch = archives->fetch;
    AUTO(partial) *partial = NULL; /* its lock covers the staged file and the list too */
    if (partial_open(fetch->blobs, name_shown(&fetch->name), archive, fetch->progress, &partial, err) < 0)
        return -1;
    if (!partial)
        return err_set(err, ERR_BAD_CHECKPOINT,
                       "its digest is that of a stored file, not an archive; take another tag");
    if (wanted ? partial_has_blob(fetch->blobs, wanted) : members_load(fetch->blobs, archive->digest.hex, members)) {
        progress_finished(fetch->progress, archive->name, archive->size);
    } else if ((archive->cached ? read_foreign(fetch, archive, members, err)
                                : read_download(archives, archive, partial, members, err)) < 0 ||
               members_save(fetch->blobs, archive->digest.hex, members, NULL, err) < 0) {
        partial_abandon_if_empty(partial);
        return -1;
    }
    for (size_t i = 0; archive->role == ROLE_WEIGHTS && i < members->count; i++)
        partial_set_kept(fetch->blobs, members->entries[i].digest.hex, true);
    partial_discard(partial);
    return 0;
}

uint64_t archives_claim(const struct archives *archives, enum file_role role, uint64_t *ret_room)
{
    struct blobs *blobs = archives->fetch->blobs;
    uint64_t total = 0, largest = 0, begun = 0;
    for (size_t i = 0; i < archives->manifest->archive_count; i++) {
        const struct repo_file *archive = &archives->manifest->archives[i];
        AUTO_LISTING struct listing members = { 0 };
        if (archive->role != role)
            continue;
        blobs_claim(blobs, archives->fetch->progress, archive->digest.hex);
        if (members_load(blobs, archive->digest.hex, &members))
            continue;
        total += archive->size;
        largest = MAX(largest, archive->cached ? 0 : archive->size);
        begun = MAX(begun, partial_kept_bytes(blobs, archive));
    }
    *ret_room = total + largest - begun; /* all the members, and one archive at a time */
    return total;
}

static int add_members(const struct archives *archives, const struct repo_file *archive, struct err *err)
{
    AUTO_LISTING struct listing members = { 0 };
    if (!members_load(archives->fetch->blobs, archive->digest.hex, &members) &&
        unpack(archives, archive, NULL, &members, err) < 0)
        return -1;
    struct listing *listing = archives->listing;
    size_t sorted = listing->count;
    for (const struct repo_file *member = members.entries; member < members.entries + members.count; member++) {
        /* Docker may give a chat template a layer of its own, and pack it too. */
        const struct repo_file *twin =
            listing_find(&(struct listing){ .entries = listing->entries, sorted }, member->name);
        if (twin && text_equal(twin->digest.hex, member->digest.hex))
            continue;
        struct repo_file *entry = listing_add(listing, str_of(member->name), (int64_t)member->size, err);
        if (!entry)
            return -1;
        entry->digest = member->digest;
        entry->archive = archive;
    }
    return listing_finish(listing, err);
}

int archives_list(const struct archives *archives, enum file_role role, struct err *err)
{
    for (size_t i = 0; i < archives->manifest->archive_count; i++) {
        const struct repo_file *archive = &archives->manifest->archives[i];
        if (archive->role == role && add_members(archives, archive, err) < 0)
            return err_wrap(err, "%s", archive->name);
    }
    return 0;
}

int archives_restore(const struct archives *archives, const struct repo_file *member, struct err *err)
{
    AUTO_LISTING struct listing members = { 0 };
    return unpack(archives, member->archive, member, &members, err) < 0 ? err_wrap(err, "%s", member->archive->name)
                                                                        : 0;
}

void archives_finish(const struct archives *archives)
{
    const struct listing *listing = archives->listing;
    struct blobs *blobs = archives->fetch->blobs;
    AUTO(json_object) *used = json_object_new_object();
    const char *weights = NULL;
    for (const struct repo_file *entry = listing->entries; entry < listing->entries + listing->count; entry++) {
        json_set_flag(used, entry->role == ROLE_UNUSED ? "" : entry->digest.hex, true);
        weights = entry->role == ROLE_WEIGHTS ? entry->digest.hex : weights;
    }
    for (size_t i = 0; i < archives->manifest->archive_count; i++) {
        const char *digest = archives->manifest->archives[i].digest.hex;
        AUTO_LISTING struct listing members = { 0 };
        if (!members_load(blobs, digest, &members))
            continue;
        size_t unused = 0;
        for (size_t j = 0; j < members.count; j++) {
            if (json_get(used, members.entries[j].digest.hex))
                continue;
            partial_set_kept(blobs, members.entries[j].digest.hex, false);
            unused++;
        }
        struct err ignored; /* without its list, the archive is only fetched again */
        if (unused == members.count && members_save(blobs, digest, &members, weights, &ignored) < 0)
            return;
    }
}
