/* listing.h: the files of one commit of a repository, as the Hub or its cache lists them. */
#pragma once

#include "base/json.h"
#include "proto/util/mem.h"
#include "store/digest.h"

struct repo_file {
    const char *name;
    uint64_t size;
    struct digest digest;  /* empty if it is not known: the Hub hides some of a gated repository's */
    const char *cached;    /* where the Hugging Face cache or another program would have it, or NULL */
    uint64_t hashed_stamp; /* file_stamp() of that file, if `digest` was computed from it */
    bool needs_repair;     /* the store's blob was found damaged or unreadable */
    enum file_role {
        ROLE_UNUSED,
        ROLE_METADATA, /* small, and needed to judge the model */
        ROLE_WEIGHTS,
    } role;
    const struct repo_file *archive; /* the tar layer that holds it, or NULL */
};

/* Zero it to start. */
struct listing {
    struct digest commit;
    struct repo_file *entries;
    size_t count, capacity;
    struct arena arena;
};

#define AUTO_LISTING __attribute__((cleanup(listing_done)))
void listing_done(struct listing *listing);

/* Returns the new entry, which moves at the next call, or NULL for an unsafe name, an absurd size or too many. */
struct repo_file *listing_add(struct listing *listing, struct str name, int64_t size, struct err *err);

/* Adds the files on one page of the Hub's answer. */
MUST_USE int listing_add_page(struct listing *listing, struct json_object *page, struct err *err);

/* Ends the adding: sorts the files by name, and refuses a name that comes twice. */
MUST_USE int listing_finish(struct listing *listing, struct err *err);

/* Finds a file in a finished listing, or returns NULL. */
struct repo_file *listing_find(const struct listing *listing, const char *name);

/* {name, size_bytes, digest}, to be released. */
struct json_object *listing_describe(const struct repo_file *entry);
