/* config.h: where the Hub is, how to reach it and who is asking, read from variables as huggingface_hub and curl do. */
#pragma once

#include "base/json.h"
#include "proto/hub_env.h"

/* Any but `endpoint` may be NULL. */
struct hub_config {
    char *endpoint; /* with no final slash */
    char *token;    /* fit for a header */
    char *token_source;
    char *cache; /* the Hugging Face cache's folder */
    char *http_proxy, *https_proxy, *no_proxy;
    char *certificates;
    bool offline;
    bool loopback_is_direct; /* no proxy is used for it, since a login may go there unencrypted */
};

/* Keeps a pull with these variables from reading a token file. Another user could otherwise name any file that the
 * daemon can read, and have it sent to a server of their own. */
void hub_config_forbid_token_file(struct json_object *variables);

/* Gives a checked copy of a request's `env` or, if none was `given`, the daemon's own variables. `names` are
 * those that the method reads. For the loop thread. */
MUST_USE int hub_config_variables(const char *const *names, size_t count, bool given, struct json_object *env,
                                  struct json_object **ret, struct err *err);

/* The path that a variable gives, or else `leaf` in `folder`. To be freed, and NULL if `folder` is unknown too. */
char *hub_config_path(struct json_object *variables, const char *variable, const char *folder, const char *leaf);

/* The Hugging Face cache's folder, to be freed, or NULL. */
char *hub_config_cache(struct json_object *variables);

/* Returns just the proxies and the certificates, which serve for registries too. */
struct hub_config hub_config_route(struct json_object *variables);

/* Reads the token's file, so it blocks. Call hub_config_done() even if it fails. */
MUST_USE int hub_config_read(struct json_object *variables, struct hub_config *ret, struct err *err);
void hub_config_done(struct hub_config *config);
