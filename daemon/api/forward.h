/* forward.h: forwards the requests for a remote name to its server, through OpenAI's API. */
#pragma once

#include "api/call.h"
#include "request/request.h"

/* Takes over a call whose valid options were decoded as `request`. `settings` are the name's, and include `remote`. */
MUST_USE int forward_call(struct call *call, const struct request *request, struct json_object *settings,
                          struct err *err);
