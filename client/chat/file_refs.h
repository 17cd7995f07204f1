/* file_refs.h: finds the names of media files in what a user typed, or a terminal wrote for a file that was dropped on
 * it. What is between backticks is code, and is passed over. */
#pragma once

#include "proto/cc.h"
#include "proto/names.h"

struct file_ref {
    enum { FILE_REF_FILE, FILE_REF_MISSING, FILE_REF_LINK } kind;
    enum medium medium;
    size_t begin, end; /* in the text, with any quotes and without the sentence's punctuation */
    char *path;        /* of a FILE_REF_FILE, which the caller frees; else NULL */
};

typedef bool file_test(const char *path);

/* The first one from that offset on, if there is any. */
MUST_USE bool file_ref_next(const char *text, size_t from, file_test *exists, struct file_ref *ret);

/* The file that all of `name` stands for, as it is or as a shell would read it. To be freed; NULL if there is none. */
MUST_USE char *file_ref_find(const char *name, file_test *exists);

bool file_ref_is_link(const char *name);

/* By the extension of a path or a link. MEDIUM_COUNT for any other. */
enum medium file_ref_medium(const char *name);
