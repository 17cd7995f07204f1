/* file_refs.h: finds the names of media files in what a user typed, or a terminal wrote for a file that was dropped on
 * it. What is between backticks is code, and is passed over. */
#pragma once

#include "proto/cc.h"
#include "proto/names.h"

struct mention {
    enum { MENTION_FILE, MENTION_MISSING, MENTION_LINK } kind;
    enum medium medium;
    size_t begin, end; /* in the text, with any quotes and without the sentence's punctuation */
    char *path;        /* of a MENTION_FILE, which the caller frees; else NULL */
};

typedef bool file_test(const char *path);

/* The first one from that offset on, if there is any. */
MUST_USE bool mention_next(const char *text, size_t from, file_test *exists, struct mention *ret);

/* The file that all of `name` stands for, as it is or as a shell would read it. To be freed; NULL if there is none. */
MUST_USE char *mention_find(const char *name, file_test *exists);

bool mention_is_link(const char *name);

/* By the extension of a path or a link. MEDIUM_COUNT for any other. */
enum medium mention_medium(const char *name);
