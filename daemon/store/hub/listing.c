#include "store/hub/listing.h"

#include "base/file.h"

enum { MAX_ENTRIES = 200000, MAX_NAME = 1024 };
static const int64_t MAX_SIZE = INT64_C(1) << 44;

void listing_done(struct listing *listing)
{
    free(listing->entries);
    arena_done(&listing->arena);
    *listing = (struct listing){ 0 };
}

struct repo_file *listing_add(struct listing *listing, struct str name, int64_t size, struct err *err)
{
    char *copy = arena_strndup(&listing->arena, name.at, MIN(name.size, MAX_NAME));
    if (strlen(copy) != name.size || !file_name_is_safe(copy)) {
        err_write(err, ERR_BAD_CHECKPOINT, "the repository lists the unsafe path \"%.200s\"", copy);
    } else if (size < 0 || size > MAX_SIZE) {
        err_write(err, ERR_BAD_CHECKPOINT, "the repository lists %.200s with an impossible size", copy);
    } else if (listing->count == MAX_ENTRIES) {
        err_write(err, ERR_UNSUPPORTED, "the repository has over %d files", MAX_ENTRIES);
    } else {
        GROW(listing->entries, listing->capacity, listing->count + 1);
        listing->entries[listing->count] = (struct repo_file){ .name = copy, .size = (uint64_t)size };
        return &listing->entries[listing->count++];
    }
    return NULL;
}

int listing_add_page(struct listing *listing, struct json_object *page, struct err *err)
{
    if (!json_is_array(page))
        return err_set(err, ERR_NETWORK, "the Hub's answer is not a list of files");
    for (size_t i = 0; i < json_length(page); i++) {
        struct json_object *item = json_item(page, i), *lfs = json_get(item, "lfs");
        if (strcmp(json_text(item, "type", ""), "file") != 0)
            continue;
        struct repo_file *entry = listing_add(listing, json_str(json_get(item, "path")),
                                              json_integer(lfs, "size", json_integer(item, "size", -1)), err);
        if (!entry)
            return -1;
        /* Beside `lfs`, the item's own oid is that of the pointer. */
        digest_parse(json_str(json_get(lfs ? lfs : item, "oid")), &entry->digest);
    }
    return 0;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct repo_file *)a)->name, ((const struct repo_file *)b)->name);
}

int listing_finish(struct listing *listing, struct err *err)
{
    if (listing->count)
        qsort(listing->entries, listing->count, sizeof *listing->entries, by_name);
    for (size_t i = 1; i < listing->count; i++)
        if (by_name(&listing->entries[i - 1], &listing->entries[i]) == 0)
            return err_set(err, ERR_BAD_CHECKPOINT, "the repository lists %.200s twice", listing->entries[i].name);
    return 0;
}

struct repo_file *listing_find(const struct listing *listing, const char *name)
{
    struct repo_file wanted = { .name = name };
    return listing->count ? bsearch(&wanted, listing->entries, listing->count, sizeof wanted, by_name) : NULL;
}

struct json_object *listing_describe(const struct repo_file *entry)
{
    struct json_object *file = json_set_text(NULL, "name", entry->name);
    json_set_integer(file, "size_bytes", (int64_t)entry->size);
    return json_set_text(file, "digest", entry->digest.hex);
}
