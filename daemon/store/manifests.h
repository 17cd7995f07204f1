/* manifests.h: a copy of the registry in plain files, from which it can be rebuilt.
 *
 *     manifests/models/HASH   one model and its files
 *     manifests/names/HASH    one name, or one folder, and its settings
 *     manifests/generation    the number of the last change of the registry that the others hold
 *
 * HASH is the SHA-256 of the model's id or of the name's key, in lower case. A manifest is a line of JSON and a line
 * with that line's SHA-256. Only its owner can read it, since settings may hold a remote server's key. Nothing here
 * waits for the disk: a manifest that a power cut damages is written again from the registry. */
#pragma once

#include "base/json.h"
#include "store/digest.h"

/* Models come first, since names refer to them. */
enum manifest_kind { MANIFEST_MODEL, MANIFEST_NAME, MANIFEST_KINDS };

struct digest manifest_hash(const char *key);

/* A manifest is replaced in two steps. The first takes the disk space, and changes nothing that a reader sees. */
MUST_USE int manifest_stage(const char *home, enum manifest_kind kind, const char *hash, struct json_object *manifest,
                            struct err *err);
MUST_USE int manifest_publish(const char *home, enum manifest_kind kind, const char *hash, struct err *err);
void manifest_unstage(const char *home, enum manifest_kind kind, const char *hash);

MUST_USE int manifest_delete(const char *home, enum manifest_kind kind, const char *hash, struct err *err);

/* Gives {hash: manifest}, with null for a manifest that is damaged. Deletes any that was staged and never published. */
MUST_USE int manifests_read(const char *home, enum manifest_kind kind, struct json_object **ret, struct err *err);

/* Returns -1 if the file is missing or damaged. */
int64_t manifests_generation(const char *home);
MUST_USE int manifests_set_generation(const char *home, int64_t generation, struct err *err);
