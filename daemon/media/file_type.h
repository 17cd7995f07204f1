/* file_type.h: what a file is, by its first bytes. */
#pragma once

#include "base/err.h"
#include "proto/mime.h"
#include "proto/util/str.h"

struct file_type {
    const char *name; /* "a GIF", or NULL if it is not recognised; ffmpeg may then still know it */
    enum media_decoder decoder;
};

struct file_type file_type_of(struct str file);

/* Fails, saying what the file is and what is `wanted` instead. */
MUST_USE int file_type_refuse(struct str file, const char *wanted, struct err *err);
