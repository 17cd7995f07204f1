/* exchange.h: one request and its response, whole or as a stream of events. */
#pragma once

#include "api/http/api.h"
#include "api/http/connection.h"
#include "api/http/local_call.h"

#include <microhttpd.h>

struct exchange {
    struct http_server *server;
    const struct http_api *api;     /* that of its route */
    struct local_calls local_calls; /* abandoned once it is answered, or the client has left */
    char *model;                    /* the name that the request is about, or NULL */
    bool finished;                  /* nothing more can be added to the response, and what is tried is passed over */

    /* Its route's. They last until a later turn of the loop. */
    void *state;
    void (*free_state)(void *state);

    /* The rest is for exchange.c and httpd.c. */
    LIST_ENTRY(exchange) link;
    struct MHD_Connection *mhd;
    struct http_connection *connection;
    struct buf body;
    size_t held;
    bool received, suspended, dropped, polls_disconnect;
    bool cross_origin; /* from a page that is allowed */
    const char *allow; /* the methods of its path */

    unsigned status; /* 0 until the response can begin */
    const char *type;
    bool may_stream, streaming;
    struct buf output;
    size_t sent; /* of the outbox */
    uv_timer_t keep_alive;
    uv_poll_t disconnect_poll;
};

/* For routes. */

/* Consumes the text, or the value. */
void exchange_reply(struct exchange *exchange, unsigned status, const char *type, struct buf *text);
void exchange_reply_json(struct exchange *exchange, unsigned status, struct json_object *value);

/* With an error's status, or if a stream has been opened as its last event. */
void exchange_refuse(struct exchange *exchange, struct http_error error);
void exchange_fail(struct exchange *exchange, const struct err *err);

/* Events are kept back until the stream is allowed. It then opens with the first, or with a comment if that is slow to
 * come, so that most failures still get a status. */
void exchange_allow_stream(struct exchange *exchange);
void exchange_send_event(struct exchange *exchange, struct json_object *value); /* consumes it */
void exchange_end_stream(struct exchange *exchange, const char *last_data);     /* which may be NULL */

/* Counts the memory that the request holds, in place of what was counted before, or refuses it and returns false. */
MUST_USE bool exchange_hold(struct exchange *exchange, size_t bytes);

/* For the server. */

struct exchange *exchange_new(struct http_server *server, const struct http_api *api, struct MHD_Connection *mhd,
                              struct http_connection *connection);

/* A header of the request, or NULL. */
const char *exchange_header(const struct exchange *exchange, const char *name);

/* From libmicrohttpd's handler: begins the response, or waits until it can. */
enum MHD_Result exchange_respond(struct exchange *exchange);

/* When libmicrohttpd is done with it. */
void exchange_free(struct exchange *exchange);
