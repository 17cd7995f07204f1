/* oci.h: the OCI distribution protocol for one repository, in place of the Hub's. It lists a model's files, which the
 * Hub's downloader then fetches. For a pull's thread. */
#pragma once

#include "store/oci/auth.h"
#include "store/oci/manifest.h"

/* Zero it to start. */
struct oci {
    struct oci_auth auth;
    struct oci_manifest manifest;
    const char *blob_prefix; /* for a store on this machine: a blob's path without its digest */
};

/* Points `hub` at the registry of its name. `config` is the hub's own, and is filled in. All arguments are borrowed,
 * and `login` may be NULL. */
MUST_USE int oci_open(struct oci *oci, struct hub *hub, struct hub_config *config, struct json_object *variables,
                      struct json_object *login, uint64_t rate, struct err *err);

/* Lists the model's files. The listing's commit is the digest of the manifest. */
MUST_USE int oci_list(struct oci *oci, const struct hub *hub, struct listing *listing, struct err *err);

/* Fetches a small blob into an empty buf, and verifies it. */
MUST_USE int oci_get_blob(const struct oci *oci, const struct hub *hub, struct oci_blob blob, size_t limit,
                          struct buf *ret, struct err *err);

/* publisher_settings.c: Gives the settings that the manifest's layers ask for, whose values are not yet checked, and
 * sends a notice for what has no setting. */
MUST_USE int oci_publisher_settings(const struct oci *oci, const struct hub *hub, struct json_object **ret,
                                    struct err *err);

/* publisher_settings.c: The steps that need the model's `summary`: fits the context size to it, and says what takes the
 * place of a Go template. */
void oci_fit_settings(const struct oci *oci, struct json_object *summary, struct json_object *settings,
                      struct progress *progress);
