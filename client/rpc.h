/* rpc.h: a connection to the daemon, on which moe waits for one answer at a time. */
#pragma once

#include "proto/names.h"
#include "proto/util/json.h"

struct rpc {
    int fd; /* -1 while there is no connection */
    struct wire_reader reader;
    uint32_t last_id;
    struct json_object *info; /* the daemon's answer to `info`; NULL if there is no daemon */
    char *error;              /* "code: message", if the daemon refused the last request */
};

void rpc_free(struct rpc *rpc);
DEFINE_AUTO(rpc, rpc_free);

/* Connects to a daemon that we can work with, and starts one if need be. */
MUST_USE int rpc_open(struct rpc **ret);

/* Connects to whatever daemon is running. If none is, `info` is NULL. */
MUST_USE int rpc_open_existing(struct rpc **ret);

/* Connects again, as rpc_open() does, if the connection has been lost. */
MUST_USE int rpc_reconnect(struct rpc *rpc);

/* Tells the user what to do if the daemon is of another version. Fails if it is of another protocol too. */
int rpc_check_version(const struct rpc *rpc);

/* `on_delta` gets each delta, and NULL about ten times a second while none comes. False cancels the request. */
struct listener {
    bool (*on_delta)(void *context, struct json_object *delta);
    void *context;
};

/* Every function that sends a request takes ownership of `options`, which may be NULL. Ctrl-C cancels the request. */
MUST_USE int rpc_call(struct rpc *rpc, const char *method, struct json_object *options, struct json_object **ret);

/* Calls a method with no options, on a connection of its own. */
MUST_USE int rpc_once(const char *method, struct json_object **ret);

/* As rpc_call(), but leaves an error for rpc_report() to print. If the listener cancels, it succeeds with a NULL
 * result. */
MUST_USE int rpc_try(struct rpc *rpc, const char *method, struct json_object *options, const struct listener *listener,
                     struct json_object **ret);
bool rpc_refused(const struct rpc *rpc, enum err_code code);

/* Prints the daemon's error, if there was one, and returns `status`. */
int rpc_report(const struct rpc *rpc, int status);

/* Sends a request and does not wait. If its answer is of interest, rpc_receive() is the next call. */
int rpc_send(struct rpc *rpc, const char *method, struct json_object *options);
MUST_USE int rpc_receive(struct rpc *rpc, struct json_object **ret);

/* Waits until the daemon has gone. */
MUST_USE int rpc_await_exit(struct rpc *rpc);
