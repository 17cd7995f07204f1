/* select_files.h: which of a repository's files a model needs. These functions give entries their roles. */
#pragma once

#include "base/fileset.h"
#include "store/hub/listing.h"
#include "store/name.h"
#include "store/progress.h"

#define CONFIG_FILE "config.json"

/* Whether it has a config and weights in safetensors or zarr. */
bool select_has_original(const struct listing *listing);

/* Selects the config, the tokenizer and the templates, as far as they are listed. */
MUST_USE int select_small_files(struct listing *listing, struct err *err);

/* Fails if the only CONFIG_FILE that is listed is inside a folder. */
MUST_USE int select_refuse_nested(const struct listing *listing, struct err *err);

/* Selects those and the index of the weights. It refuses a repository in which no model could be found. Afterwards it
 * is known to have CONFIG_FILE. */
MUST_USE int select_metadata(struct listing *listing, struct err *err);

/* Selects the files for image, video and audio input, if the config in `files` calls for them. */
MUST_USE int select_mm_files(struct listing *listing, const struct fileset *files, struct err *err);

/* Whether the weights are zarr arrays. Their files are chosen by name, and else select_shards() applies. */
bool select_is_zarr(const struct listing *listing);

/* `names` is a list. One that the repository lacks is passed over: whoever reads the model says what is missing. */
MUST_USE int select_named(struct listing *listing, struct json_object *names, enum file_role role, struct err *err);

/* `metadata` holds the files that select_metadata() chose. `unused` has a key for each shard that is left out. */
MUST_USE int select_shards(struct listing *listing, const struct fileset *metadata, struct json_object *unused,
                           struct err *err);

/* select_gguf.c: Returns 1 if it has given one GGUF model's files the role of weights, and 0 if the functions above
 * apply instead. A choice that the name did not spell out is announced, and the label takes on the repository's letter
 * case. `stored` is the path of a file that the name stands for now, or empty. */
MUST_USE int select_gguf(struct listing *listing, struct name *name, const char *stored, struct progress *progress,
                         struct err *err);
