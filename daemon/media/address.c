/* After IANA's registries of special-purpose addresses. */
#include "media/address.h"

#include "proto/cc.h"

#include <netinet/in.h>
#include <string.h>

struct prefix {
    uint8_t bytes[16];
    int bits;
};

static const struct prefix SPECIAL_4[] = {
    { { 0 }, 8 },             /* this network */
    { { 10 }, 8 },            /* private */
    { { 100, 64 }, 10 },      /* carriers' NAT */
    { { 127 }, 8 },           /* loopback */
    { { 169, 254 }, 16 },     /* link-local */
    { { 172, 16 }, 12 },      /* private */
    { { 192, 0, 0 }, 24 },    /* protocols */
    { { 192, 0, 2 }, 24 },    /* documentation */
    { { 192, 88, 99 }, 24 },  /* relays of 6to4 */
    { { 192, 168 }, 16 },     /* private */
    { { 198, 18 }, 15 },      /* benchmarks */
    { { 198, 51, 100 }, 24 }, /* documentation */
    { { 203, 0, 113 }, 24 },  /* documentation */
    { { 224 }, 3 },           /* multicast, reserved and broadcast */
};

/* Loopback, unique local, link-local and multicast all lie outside it. */
static const struct prefix GLOBAL_6 = { { 0x20 }, 3 };

static const struct prefix SPECIAL_6[] = {
    { { 0x20, 0x01 }, 23 },             /* protocols, Teredo among them */
    { { 0x20, 0x01, 0x0d, 0xb8 }, 32 }, /* documentation */
    { { 0x3f, 0xff }, 20 },             /* documentation */
};

/* An address of IPv4 follows each. */
static const struct prefix WRAPPERS[] = {
    { { [10] = 0xff, 0xff }, 96 },      /* mapped */
    { { 0x00, 0x64, 0xff, 0x9b }, 96 }, /* NAT64 */
    { { 0x20, 0x02 }, 16 },             /* 6to4 */
};

static const struct prefix *find(const uint8_t *address, const struct prefix *prefixes, size_t count)
{
    for (const struct prefix *prefix = prefixes; prefix < prefixes + count; prefix++) {
        int whole = prefix->bits / 8, loose = 8 - prefix->bits % 8;
        if (memcmp(address, prefix->bytes, whole) == 0 && (address[whole] ^ prefix->bytes[whole]) >> loose == 0)
            return prefix;
    }
    return NULL;
}

static const uint8_t *bytes_of(const struct sockaddr *address)
{
    return address->sa_family == AF_INET ? (const uint8_t *)&((const struct sockaddr_in *)address)->sin_addr
                                         : ((const struct sockaddr_in6 *)address)->sin6_addr.s6_addr;
}

/* An IPv6 network is a /64 at the least, even where DHCPv6 has given this machine its address as a /128. */
static bool is_on_own_network(const uint8_t *address, int family, const struct ifaddrs *interfaces)
{
    size_t size = family == AF_INET ? 4 : 16, network_size = family == AF_INET ? 4 : 8;
    for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
        if (!each->ifa_addr || each->ifa_addr->sa_family != family || !each->ifa_netmask)
            continue;
        const uint8_t *own = bytes_of(each->ifa_addr), *mask = bytes_of(each->ifa_netmask);
        size_t same = 0;
        while (same < network_size && ((address[same] ^ own[same]) & mask[same]) == 0)
            same++;
        const struct sockaddr *peer = each->ifa_dstaddr; /* the far end of a tunnel, or else a broadcast address */
        if (same == network_size || (peer && peer->sa_family == family && memcmp(bytes_of(peer), address, size) == 0))
            return true;
    }
    return false;
}

static bool is_public_4(const uint8_t *address, const struct ifaddrs *interfaces)
{
    return !find(address, SPECIAL_4, COUNT(SPECIAL_4)) && !is_on_own_network(address, AF_INET, interfaces);
}

static bool is_public_6(const uint8_t *address, const struct ifaddrs *interfaces)
{
    bool global = find(address, &GLOBAL_6, 1);
    if (global && is_on_own_network(address, AF_INET6, interfaces))
        return false;
    const struct prefix *wrapper = find(address, WRAPPERS, COUNT(WRAPPERS));
    if (wrapper)
        return is_public_4(address + wrapper->bits / 8, interfaces);
    return global && !find(address, SPECIAL_6, COUNT(SPECIAL_6));
}

bool address_is_public_beside(const struct sockaddr *address, const struct ifaddrs *interfaces)
{
    if (address->sa_family == AF_INET)
        return is_public_4(bytes_of(address), interfaces);
    return address->sa_family == AF_INET6 && is_public_6(bytes_of(address), interfaces);
}

bool address_is_public(const struct sockaddr *address)
{
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0)
        return false;
    bool is_public = address_is_public_beside(address, interfaces);
    freeifaddrs(interfaces);
    return is_public;
}
