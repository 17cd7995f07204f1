/* api.h: what differs between the APIs that the HTTP server carries, apart from their routes. */
#pragma once

#include "base/err.h"
#include "base/json.h"

struct http_error {
    unsigned status;  /* 0 for no error */
    const char *code; /* may be NULL */
    const char *message;
    const char *param; /* may be NULL */
};

struct http_api {
    /* Returns the body for an error that the server found itself, such as a wrong key. */
    struct json_object *(*encode_error)(struct http_error error);
    /* Returns the body and the status for a method's error. `model` is the name in the request, or NULL. */
    struct json_object *(*encode_failure)(const struct err *err, const char *model, unsigned *ret_status);
    const char *event_name_key; /* the member of a server-sent event that is also its `event:` name, or NULL */
    const char *key_header;     /* a header that may hold the API key in place of `Authorization: Bearer`, or NULL */
    bool ndjson;                /* a stream is lines of JSON, and not server-sent events */
};

/* Ends a stream in which a call proved unreadable after a part of it was sent. Many clients would run that part. */
extern const struct http_error HTTP_UNREADABLE_CALL;

/* api.c: the status and the code for a method's error, which are the same in every API. It borrows the message. */
struct http_error http_error_of(const struct err *err);

/* Returns a text that is unlike any other, to be freed, for the id of a response or of a part of one. */
char *http_new_id(const char *prefix);
