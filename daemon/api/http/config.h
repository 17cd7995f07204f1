/* config.h: the HTTP server's settings, from flags and moed.conf. */
#pragma once

#include "api/http/address.h"

/* Each text is NULL if it was not given. */
struct http_config {
    union address address; /* AF_UNSPEC for no HTTP */
    char *hosts, *origins; /* patterns, with commas between */
    char *key;
    char *default_model, *default_infill_model;
    double timeout_seconds; /* 0 for none */
};
