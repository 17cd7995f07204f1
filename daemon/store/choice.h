/* choice.h: which of a repository's files a model needs. Both functions give entries their roles. */
#pragma once

#include "base/fileset.h"
#include "store/listing.h"

#define CHOICE_CONFIG "config.json"

/* Refuses a repository in which no model could be found. Afterwards it is known to have CHOICE_CONFIG. */
MUST_USE int choose_metadata(struct listing *listing, struct err *err);

/* `metadata` holds the files that choose_metadata() chose. */
MUST_USE int choose_weights(struct listing *listing, const struct fileset *metadata, struct err *err);
