/* http_client.h: the use of libcurl that pulls, media links and forwarding have in common. For any thread. */
#pragma once

#include <curl/curl.h>
#include <stdatomic.h>

/* Starts libcurl, once. That is not done at start-up, since a daemon that fetches nothing need not hold TLS's tables.
 */
void http_client_init(void);

/* A handle with the options that every transfer of ours has, or NULL. */
CURL *http_client_new(void);

/* Trusts the certificates that CURL_CA_BUNDLE, or else SSL_CERT_FILE, names in the daemon's own environment. libcurl
 * reads neither. */
void http_client_trust_environment(CURL *easy);

/* Runs one transfer to its end. `cancelled`, which may be NULL, is checked every `poll_ms` and after
 * curl_multi_wakeup(), and gives CURLE_ABORTED_BY_CALLBACK. */
CURLcode http_client_run(CURLM *multi, CURL *easy, const atomic_bool *cancelled, int poll_ms);
