/* manifest.h: reads an OCI manifest or index of a model, in the format of Docker, ModelPack or Ollama. A layer's name
 * is only ever a key of the listing: blobs are stored under their digests. */
#pragma once

#include "store/hub/listing.h"

enum { OCI_MAX_MANIFEST = 4 << 20, OCI_MAX_INDEX_ENTRIES = 256, OCI_MAX_LAYERS = 4096 };

/* A blob that a manifest names. The digest is empty if there is none. */
struct oci_blob {
    struct digest digest;
    uint64_t size;
};

/* What a manifest holds beside the model's files. */
struct oci_manifest {
    bool is_gguf; /* all the listed files are its weights, and have that role */
    struct oci_blob docker_config, jinja_template, ollama_params, ollama_system;
    bool has_go_template, has_messages, has_projector;

    /* The tar layers that may hold more of its files, in the listing's arena. The large ones have the role of weights.
     */
    struct repo_file *archives;
    size_t archive_count;
};

bool oci_manifest_is_index(const struct json_object *document);

/* Picks an index's first manifest that is marked as a model's, or else its first that is no attestation. Returns how
 * many of that kind there are. */
MUST_USE int oci_manifest_pick(const struct json_object *index, struct digest *ret, struct err *err);

/* Adds the model's files to the listing, and finishes that. An image that is no model is `unsupported`. */
MUST_USE int oci_manifest_read(const struct json_object *document, struct listing *listing, struct oci_manifest *ret,
                               struct err *err);

/* Once the archives' members are listed: if some are a GGUF model, the listing is made to hold just that. */
MUST_USE int oci_manifest_take_gguf(struct oci_manifest *manifest, struct listing *listing, struct err *err);
