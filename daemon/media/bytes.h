/* bytes.h: adds a media file's bytes to a buf. These fail where buf_add() would abort for want of memory. */
#pragma once

#include "base/err.h"
#include "proto/util/str.h"

MUST_USE int bytes_refuse_size(size_t limit, struct err *err);

/* The buf must stay within `limit` bytes. */
MUST_USE int bytes_add(struct buf *buf, struct str bytes, size_t limit, struct err *err);

/* Accepts either alphabet, with or without padding, and with any white space. */
bool bytes_is_base64(struct str text);

/* Decodes a text that bytes_is_base64() accepts. */
MUST_USE int bytes_add_base64(struct buf *buf, struct str text, size_t limit, struct err *err);
