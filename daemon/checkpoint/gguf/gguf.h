/* gguf.h: a GGUF model as the checkpoint that it was converted from, so that nothing above knows llama.cpp's names.
 * The files may be headers alone (fileset_add_head()), which is enough to tell whether the model can run.
 * `layouts` lists those of every family, and ends with NULL. */
#pragma once

#include "checkpoint/gguf/layout.h"
#include "checkpoint/gguf/shards.h"

/* Lists the tensors under transformers' names. The shards own the list. */
MUST_USE int gguf_list(struct gguf_shards *shards, const struct gguf_layout *const *layouts, struct tensor **ret,
                       size_t *ret_count, struct err *err);

/* Makes config.json, and `with_text` also generation_config.json, tokenizer.json and tokenizer_config.json. */
MUST_USE int gguf_documents(const struct fileset *files, const struct gguf_layout *const *layouts, bool with_text,
                            struct fileset **ret, struct err *err);

/* What errors call those documents, since the user has no such files. */
#define GGUF_METADATA "the GGUF metadata"

/* Corrects the `file` of an error. One of those documents becomes GGUF_METADATA, and the file that the user named is
 * left out, since the caller will say that. */
void gguf_rename_file(const struct fileset *files, struct err *err);
