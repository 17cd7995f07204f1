#include "store/hub/partial.h"

#include "base/file.h"
#include "store/verify.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>

/* Ranges are bounded because the Hub's CDN refuses to send a huge file in one piece. */
enum { SMALLEST_RANGE = 1 << 20, LARGEST_RANGE = 64 << 20, FEWEST_RANGES = 8, LARGEST_RECORD = 2 << 20 };

/* The record's layout on disk. It is rewritten in place, which needs no space when the disk is full. */
struct record {
    uint64_t size;
    uint64_t is_weights;
    char model[512], file[256];
    uint32_t done[]; /* bytes, for each range */
};

struct partial {
    struct blobs *blobs;
    const struct repo_file *entry;
    struct progress *progress;
    int fd, record_fd; /* the second holds the lock */
    struct record *record;
    uint64_t done, saved;
    struct hasher *hasher;
};

static uint64_t range_size(uint64_t size)
{
    return MIN(MAX(howmany(size, FEWEST_RANGES), SMALLEST_RANGE), LARGEST_RANGE);
}

static size_t range_count(uint64_t size)
{
    return size / range_size(size) + (size % range_size(size) != 0);
}

static size_t record_size(uint64_t size)
{
    return sizeof(struct record) + range_count(size) * sizeof(uint32_t);
}

static struct span range_gap(const struct record *record, size_t range)
{
    uint64_t start = range * range_size(record->size);
    return (struct span){ start + record->done[range], MIN(start + range_size(record->size), record->size) };
}

/* NULL if there is none, or it makes no sense. */
static struct record *read_record(const struct blobs *blobs, const char *digest, uint64_t *ret_done)
{
    AUTO_FREE char *path = blobs_path(blobs, digest, BLOB_RECORD);
    AUTO_BUF struct buf bytes = { 0 };
    struct err ignored;
    if (file_read(path, LARGEST_RECORD, &bytes, &ignored) < 0 || bytes.size < sizeof(struct record))
        return NULL;
    struct record *record = (struct record *)bytes.at;
    if (bytes.size != record_size(record->size))
        return NULL;
    uint64_t done = 0;
    for (size_t range = 0; range < range_count(record->size); range++) {
        struct span gap = range_gap(record, range);
        if (gap.first > gap.end)
            return NULL;
        done += record->done[range];
    }
    record->model[sizeof record->model - 1] = record->file[sizeof record->file - 1] = 0;
    *ret_done = done;
    return (struct record *)TAKE(bytes.at);
}

static int save(struct partial *partial, struct err *err)
{
    partial->saved = partial->done;
    return file_write_at(partial->record_fd, (struct str){ (char *)partial->record, record_size(partial->entry->size) },
                         0, err);
}

static int start_over(struct partial *partial, struct err *err)
{
    uint64_t size = partial->entry->size;
    memset(partial->record->done, 0, range_count(size) * sizeof(uint32_t));
    partial->done = 0;
    hasher_free(partial->hasher);
    partial->hasher = hasher_new(strlen(partial->entry->digest.hex), size);
    if (ftruncate(partial->fd, 0) < 0 || ftruncate(partial->record_fd, (off_t)record_size(size)) < 0)
        return err_errno(err, errno, "cannot write it");
    return save(partial, err);
}

static int lock(struct partial *partial, struct err *err)
{
    const struct repo_file *entry = partial->entry;
    AUTO_FREE char *path = blobs_path(partial->blobs, entry->digest.hex, BLOB_RECORD);
    partial->record_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (partial->record_fd < 0)
        return err_errno(err, errno, "cannot create %s", path);
    while (flock(partial->record_fd, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK)
            return err_errno(err, errno, "cannot lock %s", path);
        uint64_t done = 0;
        free(read_record(partial->blobs, entry->digest.hex, &done));
        progress_update(partial->progress, entry->name, done, entry->size);
        if (progress_sleep(partial->progress, PROGRESS_TICK_MS, err) < 0)
            return -1;
    }
    return 0;
}

static int resume(struct partial *partial, const char *model, struct err *err)
{
    const struct repo_file *entry = partial->entry;
    AUTO_FREE char *path = blobs_path(partial->blobs, entry->digest.hex, BLOB_PARTIAL);
    AUTO_FREE struct record *old =
        access(path, F_OK) == 0 ? read_record(partial->blobs, entry->digest.hex, &partial->done) : NULL;
    partial->fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (partial->fd < 0)
        return err_errno(err, errno, "cannot create %s", path);

    bool resumed = old && old->size == entry->size;
    struct record *record = partial->record = resumed ? TAKE(old) : xcalloc(1, record_size(entry->size));
    record->size = entry->size;
    record->is_weights = entry->role == ROLE_WEIGHTS;
    snprintf(record->model, sizeof record->model, "%s", model);
    snprintf(record->file, sizeof record->file, "%s", entry->name);
    partial->hasher = hasher_new(strlen(entry->digest.hex), entry->size);
    return resumed ? save(partial, err) : start_over(partial, err);
}

