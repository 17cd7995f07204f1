/* input.h: reads and checks the user's text, since the wire would silently replace bytes that are not UTF-8. */
#pragma once

#include "proto/util/str.h"

/* Returns NULL for UTF-8 without NUL. Otherwise returns the fault, as the rest of a sentence about the text, to be
 * freed. */
MUST_USE char *input_fault(const char *text, size_t size);

/* Removes a byte-order mark, the CR of each CRLF, and the final newline. */
void input_clean(char *text);

/* Reads the rest of a file into an empty buf, which then has a NUL at least. Errors call the file `name`. */
MUST_USE int input_read_bytes(int fd, const char *name, struct buf *out);

/* As input_read_bytes(), and then checks and cleans the text. */
MUST_USE int input_read(int fd, const char *name, char **ret);
