/* address.h: the IP address and port at which HTTP is served. */
#pragma once

#include "base/err.h"

#include <netinet/in.h>

union address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

/* Parses [HOST:]PORT, where HOST is localhost or an IP address, or "off", which gives AF_UNSPEC. DNS is not used. */
MUST_USE int address_parse(const char *text, union address *ret, struct err *err);

/* Returns a URL such as "http://127.0.0.1:12434", to be freed. */
char *address_url(const union address *address);

bool address_is_loopback(const union address *address);

/* Returns a listening socket. */
MUST_USE int address_listen(const union address *address, struct err *err);

/* Returns the address to which a socket is bound. */
union address address_of(int socket);
