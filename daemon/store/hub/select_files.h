/* select_files.h: which of a repository's files a model needs. These functions give entries their roles. */
#pragma once

#include "base/fileset.h"
#include "store/hub/listing.h"

#define CHOICE_CONFIG "config.json"

/* Whether it has a config and weights in safetensors or zarr. */
bool choice_has_original(const struct listing *listing);

/* Refuses a repository in which no model could be found. Afterwards it is known to have CHOICE_CONFIG. */
MUST_USE int choose_metadata(struct listing *listing, struct err *err);

/* What a model needs to see and hear, if the config in `files` says that it does. */
MUST_USE int choose_senses(struct listing *listing, const struct fileset *files, struct err *err);

/* Whether the weights are zarr arrays. Their files are chosen by name, and else choose_shards() applies. */
bool choice_is_zarr(const struct listing *listing);

/* `names` is a list. One that the repository lacks is passed over: whoever reads the model says what is missing. */
MUST_USE int choose_named(struct listing *listing, struct json_object *names, enum entry_role role, struct err *err);

/* `metadata` holds the files that choose_metadata() chose. */
MUST_USE int choose_shards(struct listing *listing, const struct fileset *metadata, struct err *err);
