/* vocabulary.h: a GGUF's tokenizer and chat templates, as the files that transformers keeps them in. */
#pragma once

#include "base/fileset.h"
#include "checkpoint/gguf/header.h"

/* Adds tokenizer.json and tokenizer_config.json. The message does not name the file. */
MUST_USE int gguf_add_vocabulary(const struct gguf_header *header, struct fileset *documents, struct err *err);
