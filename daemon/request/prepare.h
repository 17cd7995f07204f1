/* prepare.h: the part of a request that needs no weights. */
#pragma once

#include "models/model_info.h"
#include "request/request.h"

/* Answers a request for the tokenizer alone. For any other, makes its prompt into ids, checks it against the model, and
 * fills in the sampling that it left open. Slow for long text, so run it on a worker; and with media it waits for the
 * network and for ffmpeg. */
MUST_USE int prepare_request(struct mm_context mm_context, struct request *request, struct err *err);
