/* file_refs.h: finds the names of media files in a message, whether they were typed or a file was dropped on the
 * terminal. Text between backticks is code, and is skipped. */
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

/* Finds the first reference at or after the offset `from`, and returns whether there is one. */
MUST_USE bool file_ref_next(const char *text, size_t from, file_test *exists, struct file_ref *ret);

/* Returns the path that `name` stands for, literally or as a shell would read it, to be freed; or NULL. */
MUST_USE char *file_ref_find(const char *name, file_test *exists);

bool file_ref_is_link(const char *name);

/* The medium that the extension of a path or a link implies, or MEDIUM_COUNT. */
enum medium file_ref_medium(const char *name);
