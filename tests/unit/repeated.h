/* repeated.h: long inputs for the tests of text. */
#pragma once

#include "proto/util/str.h"

static inline struct buf repeated(const char *text, size_t times)
{
    struct buf run = { 0 };
    while (times-- > 0)
        buf_add(&run, str_of(text));
    return run;
}
