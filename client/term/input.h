/* input.h: text that the user gives. It is checked here, since the wire would quietly mend what is not UTF-8. */
#pragma once

#include "proto/cc.h"

/* NULL for UTF-8 without NUL. Else why not, as the rest of a sentence about the text, which the caller frees. */
MUST_USE char *input_fault(const char *text, size_t size);

/* Takes away what editors differ in: a byte-order mark, the CR of each CRLF, and the final newline. */
void input_clean(char *text);

/* All that is left of a file, with a NUL after it. Messages call it `name`. */
MUST_USE int input_read_bytes(int fd, const char *name, char **ret, size_t *ret_size);

/* The same as text, checked and cleaned. */
MUST_USE int input_read(int fd, const char *name, char **ret);
