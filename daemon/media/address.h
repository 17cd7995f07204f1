/* address.h: whether an address is out on the internet, as opposed to on this machine, on its networks, or special. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

/* An IPv6 address that stands for one of IPv4 is judged as that. Other families are not public. */
bool address_is_public(const struct sockaddr *address);
