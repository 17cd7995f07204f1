/* remote_request.h: encodes a request as the body to send to a remote server that speaks OpenAI's API. */
#pragma once

#include "base/json.h"
#include "request/request.h"

/* `request` was decoded from `options`, and *ret shares parts of those. An option that would change the answer, and
 * that such a server cannot be told, is `unsupported`. */
MUST_USE int remote_request_encode(struct json_object *options, const struct request *request, const char *model,
                                   struct json_object **ret, struct err *err);

/* Converts the media parts of messages to the forms that other servers take, and leaves malformed ones for the remote
 * server to refuse. It takes time in proportion to their bytes, so do not call it on the loop thread. */
MUST_USE int remote_request_convert_media(struct json_object *messages, struct err *err);
