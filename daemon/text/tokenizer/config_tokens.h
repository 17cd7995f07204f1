/* config_tokens.h: the tokens that transformers adds to tokenizer.json's from tokenizer_config.json,
 * special_tokens_map.json and added_tokens.json. */
#pragma once

#include "base/fileset.h"

/* Appends them to `added`, which is tokenizer.json's list, in that list's form. They are in the order in which new ones
 * get their ids, and one that is there already comes again with its new flags. Errors name the file. */
MUST_USE int config_tokens_append(const struct fileset *files, struct json_object *added, struct err *err);
