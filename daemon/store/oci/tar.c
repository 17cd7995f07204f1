#include "store/oci/tar.h"

#include "base/file.h"
#include "proto/util/json.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>

#define REPACKAGE "tell its publisher, or take another tag"

enum { BLOCK_BYTES = 1 << 20 };

struct tar {
    struct archive *reader;
    struct json_object *names; /* as keys */
    int members;
    uint64_t limit, total; /* the bytes that its files may come to, and have so far */
    uint64_t left;         /* the bytes of the current file that are unread */
    char block[BLOCK_BYTES];
};

static int report(const struct tar *tar, struct err *err)
{
    if (archive_errno(tar->reader) == EIO)
        return err_errno(err, EIO, "cannot read it");
    return err_set(err, ERR_BAD_CHECKPOINT, "it is not a whole tar archive (%.200s); " REPACKAGE,
                   archive_error_string(tar->reader) ?: "it ends early");
}

int tar_open(int fd, uint64_t size, struct tar **ret, struct err *err)
{
    AUTO(tar) *tar = xcalloc(1, sizeof *tar);
    tar->reader = must_exist(archive_read_new());
    tar->names = json_object_new_object();
    tar->limit = size * TAR_MAX_RATIO + TAR_EXTRA_BYTES;
    /* With any other status, libarchive would run a program to decompress. */
    if (archive_read_support_filter_gzip(tar->reader) != ARCHIVE_OK ||
        archive_read_support_filter_zstd(tar->reader) != ARCHIVE_OK)
        return err_set(err, ERR_UNSUPPORTED, "this system's libarchive lacks gzip or zstd; install one that has both");
    archive_read_support_format_tar(tar->reader);
    if (archive_read_open_fd(tar->reader, fd, BLOCK_BYTES) != ARCHIVE_OK)
        return report(tar, err);
    if (archive_filter_count(tar->reader) > 2) /* the file itself counts as a filter */
        return err_set(err, ERR_BAD_CHECKPOINT, "it is compressed more than once; " REPACKAGE);
    *ret = TAKE(tar);
    return 0;
}

void tar_close(struct tar *tar)
{
    if (!tar)
        return;
    archive_read_free(tar->reader);
    json_object_put(tar->names);
    free(tar);
}

static int accept_file(struct tar *tar, struct archive_entry *entry, struct tar_member *ret, struct err *err)
{
    const char *name = archive_entry_pathname(entry) ?: "";
    while (starts_with(name, "./"))
        name += 2;
    if (strlen(name) > TAR_MAX_NAME || !str_is_utf8(str_of(name)))
        return err_set(err, ERR_BAD_CHECKPOINT, "it holds a path that is over %d bytes or not UTF-8; " REPACKAGE,
                       TAR_MAX_NAME);
    bool is_link = archive_entry_hardlink(entry) || archive_entry_filetype(entry) == AE_IFLNK;
    const char *fault = !file_name_is_safe(name)                    ? "has an unsafe path"
                        : is_link                                   ? "is a link"
                        : archive_entry_filetype(entry) != AE_IFREG ? "is not a regular file"
                        : json_get(tar->names, name)                ? "comes twice"
                                                                    : NULL;
    if (fault)
        return err_set(err, ERR_BAD_CHECKPOINT, "its member \"%.200s\" %s; " REPACKAGE, name, fault);
    uint64_t size = (uint64_t)archive_entry_size(entry);
    if (size > tar->limit - tar->total)
        return err_set(err, ERR_UNSUPPORTED, "it unpacks to over %s, the limit for an archive of its size; " REPACKAGE,
                       size_text(tar->limit).text);
    json_set_flag(tar->names, name, true);
    tar->total += tar->left = size;
    *ret = (struct tar_member){ name, size };
    return 1;
}

int tar_next(struct tar *tar, struct tar_member *ret, struct err *err)
{
    for (;;) {
        struct archive_entry *entry;
        int status = archive_read_next_header(tar->reader, &entry);
        if (status == ARCHIVE_EOF)
            return 0;
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN) /* a name that is not ASCII warns, in the C locale */
            return report(tar, err);
        if (++tar->members > TAR_MAX_MEMBERS)
            return err_set(err, ERR_UNSUPPORTED, "it has over %d members; " REPACKAGE, TAR_MAX_MEMBERS);
        /* A folder with data is refused as a file, since skipping the data could take without limit. */
        if (archive_entry_filetype(entry) != AE_IFDIR || archive_entry_size(entry) != 0)
            return accept_file(tar, entry, ret, err);
    }
}

int tar_read(struct tar *tar, struct str *ret, struct err *err)
{
    size_t wanted = MIN(tar->left, sizeof tar->block);
    la_ssize_t size = archive_read_data(tar->reader, tar->block, wanted);
    if (size < 0)
        return report(tar, err);
    if (size == 0) { /* libarchive leaves out the hole at the end of a sparse file */
        memset(tar->block, 0, wanted);
        size = (la_ssize_t)wanted;
    }
    tar->left -= (uint64_t)size;
    *ret = (struct str){ tar->block, (size_t)size };
    return 0;
}
