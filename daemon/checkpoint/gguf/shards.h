/* shards.h: the one or more files of a GGUF model, open, with their tensors under the names that they have there. */
#pragma once

#include "base/fileset.h"
#include "checkpoint/gguf/header.h"

struct gguf_shards {
    const char *name;          /* of the first file */
    struct gguf_header header; /* that file's, which has the metadata */
    char *header_bytes;
    bool has_data;          /* and not the headers alone */
    struct tensor *tensors; /* sorted by name */
    size_t count, capacity;
    int *fds, file_count;
    uint64_t bytes;
    struct arena arena;
};

/* Whether there is a GGUF model among the files. */
bool gguf_is_present(const struct fileset *files);

/* Refuses files that hold several models. Messages name the file. */
MUST_USE int gguf_shards_open(const struct fileset *files, struct gguf_shards **ret, struct err *err);
void gguf_shards_drop_metadata(struct gguf_shards *shards); /* which is megabytes; the tensors stay */
void gguf_shards_free(struct gguf_shards *shards);          /* accepts NULL */
DEFINE_AUTO(gguf_shards, gguf_shards_free);

/* Borrowed, or NULL. */
const struct tensor *gguf_shards_find(const struct gguf_shards *shards, const char *name);
