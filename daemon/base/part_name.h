/* part_name.h: the names of a split GGUF's files, STEM-00001-of-00003.gguf and so on. */
#pragma once

#include "proto/paths.h"
#include "proto/util/str.h"

/* A parsed name, which borrows its text. A name of another form counts as part 1 of 1, and is all stem. */
struct part_name {
    struct str stem;
    int number, count;  /* from 1 */
    const char *suffix; /* ".gguf" in the name's own letter case, or empty if it is not split */
};

struct part_name part_name_parse(const char *name);

/* The name of another of the parts, to be freed. */
char *part_name_of(const struct part_name *part, int number);

/* Whether the file is surely not a model: one that publishers put beside a model, or the hidden file that macOS
 * leaves. */
bool part_name_is_auxiliary(const char *name);
