#include "remote/remote_post.h"

#include "base/mem.h"
#include "net/http_client.h"

enum { MAX_RELAYS = 256, CONNECT_SECONDS = 15, SILENT_SECONDS = 1800, MAX_WAITING_BYTES = 64 << 20 };

struct relay {
    uv_async_t wake;
    uv_thread_t thread;
    struct relay_hooks hooks;
    char *url;
    struct buf json;
    struct curl_slist *headers;
    atomic_bool cancelled;
    struct err fault; /* the thread's, until it has ended */

    uv_mutex_t lock; /* for the rest */
    CURLM *multi;
    CURL *easy;
    struct buf arrived;
    long status;
    bool ended;
};

static int relay_count; /* the loop's */

DEFINE_AUTO(Curl_URL, curl_url_cleanup);

static bool has_part(CURLU *parts, CURLUPart which)
{
    char *text = NULL;
    bool has = curl_url_get(parts, which, &text, 0) == CURLUE_OK;
    curl_free(text);
    return has;
}

int relay_parse_base(const char *text, char **ret, struct err *err)
{
    AUTO(Curl_URL) *parts = curl_url();
    if (!(starts_with(text, "http://") || starts_with(text, "https://")) || strpbrk(text, "?# ") ||
        curl_url_set(parts, CURLUPART_URL, text, 0) != CURLUE_OK)
        return err_set(err, ERR_INVALID_REQUEST, "remote must be an address such as http://HOST:8000/v1");
    if (has_part(parts, CURLUPART_USER))
        return err_set(err, ERR_INVALID_REQUEST, "remote would show its password; give a remote_key instead");
    size_t size = strlen(text);
    while (text[size - 1] == '/')
        size--;
    AUTO_FREE char *base = xformat("%.*s", (int)size, text);
    if (ends_with(base, "/completions"))
        return err_set(err, ERR_INVALID_REQUEST, "remote must end before the route, as http://HOST:8000/v1 does");
    *ret = xformat("%s%s", base, strchr(strchr(base, '/') + 2, '/') ? "" : "/v1");
    return 0;
}

static size_t on_body(char *bytes, __attribute__((unused)) size_t one, size_t size, void *context)
{
    struct relay *relay = context;
    uv_mutex_lock(&relay->lock);
    bool fits = relay->arrived.size < MAX_WAITING_BYTES;
    curl_easy_getinfo(relay->easy, CURLINFO_RESPONSE_CODE, &relay->status);
    buf_add(&relay->arrived, (struct str){ bytes, size });
    uv_mutex_unlock(&relay->lock);
    uv_async_send(&relay->wake);
    return fits ? size : 0;
}

static void describe_request(struct relay *relay, CURL *easy)
{
    curl_easy_setopt(easy, CURLOPT_URL, relay->url);
    curl_easy_setopt(easy, CURLOPT_POSTFIELDS, relay->json.at);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, relay->headers);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, relay);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, (long)SILENT_SECONDS);
    http_client_trust_environment(easy);
}

static CURLcode transfer(struct relay *relay)
{
    describe_request(relay, relay->easy);
    return http_client_run(relay->multi, relay->easy, &relay->cancelled, 1000);
}

static void run(void *context)
{
    struct relay *relay = context;
    CURL *easy = http_client_new();
    CURLM *multi = curl_multi_init();
    uv_mutex_lock(&relay->lock);
    relay->easy = easy;
    relay->multi = multi;
    uv_mutex_unlock(&relay->lock);
    CURLcode code = CURLE_OK;
    if (relay->hooks.compose(relay->hooks.context, &relay->json, &relay->fault) == 0)
        code = easy && multi ? transfer(relay) : CURLE_FAILED_INIT;

    uv_mutex_lock(&relay->lock);
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &relay->status);
    if (code != CURLE_OK)
        err_write(&relay->fault, ERR_NETWORK, "%s %s (%s); check that server and the network",
                  relay->status ? "lost the connection to" : "cannot reach", relay->url, curl_easy_strerror(code));
    relay->multi = NULL;
    uv_mutex_unlock(&relay->lock);
    curl_easy_cleanup(easy);
    curl_multi_cleanup(multi);

    uv_mutex_lock(&relay->lock);
    relay->ended = true;
    uv_mutex_unlock(&relay->lock);
    uv_async_send(&relay->wake);
}

static void on_closed(uv_handle_t *wake)
{
    AUTO_FREE struct relay *relay = wake->data;
    relay_count--;
    if (atomic_load(&relay->cancelled))
        err_write(&relay->fault, ERR_CANCELLED, "the request was cancelled");
    relay->hooks.done(relay->hooks.context, relay->status, relay->fault.code ? &relay->fault : NULL);
    uv_mutex_destroy(&relay->lock);
    curl_slist_free_all(relay->headers);
    free(relay->url);
    buf_done(&relay->json);
}

static void on_wake(uv_async_t *wake)
{
    struct relay *relay = wake->data;
    uv_mutex_lock(&relay->lock);
    AUTO_BUF struct buf bytes = relay->arrived;
    relay->arrived = (struct buf){ 0 };
    long status = relay->status;
    bool ended = relay->ended;
    uv_mutex_unlock(&relay->lock);
    if (bytes.size > 0 && !atomic_load(&relay->cancelled))
        relay->hooks.take(relay->hooks.context, status, buf_str(&bytes));
    if (ended) {
        uv_thread_join(&relay->thread);
        uv_close((uv_handle_t *)wake, on_closed);
    }
}

int relay_start(uv_loop_t *loop, const char *url, const char *key, struct relay_hooks hooks, struct relay **ret,
                struct err *err)
{
    if (relay_count == MAX_RELAYS)
        return err_set(err, ERR_BUSY, "%d requests are with other servers, which is the limit", MAX_RELAYS);
    AUTO_FREE struct relay *relay = xcalloc(1, sizeof *relay);
    int code = uv_async_init(loop, &relay->wake, on_wake);
    if (code < 0)
        return err_errno(err, -code, "cannot forward the request");
    relay_count++;
    uv_mutex_init(&relay->lock);
    relay->wake.data = relay;
    relay->hooks = hooks;
    relay->url = xstrdup(url);
    AUTO_FREE char *bearer = xformat("Authorization:%s%s", key ? " Bearer " : "", key ?: ""); /* empty is none */
    const char *const headers[] = { "Content-Type: application/json", "Accept: text/event-stream", "Expect:", bearer };
    for (size_t i = 0; i < COUNT(headers); i++)
        relay->headers = curl_slist_append(relay->headers, headers[i]);
    if ((code = uv_thread_create(&relay->thread, run, relay)) < 0) {
        err_write_errno(&relay->fault, -code, "cannot forward the request");
        uv_close((uv_handle_t *)&relay->wake, on_closed);
    }
    *ret = TAKE(relay);
    return 0;
}

void relay_cancel(struct relay *relay)
{
    atomic_store(&relay->cancelled, true);
    uv_mutex_lock(&relay->lock);
    if (relay->multi)
        curl_multi_wakeup(relay->multi);
    uv_mutex_unlock(&relay->lock);
}
