/* manifests.h: a copy of the registry in plain files, from which it can be rebuilt. For the loop thread.
 *
 *     manifests/models/HASH   one model and its files
 *     manifests/names/HASH    one name, or one folder, and its settings
 *     manifests/generation    the number of the registry's last change whose manifests have reached the disk
 *     manifests/unsynced      the number of the last change whose manifests were written, with the id of that boot
 *     manifests/checksum      a checksum of the registry's rows when it was last opened or closed
 *
 * HASH is the SHA-256 of the model's id or of the name's key, in lower case. Each file is a line of text and a line
 * with that line's SHA-256. Only its owner can read it, since settings may hold a remote server's key.
 *
 * The loop must not wait for the disk, so a thread syncs what has been written and only then raises `generation`.
 * Until then a power cut can leave any mixture of old, new and empty manifests. A killed daemon cannot, which is why
 * `unsynced` counts until the next boot. */
#pragma once

#include "base/json.h"
#include "store/digest.h"

/* Models come first, since names refer to them. */
enum manifest_kind { MANIFEST_MODEL, MANIFEST_NAME, MANIFEST_KINDS };

struct manifests *manifests_open(const char *home);
void manifests_close(struct manifests *manifests); /* waits for the disk */
const char *manifests_home(const struct manifests *manifests);

struct digest manifest_hash(const char *key);

/* A manifest is replaced in two steps. Staging takes the disk space, and changes nothing that a reader sees. */
MUST_USE int manifest_stage(struct manifests *manifests, enum manifest_kind kind, const char *hash,
                            struct json_object *manifest, struct err *err);
MUST_USE int manifest_publish(struct manifests *manifests, enum manifest_kind kind, const char *hash, struct err *err);
void manifest_unstage(struct manifests *manifests, enum manifest_kind kind, const char *hash);

MUST_USE int manifest_delete(struct manifests *manifests, enum manifest_kind kind, const char *hash, struct err *err);

/* Gives {hash: manifest}, with null for a manifest that is damaged. Deletes any that was staged and never published. */
MUST_USE int manifests_read(struct manifests *manifests, enum manifest_kind kind, struct json_object **ret,
                            struct err *err);

/* The number of the last change that the manifests are known to hold, or -1. Any thread may call this. */
int64_t manifests_generation(const char *home);

/* Records that the manifests now hold this change, and starts to sync them. */
MUST_USE int manifests_set_generation(struct manifests *manifests, int64_t generation, struct err *err);

/* A checksum that cannot be saved is merely never matched. */
void manifests_save_checksum(const struct manifests *manifests, struct digest checksum);
bool manifests_checksum_is(const struct manifests *manifests, struct digest checksum);
