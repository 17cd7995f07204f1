/* address.h: where HTTP is served. */
#pragma once

#include "base/err.h"

#include <netinet/in.h>

union address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

/* [HOST:]PORT, where HOST is localhost or an IP address; or "off", which gives AF_UNSPEC. No name is looked up. */
MUST_USE int address_parse(const char *text, union address *ret, struct err *err);

/* Such as "http://127.0.0.1:12434", to be freed. */
char *address_url(const union address *address);

bool address_is_loopback(const union address *address);

/* Returns a listening socket. */
MUST_USE int address_listen(const union address *address, struct err *err);

/* That to which a socket is bound. */
union address address_of(int socket);
