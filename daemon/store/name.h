/* name.h: the spellings of a model's name. Parsing looks at neither the registry nor the disk. */
#pragma once

#include "base/err.h"
#include "proto/util/str.h"

#include <limits.h>

enum name_kind {
    NAME_HUB,  /* hf.co/ORG/NAME[:QUANT][@REVISION] */
    NAME_WORD, /* a tag, or a model's id or the start of it */
    NAME_PATH,
};

enum { NAME_MAX_WORD = 96, NAME_MAX_LABEL = 255, NAME_MAX_REVISION = 128 };

struct name {
    enum name_kind kind;
    char canonical[PATH_MAX]; /* the same for all spellings of a name, except for letter case */
    char repo[2 * NAME_MAX_WORD + 2];
    char label[NAME_MAX_LABEL + 1];       /* what follows the colon, if anything but "latest" does */
    char revision[NAME_MAX_REVISION + 1]; /* "main" unless one is given */
    char id[72];                          /* "sha256:" and lower-case digits, if a word could be the start of an id */
};

/* A malformed name is an invalid_request; one of a kind that is reserved or cannot run is unsupported. */
MUST_USE int name_parse(const char *text, struct name *ret, struct err *err);

/* Respells a Hub name's repository as `repo`, if they differ in letter case alone. */
void name_adopt_case(struct name *name, const char *repo);

/* As name_adopt_case(), for the label. Returns whether the two matched. */
bool name_adopt_label(struct name *name, struct str label);
