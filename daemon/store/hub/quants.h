/* quants.h: the GGUF models of a repository, each one file or the parts of a split one, and which of them a name means.
 * It goes by the files' names alone. */
#pragma once

#include "store/hub/listing.h"

struct quant {
    const char *first; /* the path of its first file, whether or not that is listed */
    struct str stem;   /* that, without its number and ".gguf" */
    struct str name;   /* as "Q4_K_M"; it may be empty */
    int parts, listed; /* files that it should have, and has */
    uint64_t bytes;
    bool hidden; /* only the name of one of its files picks it */
};

/* The smallest comes first. The functions that pick and name them need at least one. */
struct quants {
    struct quant *each;
    size_t count, capacity;
    struct arena arena;
};

#define AUTO_QUANTS __attribute__((cleanup(quants_done)))

struct quants quants_list(const struct listing *listing);
void quants_done(struct quants *quants);

/* The one that a label means, or for an empty label the default. A miss or a tie is answered with the choices. */
MUST_USE int quants_pick(const struct quants *quants, const char *label, const struct quant **ret, struct err *err);

/* The plainest label that picks it. */
struct str quants_label(const struct quants *quants, const struct quant *quant);

/* "Q4_K_M (1.2 GB), Q8_0 (2.1 GB)", cut to fit an error, to be freed. It leaves out `except`, which may be NULL. */
char *quants_text(const struct quants *quants, const struct quant *except);
