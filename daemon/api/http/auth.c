#include "api/http/auth.h"

#include "proto/util/mem.h"
#include "store/digest.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <openssl/crypto.h>

static bool is_listed(const char *patterns, const char *text)
{
    AUTO_FREE char *copy = xstrdup(patterns ?: "");
    char *rest;
    for (char *pattern = strtok_r(copy, ", ", &rest); pattern; pattern = strtok_r(NULL, ", ", &rest))
        if (strcasecmp(pattern, text) == 0 || (!strchr(pattern, '[') && fnmatch(pattern, text, FNM_CASEFOLD) == 0))
            return true;
    return false;
}

/* Guards against DNS rebinding: a web page can have its own name resolve to this machine, and so be of the same origin.
 * It cannot do that with an IP address, or with localhost. */
static bool is_known_host(const char *patterns, const char *header)
{
    bool ipv6 = *header == '[';
    AUTO_FREE char *host = xstrndup(header + ipv6, strcspn(header + ipv6, ipv6 ? "]" : ":"));
    struct in6_addr ignored;
    return inet_pton(ipv6 ? AF_INET6 : AF_INET, host, &ignored) == 1 || strcasecmp(host, "localhost") == 0 ||
           is_listed(patterns, host) || is_listed(patterns, header);
}

struct http_error auth_check_source(const struct http_config *config, const struct auth_headers *given)
{
    if (given->host && !is_known_host(config->hosts, given->host))
        return (struct http_error){
            403, "host_not_allowed", "This Host is not allowed; use an IP address, or add it to http-hosts in moed.conf"
        };
    if (given->origin && !is_listed(config->origins, given->origin))
        return (
            struct http_error){ 403, "origin_not_allowed",
                                "This Origin is not allowed; if you trust it, add it to http-origins in moed.conf" };
    if (given->origin)
        return (struct http_error){ 0 };

    /* A page's images and scripts send no Origin. Nor do its forms in old browsers, and those can send JSON as text. */
    if (given->fetch_site &&
        (strcmp(given->fetch_site, "cross-site") == 0 || strcmp(given->fetch_site, "same-site") == 0))
        return (struct http_error){ 403, "origin_not_allowed", "A web page may not link to this server, or embed it" };
    if (given->content_type && starts_with_nocase(given->content_type, "text/plain"))
        return (struct http_error){ 415, NULL, "Content-Type must be application/json" };
    return (struct http_error){ 0 };
}

/* Digests are compared, so that the time taken reveals neither the key's bytes nor its length. */
static bool is_key(const struct http_config *config, const char *text)
{
    if (!text)
        return false;
    struct digest theirs = digest_sha256(str_of(text + strspn(text, " "))), ours = digest_sha256(str_of(config->key));
    return CRYPTO_memcmp(theirs.hex, ours.hex, DIGEST_SHA256) == 0;
}

struct http_error auth_check_key(const struct http_config *config, const struct auth_headers *given)
{
    static const char SCHEME[] = "Bearer ";
    if (!config->key && !given->from_owner)
        return (struct http_error){ 401, "invalid_api_key",
                                    "With no API key set, moed serves only the user who runs it. To serve others, set "
                                    "api-key-file in its moed.conf, and send that key as `Authorization: Bearer KEY`" };
    if (!config->key)
        return (struct http_error){ 0 };
    bool has_bearer = given->authorization && starts_with_nocase(given->authorization, SCHEME);
    const char *bearer = has_bearer ? given->authorization + strlen(SCHEME) : NULL;
    if (!bearer && !given->key)
        return (struct http_error){ 401, "invalid_api_key",
                                    "You didn't provide an API key. Send it as `Authorization: Bearer KEY`" };
    if (!is_key(config, bearer) && !is_key(config, given->key)) /* Claude Code may fill in both headers */
        return (struct http_error){ 401, "invalid_api_key",
                                    "Incorrect API key provided. It is moed's api-key setting" };
    return (struct http_error){ 0 };
}
