#include "net/http_client.h"

#include "proto/names.h"

#include <pthread.h>
#include <stdlib.h>

static void start_library(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

void http_client_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_library);
}

CURL *http_client_new(void)
{
    http_client_init();
    CURL *easy = curl_easy_init();
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "moed/" MOE_VERSION);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, 1L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); /* leave a name lookup that hangs to end by itself */
#endif
    return easy;
}

void http_client_trust_environment(CURL *easy)
{
    const char *path = getenv("CURL_CA_BUNDLE");
    if (!path || !*path)
        path = getenv("SSL_CERT_FILE");
    if (path && *path)
        curl_easy_setopt(easy, CURLOPT_CAINFO, path);
}

CURLcode http_client_run(CURLM *multi, CURL *easy, const atomic_bool *cancelled, int poll_ms)
{
    int running = 1;
    curl_multi_add_handle(multi, easy);
    while (!(cancelled && *cancelled) && curl_multi_perform(multi, &running) == CURLM_OK && running)
        curl_multi_poll(multi, NULL, 0, poll_ms, NULL);
    const CURLMsg *message = curl_multi_info_read(multi, &running);
    CURLcode code = message ? message->data.result : CURLE_ABORTED_BY_CALLBACK;
    curl_multi_remove_handle(multi, easy);
    return code;
}
