#include "api/http/address.h"

#include "proto/util/mem.h"
#include "proto/util/str.h"

#include <errno.h>
#include <uv.h>

int address_parse(const char *text, union address *ret, struct err *err)
{
    *ret = (union address){ .ipv6 = { 0 } };
    if (strcmp(text, "off") == 0)
        return 0;
    const char *colon = strrchr(text, ':'), *digits = colon ? colon + 1 : text;
    long port = *digits && !digits[strspn(digits, "0123456789")] ? strtol(digits, NULL, 10) : LONG_MAX;
    bool ipv6 = colon && *text == '[' && colon[-1] == ']';
    AUTO_FREE char *host = colon && !starts_with(text, "localhost:")
                               ? xstrndup(text + ipv6, (size_t)(colon - text) - 2 * ipv6)
                               : xstrdup("127.0.0.1");
    if (port > UINT16_MAX ||
        (ipv6 ? uv_ip6_addr(host, (int)port, &ret->ipv6) : uv_ip4_addr(host, (int)port, &ret->ipv4)))
        return err_set(err, ERR_INVALID_REQUEST,
                       "\"%s\" is not a port, nor an IP address with one such as 0.0.0.0:12434 or [::1]:12434", text);
    return 0;
}

char *address_url(const union address *address)
{
    char host[INET6_ADDRSTRLEN] = "";
    if (address->any.sa_family == AF_INET6) {
        uv_ip6_name(&address->ipv6, host, sizeof host);
        return xformat("http://[%s]:%d", host, ntohs(address->ipv6.sin6_port));
    }
    uv_ip4_name(&address->ipv4, host, sizeof host);
    return xformat("http://%s:%d", host, ntohs(address->ipv4.sin_port));
}

bool address_is_loopback(const union address *address)
{
    if (address->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&address->ipv6.sin6_addr);
    return ntohl(address->ipv4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

int address_listen(const union address *address, struct err *err)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) == 0 &&
        bind(fd, &address->any, sizeof *address) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    int cause = errno;
    auto_close(&fd);
    AUTO_FREE char *url = address_url(address);
    if (cause == EADDRINUSE)
        return err_set(err, ERR_BUSY, "something is already listening at %s; choose another port with --http", url);
    return err_errno(err, cause, "cannot listen at %s", url);
}

union address address_of(int socket)
{
    union address address = { .ipv6 = { 0 } };
    getsockname(socket, &address.any, &(socklen_t){ sizeof address });
    return address;
}
