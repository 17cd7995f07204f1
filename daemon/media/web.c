#include "media/web.h"

#include "media/bytes.h"
#include "media/cancel.h"
#include "net/http_client.h"
#include "proto/util/mem.h"

struct visit {
    const struct web_rules *rules;
    struct buf *body;
    CURL *easy;
    bool blocked; /* an address was not allowed */
    struct err fault;
};

/* What is judged is what is connected to, so neither a redirect nor a name that changes its address gets round it. */
static curl_socket_t on_socket(void *context, UNUSED curlsocktype purpose, struct curl_sockaddr *to)
{
    struct visit *visit = context;
    if (!visit->rules->allows || visit->rules->allows(&to->addr))
        return socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol);
    visit->blocked = true;
    return CURL_SOCKET_BAD;
}

static size_t on_body(char *bytes, UNUSED size_t one, size_t size, void *context)
{
    struct visit *visit = context;
    return bytes_add(visit->body, (struct str){ bytes, size }, visit->rules->max_bytes, &visit->fault) < 0 ? 0 : size;
}

static void set_options(const struct visit *visit)
{
    CURL *easy = visit->easy;
    curl_easy_setopt(easy, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(easy, CURLOPT_MAXREDIRS, (long)HTTP_CLIENT_MAX_REDIRECTS);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, on_socket);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, visit);
    if (visit->rules->allows)
        curl_easy_setopt(easy, CURLOPT_PROXY, "");
    http_client_trust_environment(easy);
    curl_easy_setopt(easy, CURLOPT_MAXFILESIZE_LARGE, (curl_off_t)visit->rules->max_bytes);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, visit->rules->max_ms);
    curl_easy_setopt(easy, CURLOPT_ACCEPT_ENCODING, ""); /* all that libcurl has */
    curl_easy_setopt(easy, CURLOPT_FAILONERROR, 1L);
}

static CURLcode transfer(struct visit *visit, const atomic_bool *cancelled)
{
    CURLM *multi = curl_multi_init();
    CURLcode code = http_client_run(multi, visit->easy, cancelled, CANCEL_POLL_MS);
    curl_multi_cleanup(multi);
    return cancel_check(cancelled, &visit->fault) < 0 ? CURLE_ABORTED_BY_CALLBACK : code;
}

/* Of the latest hop, to be freed. */
static char *host_of(CURL *easy)
{
    char *url = NULL;
    curl_easy_getinfo(easy, CURLINFO_EFFECTIVE_URL, &url);
    AUTO_FREE char *host = url_part(url, CURLUPART_HOST, 0);
    return xstrndup(host ?: "the server", 255);
}

static int judge(const struct visit *visit, CURLcode code, struct err *err)
{
    AUTO_FREE char *host = host_of(visit->easy);
    long status = 0;
    curl_easy_getinfo(visit->easy, CURLINFO_RESPONSE_CODE, &status);
    if (visit->fault.code)
        return err_copy(err, &visit->fault);
    if (code == CURLE_OK && status / 100 == 2)
        return 0;
    if (code == CURLE_OK || code == CURLE_HTTP_RETURNED_ERROR)
        return err_set(err, ERR_NETWORK, "%s answered with HTTP %ld; check the URL, or send the file itself", host,
                       status);
    if (code == CURLE_COULDNT_CONNECT && visit->blocked)
        return err_set(err, ERR_INVALID_REQUEST,
                       "%s is not at a public address; send the file itself, or allow it with `media-urls = any` in "
                       "moed.conf",
                       host);
    if (code == CURLE_FILESIZE_EXCEEDED)
        return bytes_refuse_size(visit->rules->max_bytes, err);
    if (code == CURLE_URL_MALFORMAT && status == 0)
        return err_set(err, ERR_INVALID_REQUEST, "the URL is malformed; check it, and percent-encode any spaces");
    if (code == CURLE_UNSUPPORTED_PROTOCOL && status / 100 == 3)
        return err_set(err, ERR_NETWORK, "the URL redirects to one that is not of HTTP; send the file itself");
    bool unreached =
        code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_CONNECT || code == CURLE_OPERATION_TIMEDOUT;
    return err_set(
        err, ERR_NETWORK, "cannot fetch from %s (%s); check the URL and the network, or send the file itself%s", host,
        curl_easy_strerror(code),
        unreached && visit->rules->allows ? ". A proxy is used only with `media-urls = any` in moed.conf" : "");
}

int web_get(const char *url, const struct web_rules *rules, const atomic_bool *cancelled, struct buf *body,
            struct err *err)
{
    struct visit visit = { .rules = rules, .body = body };
    visit.easy = http_client_new(url, on_body, &visit);
    if (!visit.easy)
        return err_set(err, ERR_INTERNAL, "cannot start libcurl");
    set_options(&visit);
    int status = judge(&visit, transfer(&visit, cancelled), err);
    curl_easy_cleanup(visit.easy);
    return status;
}
