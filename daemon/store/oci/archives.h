/* archives.h: turns a model's tar layers into blobs. An archive is downloaded as a partial file, verified, unpacked and
 * emptied, so it never becomes a blob itself. Another program's is verified and read where it lies. For a pull's
 * thread. */
#pragma once

#include "store/hub/fetch.h"
#include "store/hub/hub.h"
#include "store/oci/manifest.h"

struct archives {
    struct fetch *fetch;
    const struct hub *hub;
    const struct oci_manifest *manifest;
    struct listing *listing; /* of the model's files */
};

/* Claims the archives of one role, and gives the total size of those whose members are not known. `ret_room` is the
 * disk space that unpacking them takes, at least. */
uint64_t archives_claim(const struct archives *archives, enum file_role role, uint64_t *ret_room);

/* Adds the members of those archives to the listing, and unpacks each archive whose members are not known. */
MUST_USE int archives_list(const struct archives *archives, enum file_role role, struct err *err);

/* Unpacks the archive of a listed member again, since that blob is missing or damaged. */
MUST_USE int archives_restore(const struct archives *archives, const struct repo_file *member, struct err *err);

/* Once the model is whole: leaves the members that it does not use to the next collection. */
void archives_finish(const struct archives *archives);
