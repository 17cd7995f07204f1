/* prepare.h: the part of a request that needs no weights. */
#pragma once

#include "models/model_info.h"
#include "request/request.h"

/* Answers a request that needs only the tokenizer. For any other, tokenizes the prompt, checks it against the model,
 * and fills in the sampling defaults. Run it on a worker: long text is slow, and media wait for the network and for
 * ffmpeg. */
MUST_USE int prepare_request(struct mm_context mm_context, struct request *request, struct err *err);
