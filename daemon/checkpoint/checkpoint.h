/* checkpoint.h: a model's tensors by name, across its files. Immutable once open, so threads may share one. */
#pragma once

#include "base/fileset.h"
#include "checkpoint/gguf/layout.h"
#include "checkpoint/tensor.h"
#include "checkpoint/zarr/unpack.h"

struct checkpoint;

/* Whether the model is a GGUF, whose config and tokenizer are inside it (gguf/gguf.h). Other weights in the same folder
 * come first. */
bool checkpoint_is_gguf(const struct fileset *files);

/* What an error calls the source of the model's dimensions. */
const char *checkpoint_config_name(const struct checkpoint *checkpoint);

/* These read the headers, and keep the files open. The first is for any checkpoint that is not a GGUF. */
MUST_USE int checkpoint_open(const struct fileset *files, struct checkpoint **ret, struct err *err);
MUST_USE int checkpoint_open_gguf(const struct fileset *files, const struct gguf_layout *const *layouts,
                                  struct checkpoint **ret, struct err *err);
MUST_USE int checkpoint_open_file(const struct fileset *files, const char *name, struct checkpoint **ret,
                                  struct err *err);  /* of safetensors */
void checkpoint_free(struct checkpoint *checkpoint); /* accepts NULL */
DEFINE_AUTO(checkpoint, checkpoint_free);

/* True of zarr arrays that have no unpacked copy yet. They are listed as floats, and cannot be read. */
bool checkpoint_needs_unpacking(const struct checkpoint *checkpoint);

/* As checkpoint_open(), having made that copy if need be. The files must have a derived folder. */
MUST_USE int checkpoint_unpack(const struct fileset *files, struct unpacking *unpacking, struct checkpoint **ret,
                               struct err *err);

/* Borrowed, or NULL. */
const struct tensor *checkpoint_find(const struct checkpoint *checkpoint, const char *name);

/* The first tensor whose name starts so, or NULL. Borrowed. */
const struct tensor *checkpoint_find_prefixed(const struct checkpoint *checkpoint, const char *prefix);

/* How many tensor-parallel shards its fused tensors were stacked from, or 0 if the index does not say. */
int64_t checkpoint_tensor_shards(const struct checkpoint *checkpoint);

/* The size of its files. */
uint64_t checkpoint_bytes(const struct checkpoint *checkpoint);
