#include "remote/remote_post.h"

#include "net/http_client.h"
#include "proto/util/mem.h"

enum { MAX_REMOTE_POSTS = 256, SILENT_SECONDS = 1800, MAX_WAITING_BYTES = 64 << 20 };

struct remote_post {
    uv_async_t wake;
    uv_thread_t thread;
    struct remote_post_hooks hooks;
    char *url;
    struct buf json;
    struct curl_slist *headers;
    atomic_bool cancelled;
    struct err fault; /* belongs to the thread until it has ended */

    uv_mutex_t lock; /* guards the members below */
    CURLM *multi;
    CURL *easy;
    struct buf arrived;
    long status;
    bool ended;
};

static int remote_post_count; /* used only on the loop thread */

int remote_parse_base_url(const char *text, char **ret, struct err *err)
{
    AUTO_FREE char *host = url_part(text, CURLUPART_HOST, 0);
    AUTO_FREE char *user = url_part(text, CURLUPART_USER, 0);
    if (!(starts_with(text, "http://") || starts_with(text, "https://")) || strpbrk(text, "?# ") || !host)
        return err_set(err, ERR_INVALID_REQUEST, "remote must be an address such as http://HOST:8000/v1");
    if (user)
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

static size_t on_body(char *bytes, UNUSED size_t one, size_t size, void *context)
{
    struct remote_post *post = context;
    uv_mutex_lock(&post->lock);
    bool fits = post->arrived.size < MAX_WAITING_BYTES;
    curl_easy_getinfo(post->easy, CURLINFO_RESPONSE_CODE, &post->status);
    buf_add(&post->arrived, (struct str){ bytes, size });
    uv_mutex_unlock(&post->lock);
    uv_async_send(&post->wake);
    return fits ? size : 0;
}

static CURLcode transfer(struct remote_post *post)
{
    CURL *easy = post->easy;
    curl_easy_setopt(easy, CURLOPT_POSTFIELDS, post->json.at);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, post->headers);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, (long)SILENT_SECONDS);
    http_client_trust_environment(easy);
    return http_client_run(post->multi, post->easy, &post->cancelled, 1000);
}

static void run(void *context)
{
    struct remote_post *post = context;
    CURL *easy = http_client_new(post->url, on_body, post);
    CURLM *multi = curl_multi_init();
    uv_mutex_lock(&post->lock);
    post->easy = easy;
    post->multi = multi;
    uv_mutex_unlock(&post->lock);
    CURLcode code = CURLE_OK;
    if (post->hooks.compose(post->hooks.context, &post->json, &post->fault) == 0)
        code = easy && multi ? transfer(post) : CURLE_FAILED_INIT;

    uv_mutex_lock(&post->lock);
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &post->status);
    if (code != CURLE_OK)
        err_write(&post->fault, ERR_NETWORK, "%s %s (%s); check that server and the network",
                  post->status ? "lost the connection to" : "cannot reach", post->url, curl_easy_strerror(code));
    post->multi = NULL;
    uv_mutex_unlock(&post->lock);
    curl_easy_cleanup(easy);
    curl_multi_cleanup(multi);

    uv_mutex_lock(&post->lock);
    post->ended = true;
    uv_mutex_unlock(&post->lock);
    uv_async_send(&post->wake);
}

static void on_closed(uv_handle_t *wake)
{
    AUTO_FREE struct remote_post *post = wake->data;
    remote_post_count--;
    if (atomic_load(&post->cancelled))
        err_write(&post->fault, ERR_CANCELLED, "the request was cancelled");
    post->hooks.done(post->hooks.context, post->status, post->fault.code ? &post->fault : NULL);
    uv_mutex_destroy(&post->lock);
    curl_slist_free_all(post->headers);
    free(post->url);
    buf_done(&post->json);
}

static void on_wake(uv_async_t *wake)
{
    struct remote_post *post = wake->data;
    uv_mutex_lock(&post->lock);
    AUTO_BUF struct buf bytes = post->arrived;
    post->arrived = (struct buf){ 0 };
    long status = post->status;
    bool ended = post->ended;
    uv_mutex_unlock(&post->lock);
    if (bytes.size > 0 && !atomic_load(&post->cancelled))
        post->hooks.take(post->hooks.context, status, buf_str(&bytes));
    if (ended) {
        uv_thread_join(&post->thread);
        uv_close((uv_handle_t *)wake, on_closed);
    }
}

int remote_post_start(uv_loop_t *loop, const char *url, const char *key, struct remote_post_hooks hooks,
                      struct remote_post **ret, struct err *err)
{
    if (remote_post_count == MAX_REMOTE_POSTS)
        return err_set(err, ERR_BUSY, "%d requests are with other servers, which is the limit", MAX_REMOTE_POSTS);
    AUTO_FREE struct remote_post *post = xcalloc(1, sizeof *post);
    int code = uv_async_init(loop, &post->wake, on_wake);
    if (code < 0)
        return err_errno(err, -code, "cannot forward the request");
    remote_post_count++;
    uv_mutex_init(&post->lock);
    post->wake.data = post;
    post->hooks = hooks;
    post->url = xstrdup(url);
    AUTO_FREE char *bearer =
        xformat("Authorization:%s%s", key ? " Bearer " : "", key ?: ""); /* libcurl omits it if empty */
    const char *const headers[] = { "Content-Type: application/json", "Accept: text/event-stream", "Expect:", bearer };
    for (size_t i = 0; i < COUNT(headers); i++)
        post->headers = curl_slist_append(post->headers, headers[i]);
    if ((code = uv_thread_create(&post->thread, run, post)) < 0) {
        err_write_errno(&post->fault, -code, "cannot forward the request");
        uv_close((uv_handle_t *)&post->wake, on_closed);
    }
    *ret = TAKE(post);
    return 0;
}

void remote_post_cancel(struct remote_post *post)
{
    atomic_store(&post->cancelled, true);
    uv_mutex_lock(&post->lock);
    if (post->multi)
        curl_multi_wakeup(post->multi);
    uv_mutex_unlock(&post->lock);
}