bool partial_has_blob(const struct blobs *blobs, const struct repo_file *entry)
{
    return blobs_has(blobs, entry->digest.hex, entry->size) &&
           (!entry->needs_repair || verify_saved_state(blobs, entry->digest.hex, NULL) == BLOB_INTACT);
}

int partial_open(struct blobs *blobs, const char *model, const struct repo_file *entry, struct progress *progress,
                 struct partial **ret, struct err *err)
{
    AUTO(partial) *partial = xcalloc(1, sizeof *partial);
    *partial = (struct partial){ blobs, entry, progress, .fd = -1, .record_fd = -1 };
    *ret = NULL;
    if (lock(partial, err) < 0)
        return -1;
    if (partial_has_blob(blobs, entry))
        return 0;
    if (resume(partial, model, err) < 0)
        return -1;
    progress_update(progress, entry->name, partial->done, entry->size);
    *ret = TAKE(partial);
    return 0;
}

void partial_close(struct partial *partial)
{
    if (!partial)
        return;
    struct err ignored; /* the last record that was saved still holds */
    if (partial->record && partial->done != partial->saved)
        save(partial, &ignored);
    auto_close(&partial->fd);
    auto_close(&partial->record_fd);
    hasher_free(partial->hasher);
    free(partial->record);
    free(partial);
}

void partial_abandon_if_empty(struct partial *partial)
{
    struct err ignored;
    if (partial->done)
        return;
    partial->record->is_weights = false;
    save(partial, &ignored);
}

void partial_discard(struct partial *partial)
{
    struct err ignored; /* the collection deletes the file in any case */
    partial->record->is_weights = false;
    start_over(partial, &ignored);
}

void partial_set_kept(const struct blobs *blobs, const char *digest, bool kept)
{
    AUTO_FREE char *path = blobs_path(blobs, digest, BLOB_RECORD);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    uint64_t is_weights = kept;
    struct err ignored; /* a record is only a hint */
    if (fd >= 0)
        (void)!file_write_at(fd, (struct str){ (char *)&is_weights, sizeof is_weights },
                             offsetof(struct record, is_weights), &ignored);
}

uint64_t partial_done(const struct partial *partial)
{
    return partial->done;
}

struct span partial_gap(const struct partial *partial, uint64_t from)
{
    uint64_t size = partial->entry->size;
    for (size_t range = from / range_size(size); range < range_count(size); range++) {
        struct span gap = range_gap(partial->record, range);
        if (MAX(gap.first, from) < gap.end)
            return gap;
    }
    return (struct span){ size, size };
}

int partial_write(struct partial *partial, uint64_t offset, struct str bytes, struct err *err)
{
    uint64_t size = partial->entry->size, end = MIN(offset + bytes.size, size);
    for (size_t range = offset / range_size(size); range * range_size(size) < end; range++) {
        struct span gap = range_gap(partial->record, range);
        if (gap.first < offset || gap.first >= MIN(gap.end, end))
            continue;
        struct str wanted = { bytes.at + (gap.first - offset), MIN(gap.end, end) - gap.first };
        if (file_write_at(partial->fd, wanted, gap.first, err) < 0)
            return -1;
        partial->record->done[range] += (uint32_t)wanted.size;
        partial->done += wanted.size;
    }
    return 0;
}

static int discard(struct partial *partial, struct err *err)
{
    if (start_over(partial, err) < 0)
        return -1;
    return err_set(
        err, ERR_BAD_CHECKPOINT,
        "it does not match its hash, and was discarded; pull again, and if that fails too, tell its publisher");
}

