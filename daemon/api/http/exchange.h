/* exchange.h: one request and its response, whole or as a stream of events. */
#pragma once

#include "api/http/api.h"
#include "api/http/connection.h"
#include "api/http/local_call.h"

#include <microhttpd.h>

struct exchange {
    struct http_server *server;
    const struct http_api *api;     /* the API of its route */
    struct local_calls local_calls; /* abandoned once it is answered, or the client has left */
    char *model;                    /* the name that the request is about, or NULL */
    bool finished;                  /* the response is complete, and anything that is added to it is ignored */

    /* The route's own state, which is freed in a later turn of the loop than the one that finishes the exchange. */
    void *state;
    void (*free_state)(void *state);

    /* A route may set these, which are given its state. send_heartbeat sends an event in place of each keep-alive
     * comment. send_failure sends the event for an error in an open stream, and consumes the API's body for it. */
    void (*send_heartbeat)(void *state);
    void (*send_failure)(void *state, struct json_object *body);

    /* The rest is for exchange.c and httpd.c. */
    LIST_ENTRY(exchange) link;
    struct MHD_Connection *mhd;
    struct http_connection *connection;
    struct buf body;
    size_t held;
    bool received, suspended, dropped, polls_disconnect;
    bool cross_origin; /* it is from an allowed web page, and gets CORS headers */
    const char *allow; /* the HTTP methods that its path takes */

    unsigned status; /* 0 until the response can begin */
    const char *type;
    bool may_stream, streaming;
    struct buf output;
    size_t sent; /* the bytes of `output` that libmicrohttpd has taken */
    uv_timer_t keep_alive;
    uv_poll_t disconnect_poll;
};

/* For routes. */

/* Each sends a whole response, and consumes the text or the value. */
void exchange_reply(struct exchange *exchange, unsigned status, const char *type, struct buf *text);
void exchange_reply_json(struct exchange *exchange, unsigned status, struct json_object *value);

/* Each sends an error response. If a stream is already open, the error is its last event. */
void exchange_refuse(struct exchange *exchange, struct http_error error);
void exchange_fail(struct exchange *exchange, const struct err *err);

/* Events are held back until the stream is allowed. It then opens with the first event, or with a heartbeat if
 * that is slow to come, so that most failures still get an HTTP status. */
void exchange_allow_stream(struct exchange *exchange);
void exchange_send_event(struct exchange *exchange, struct json_object *value); /* consumes the value */
void exchange_end_stream(struct exchange *exchange, const char *last_data);     /* last_data may be NULL */

/* Makes a reference to a JSON value the route's state. */
void exchange_keep_json(struct exchange *exchange, struct json_object *value);

/* A parameter in the query of the request's URL, or NULL. */
const char *exchange_query(const struct exchange *exchange, const char *name);

/* Records how much memory the request now holds. If that is over a limit, refuses the request and returns false. */
MUST_USE bool exchange_hold(struct exchange *exchange, size_t bytes);

/* For the server. */

struct exchange *exchange_new(struct http_server *server, const struct http_api *api, struct MHD_Connection *mhd,
                              struct http_connection *connection);

/* A header of the request, or NULL. */
const char *exchange_header(const struct exchange *exchange, const char *name);

/* Begins the response, or suspends the connection until it can. Call it from libmicrohttpd's handler. */
enum MHD_Result exchange_respond(struct exchange *exchange);

/* Call it when libmicrohttpd is done with the request. */
void exchange_free(struct exchange *exchange);
