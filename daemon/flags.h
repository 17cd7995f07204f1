/* flags.h: moed's command line, and moed.conf. */
#pragma once

#include "api/http/config.h"
#include "residency/device.h"

struct flags {
    char *socket, *home; /* owned */
    struct device_options device;
    struct http_config http; /* its texts are owned */
    double idle_seconds;     /* negative if it was not given */
    bool check, check_registry, check_gpu, help, version;
};

extern const char flags_usage[];

/* Fills in every default. Call flags_done() whether or not it fails. */
MUST_USE int flags_parse(int argc, char **argv, struct flags *ret, struct err *err);
void flags_done(struct flags *flags);

/* Bytes, or a number with a unit. K, M, G and T, alone or with "iB", are powers of 1024; with "B", of 1000. */
MUST_USE int flags_parse_size(const char *text, uint64_t *ret, struct err *err);
