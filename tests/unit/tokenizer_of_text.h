/* tokenizer_of_text.h: opens a tokenizer.json that is held in memory, for the tests and the fuzzer. */
#pragma once

#include "proto/util/mem.h"
#include "text/tokenizer/tokenizer.h"

#include <sys/mman.h>

MUST_USE static inline int tokenizer_of_text(struct str text, struct tokenizer **ret, struct err *err)
{
    AUTO_CLOSE int fd = memfd_create("tokenizer.json", MFD_CLOEXEC);
    if (fd < 0 || write(fd, text.at, text.size) != (ssize_t)text.size)
        abort();
    AUTO_FREE char *path = xformat("/proc/self/fd/%d", fd);
    AUTO(fileset) *files = fileset_new();
    fileset_add(files, "tokenizer.json", path);
    return tokenizer_open(files, ret, err);
}
