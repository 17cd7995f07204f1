/* foreign.h: the models that other programs keep on this machine. Their stores are only ever read, and never trusted.
 * Everything here blocks. */
#pragma once

#include "store/name.h"
#include "store/oci/manifest.h"

enum { FOREIGN_MAX_MODELS = 4096, FOREIGN_MAX_INDEX = 4 << 20 };

struct foreign_model;
struct foreign_scan;

/* A program whose store moed reads. */
struct foreign_program {
    const char *key;   /* as the option `from` spells it */
    const char *title; /* as messages do */
    void (*scan)(struct foreign_scan *scan);
};

extern const struct foreign_program foreign_ollama, foreign_docker, foreign_lm_studio, foreign_llama_cpp,
    foreign_hf_cache;

/* Gives a finished listing in which each file has its `cached` path. `manifest` starts as zero. */
typedef int foreign_list_fn(const struct foreign_model *model, struct listing *listing, struct oci_manifest *manifest,
                            struct err *err);

struct foreign_model {
    const struct foreign_program *program;
    const char *name;  /* canonical, unless there is a fault. Empty if the fault is a whole store's */
    const char *path;  /* of its manifest, its folder or its file */
    const char *fault; /* why it cannot be listed, or NULL */
    foreign_list_fn *list;
    const char *blob_prefix; /* a blob's path without its digest, if the model has an OCI manifest */
    bool is_repository;      /* its files are a Hub repository's, among which the name's label picks */
};

/* Zero it to start. */
struct foreign_scan {
    struct json_object *variables;         /* borrowed */
    const struct foreign_program *program; /* whose store is being read */
    struct foreign_model *models;
    size_t count, capacity;
    struct arena arena;
};

#define AUTO_FOREIGN_SCAN __attribute__((cleanup(foreign_scan_done)))
void foreign_scan_done(struct foreign_scan *scan);

/* Gives the program with this key, or NULL for a NULL key. */
MUST_USE int foreign_program_named(const char *key, const struct foreign_program **ret, struct err *err);

/* Finds the models of one program, or of all for NULL, in the folders that IMPORT_VARIABLES lead to. */
void foreign_scan_run(struct foreign_scan *scan, struct json_object *variables, const struct foreign_program *only);

/* Lists a model's files, or fails with its fault. */
foreign_list_fn foreign_list;

/* Fails unless one of the model's files can be read and has its listed size. */
MUST_USE int foreign_check_file(const struct foreign_model *model, const struct repo_file *entry, struct err *err);

/* Fails, for a file that does not match its digest. */
MUST_USE int foreign_refuse_digest(const struct repo_file *entry, struct err *err);

/* The rest is for the programs' own files. */

/* Copies the model's texts, and sets its program. A name that moed cannot have becomes a fault. */
void foreign_add(struct foreign_scan *scan, struct foreign_model model);
void foreign_add_fault(struct foreign_scan *scan, const char *name, const char *path, const struct err *fault);

/* Whether a store's folder, which may be NULL, is there and can be read. One that cannot be read is added as a
 * fault. */
bool foreign_has_store(struct foreign_scan *scan, const char *root);

/* Returns a sorted array of the paths under `root` that match a shell pattern, relative to `root`. A folder's ends
 * with a slash. */
struct json_object *foreign_glob(const char *root, const char *pattern);

/* Reads a JSON file of up to FOREIGN_MAX_INDEX bytes, and gives its SHA-256. The error names the file. */
MUST_USE int foreign_read_json(const char *path, struct json_object **ret, struct digest *ret_digest, struct err *err);

/* As foreign_read_json(), for a file that must have this digest. */
MUST_USE int foreign_read_verified(const char *path, const struct digest *digest, struct json_object **ret,
                                   struct err *err);

/* As oci_manifest_read(), with the files' paths among the model's blobs. */
MUST_USE int foreign_list_layers(const struct foreign_model *model, const struct json_object *document,
                                 struct listing *listing, struct oci_manifest *manifest, struct err *err);

/* Returns moed's name for REPOSITORY[:TAG] at a registry's host, to be freed. */
char *foreign_registry_name(const char *host, const char *reference);

/* repository.c: Adds each model in a folder that holds a Hub repository's files. `revision` is NULL for main. */
void foreign_add_repository(struct foreign_scan *scan, const char *repo, const char *revision, const char *folder);

/* hf_cache.c: Adds the models of a folder that is laid out as huggingface_hub's cache. */
void foreign_add_hub_cache(struct foreign_scan *scan, const char *root);