int partial_poll(struct partial *partial, struct err *err)
{
    const struct repo_file *entry = partial->entry;
    if (partial->done != partial->saved && progress_is_due(partial->progress)) {
        if (save(partial, err) < 0)
            return -1;
        /* Start the writeback now, so that the sync at the end is short. */
        sync_file_range(partial->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
        progress_update(partial->progress, entry->name, partial->done, entry->size);
    }
    if (progress_check_cancel(partial->progress, err) < 0)
        return -1;
    uint64_t unbroken = partial_gap(partial, partial->hasher->done).first;
    if (hasher_step(partial->hasher, partial->fd, unbroken, err) < 0) /* after a power cut it may be too short */
        return err->code == ERR_BAD_CHECKPOINT ? discard(partial, err) : -1;
    return partial->hasher->done < unbroken;
}

int partial_verify(struct partial *partial, struct err *err)
{
    for (int more = 1; more;)
        if ((more = partial_poll(partial, err)) < 0)
            return -1;
    if (strcmp(hasher_end(partial->hasher).hex, partial->entry->digest.hex) != 0)
        return discard(partial, err);
    if (ftruncate(partial->fd, (off_t)partial->entry->size) < 0)
        return err_errno(err, errno, "cannot store it");
    return save(partial, err) < 0 ? -1 : partial->fd;
}

/* `fd` is the file at `path`. */
static int rename_to_blob(const struct partial *partial, const char *path, int fd, struct err *err)
{
    const char *digest = partial->entry->digest.hex;
    AUTO_FREE char *to = blobs_path(partial->blobs, digest, BLOB_WHOLE);
    if (fdatasync(fd) < 0 || rename(path, to) < 0)
        return err_errno(err, errno, "cannot store it");
    struct stat status;
    if (fstat(fd, &status) == 0)
        verify_save_state(partial->blobs, digest, BLOB_INTACT, &status);
    return 0;
}

int partial_finish(struct partial *partial, struct err *err)
{
    AUTO_FREE char *path = blobs_path(partial->blobs, partial->entry->digest.hex, BLOB_PARTIAL);
    return partial_verify(partial, err) < 0 ? -1 : rename_to_blob(partial, path, partial->fd, err);
}

int partial_adopt(struct blobs *blobs, const char *model, const struct repo_file *entry, const char *path,
                  struct progress *progress, struct err *err)
{
    if (verify_saved_state(blobs, entry->digest.hex, NULL) == BLOB_INTACT)
        return 0;
    AUTO(partial) *partial = xcalloc(1, sizeof *partial);
    *partial = (struct partial){ blobs, entry, progress, .fd = -1, .record_fd = -1 };
    /* A blob that was there before gets no record, or a pull that fails would have it collected. */
    bool is_new = !blobs_exists(blobs, entry->digest.hex, BLOB_WHOLE);
    if (is_new && (lock(partial, err) < 0 || resume(partial, model, err) < 0))
        return -1;
    uint64_t size;
    AUTO_CLOSE int fd = file_open(path, &size, err);
    return fd < 0 || rename_to_blob(partial, path, fd, err) < 0 ? -1 : 1;
}

bool partial_link(struct partial *partial, const char *path, const struct stat *hashed)
{
    const char *digest = partial->entry->digest.hex;
    AUTO_FREE char *to = blobs_path(partial->blobs, digest, BLOB_WHOLE);
    AUTO_FREE char *staged = blobs_path(partial->blobs, digest, BLOB_STAGED);
    struct stat before, linked;
    if (stat(path, &before) < 0 || file_stamp(&before) != file_stamp(hashed) ||
        linkat(AT_FDCWD, path, AT_FDCWD, staged, AT_SYMLINK_FOLLOW) < 0)
        return false;
    bool renamed = rename(staged, to) == 0;
    unlink(staged); /* rename() leaves both names if they are one file */
    if (!renamed)
        return false;
    /* The link itself moves the change time, so only the modification time can show a write in between. */
    if (stat(to, &linked) == 0 && linked.st_ino == hashed->st_ino && linked.st_mtim.tv_sec == hashed->st_mtim.tv_sec &&
        linked.st_mtim.tv_nsec == hashed->st_mtim.tv_nsec)
        verify_save_state(partial->blobs, digest, BLOB_INTACT, &linked);
    return true;
}

uint64_t partial_kept_bytes(const struct blobs *blobs, const struct repo_file *entry)
{
    AUTO(json_object) *begun = partial_describe(blobs, entry->digest.hex);
    return MIN(entry->size, (uint64_t)json_integer(begun, "done_bytes", 0));
}

struct json_object *partial_describe(const struct blobs *blobs, const char *digest)
{
    uint64_t done = 0;
    AUTO_FREE struct record *record = read_record(blobs, digest, &done);
    if (!record || !record->is_weights)
        return NULL;
    struct json_object *row = json_object_new_object();
    json_set_text(row, "model", record->model);
    json_set_text(row, "file", record->file);
    json_set_integer(row, "done_bytes", (int64_t)(verify_is_usable(blobs, digest, record->size) ? record->size : done));
    json_set_integer(row, "total_bytes", (int64_t)record->size);
    return row;
}
