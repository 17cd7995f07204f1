/* A tar layer. Whatever it holds, each member has a safe name of its own, and gives exactly its size. */
#include "base/file.h"
#include "store/hub/listing.h"
#include "store/oci/tar.h"

#include <stdio.h>
#include <sys/mman.h>

enum { MAX_READ = 4 << 20 }; /* a few bytes may stand for far more */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A mutated header would otherwise always be refused for its checksum. */
static void fix_checksums(char *tar, size_t size)
{
    enum { BLOCK = 512, CHECKSUM_AT = 148, CHECKSUM_SIZE = 8, MAGIC_AT = 257 };
    for (char *header = tar; size >= BLOCK; header += BLOCK, size -= BLOCK) {
        if (!starts_with(header + MAGIC_AT, "ustar"))
            continue;
        unsigned sum = 0;
        memset(header + CHECKSUM_AT, ' ', CHECKSUM_SIZE);
        for (size_t i = 0; i < BLOCK; i++)
            sum += (uint8_t)header[i];
        snprintf(header + CHECKSUM_AT, CHECKSUM_SIZE, "%06o", sum);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct err err;
    AUTO_BUF struct buf input = { 0 };
    buf_add(&input, (struct str){ (const char *)data, size });
    fix_checksums(input.at, size);
    AUTO_CLOSE int fd = memfd_create("tar", 0);
    if (file_write_at(fd, buf_str(&input), 0, &err) < 0)
        abort();
    AUTO(tar) *tar = NULL;
    if (tar_open(fd, size, &tar, &err) < 0)
        return 0;
    AUTO_LISTING struct listing members = { 0 };
    struct tar_member member;
    uint64_t total = 0;
    while (tar_next(tar, &member, &err) > 0) {
        if (!listing_add(&members, str_of(member.name), (int64_t)member.size, &err) ||
            listing_finish(&members, &err) < 0 || member.size > size * TAR_MAX_RATIO + TAR_EXTRA_BYTES)
            abort();
        struct str bytes;
        for (uint64_t left = member.size; left; left -= bytes.size) {
            if (tar_read(tar, &bytes, &err) < 0 || (total += bytes.size) > MAX_READ)
                return 0;
            if (!bytes.size || bytes.size > left)
                abort();
        }
    }
    return 0;
}
