/* shards.h: the open files of a GGUF model, one or more, and their tensors under llama.cpp's names. */
#pragma once

#include "base/fileset.h"
#include "checkpoint/gguf/header.h"

struct gguf_shards {
    const char *name;          /* of the first file */
    struct gguf_header header; /* of the first file, which has the metadata */
    char *header_bytes;
    bool has_data;          /* false if only the headers have been fetched */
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
void gguf_shards_drop_metadata(struct gguf_shards *shards); /* frees megabytes, and keeps the tensors */
void gguf_shards_free(struct gguf_shards *shards);          /* accepts NULL */
DEFINE_AUTO(gguf_shards, gguf_shards_free);

/* Returns a borrowed tensor, or NULL. */
const struct tensor *gguf_shards_find(const struct gguf_shards *shards, const char *name);
