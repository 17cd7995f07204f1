#include "store/oci/members.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>

enum { MAX_LIST = 32 << 20 };

/* NULL unless it is intact. */
static struct json_object *read_list(const struct blobs *blobs, const char *digest)
{
    AUTO_FREE char *path = blobs_path(blobs, digest, BLOB_MEMBERS);
    AUTO_BUF struct buf text = { 0 };
    struct json_object *list = NULL;
    struct err ignored;
    if (file_read(path, MAX_LIST, &text, &ignored) < 0 || text.size < DIGEST_SHA256)
        return NULL;
    struct str body = { text.at + DIGEST_SHA256, text.size - DIGEST_SHA256 };
    return starts_with(text.at, digest_sha256(body).hex) && json_parse(body, &list, &ignored) == 0 ? list : NULL;
}

bool members_load(const struct blobs *blobs, const char *digest, struct listing *ret)
{
    AUTO(json_object) *list = read_list(blobs, digest);
    const struct json_object *files = json_get(list, "files");
    struct err ignored;
    bool intact = list;
    for (size_t i = 0; intact && i < json_length(files); i++) {
        const struct json_object *file = json_item(files, i);
        struct repo_file *entry =
            listing_add(ret, json_str(json_get(file, "name")), json_integer(file, "size_bytes", -1), &ignored);
        intact = entry && digest_parse(json_str(json_get(file, "digest")), &entry->digest);
    }
    if (intact && listing_finish(ret, &ignored) == 0)
        return true;
    listing_done(ret);
    return false;
}

int members_save(const struct blobs *blobs, const char *digest, const struct listing *members, const char *kept_with,
                 struct err *err)
{
    AUTO(json_object) *list = json_set_text(NULL, "kept_with", kept_with ?: "");
    struct json_object *files = json_add_array(list, "files");
    for (size_t i = 0; i < members->count; i++)
        json_object_array_add(files, listing_describe(&members->entries[i]));
    const char *body = json_object_to_json_string_ext(list, JSON_C_TO_STRING_PLAIN);
    AUTO_FREE char *text = xformat("%s%s", digest_sha256(str_of(body)).hex, body);
    AUTO_FREE char *path = blobs_path(blobs, digest, BLOB_MEMBERS);
    AUTO_FREE char *folder = blobs_path(blobs, "", BLOB_MEMBERS);
    if (file_make_folders(folder, err) < 0)
        return -1;
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return fd < 0 ? err_errno(err, errno, "cannot create %s", path) : file_write_at(fd, str_of(text), 0, err);
}

static bool is_stored(const struct blobs *blobs, const struct json_object *owner, const char *key)
{
    struct digest digest;
    return digest_parse(json_str(json_get(owner, key)), &digest) && blobs_exists(blobs, digest.hex, BLOB_WHOLE);
}

void members_collect(struct blobs *blobs)
{
    AUTO(json_object) *digests = json_object_new_object();
    blobs_list(blobs, BLOB_MEMBERS, digests);
    json_object_object_foreach (digests, digest, nothing) {
        AUTO(json_object) *list = read_list(blobs, digest);
        const struct json_object *files = json_get(list, "files");
        bool kept = is_stored(blobs, list, "kept_with");
        for (size_t i = 0; !kept && i < json_length(files); i++)
            kept = is_stored(blobs, json_item(files, i), "digest");
        if (!kept)
            blobs_delete_members(blobs, digest);
    }
}
