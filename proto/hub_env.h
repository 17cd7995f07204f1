/* hub_env.h: the environment variables that shape a pull. A daemon does not see the exports of the user's shell, so a
 * client sends those that are set as `pull`'s option `env`, which replaces the daemon's own values of all of them. */
#pragma once

#include "proto/cc.h"

/* The arguments for a function that takes one of these lists. */
#define VARIABLES(list) list, COUNT(list)

static const char *const HUB_VARIABLES[] = {
    /* who is asking */
    "HF_TOKEN",
    "HUGGING_FACE_HUB_TOKEN",
    "HF_TOKEN_PATH",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN",
    /* where the Hub and its cache are */
    "HF_ENDPOINT",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HUGGINGFACE_HUB_CACHE",
    "HF_HUB_OFFLINE",
    "XDG_CACHE_HOME",
    "HOME",
    /* where the registries are */
    "MOE_DOCKER_ENDPOINT",
    "MOE_OLLAMA_ENDPOINT",
    "MOE_TOKEN_HOST",
    /* how to get there */
    "http_proxy",
    "https_proxy",
    "HTTPS_PROXY",
    "all_proxy",
    "ALL_PROXY",
    "no_proxy",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
};

/* The option `env` of `discover` and `import`: where other programs keep their models. */
static const char *const IMPORT_VARIABLES[] = {
    "HOME",          "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "HF_HOME",       "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE",
    "OLLAMA_MODELS", "MODELS_PATH",    "LLAMA_CACHE",     "LMSTUDIO_HOME",
};
