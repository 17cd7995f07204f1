/* forward.h: requests for a name that another server answers for, through OpenAI's API. */
#pragma once

#include "api/call.h"
#include "request/request.h"

/* Takes over a call whose options have been found sound, as `request`. `settings` are the name's, and have `remote`. */
MUST_USE int forward_call(struct call *call, const struct request *request, struct json_object *settings,
                          struct err *err);
