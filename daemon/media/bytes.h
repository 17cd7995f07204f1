/* bytes.h: a file's bytes in a buf. There may be too many for buf_add() alone, which aborts if memory runs out. */
#pragma once

#include "base/err.h"
#include "proto/util/str.h"

MUST_USE int bytes_refuse_size(size_t limit, struct err *err);

/* The buf must stay within `limit` bytes. */
MUST_USE int bytes_add(struct buf *buf, struct str bytes, size_t limit, struct err *err);

/* In either alphabet, with or without padding, and with any white space. */
bool bytes_is_base64(struct str text);

/* Decodes a text that passes that test. */
MUST_USE int bytes_add_base64(struct buf *buf, struct str text, size_t limit, struct err *err);
