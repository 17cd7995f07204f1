/* address.h: whether an address is out on the internet, as opposed to on this machine, on its networks, or special. */
#pragma once

#include <ifaddrs.h>
#include <stdbool.h>
#include <sys/socket.h>

/* An IPv6 address that stands for one of IPv4 is judged as that. Other families are not public, and no address is if
 * this machine's interfaces cannot be listed. */
bool address_is_public(const struct sockaddr *address);

/* The same, for a machine that has these interfaces. */
bool address_is_public_beside(const struct sockaddr *address, const struct ifaddrs *interfaces);
