/* decode.h: from options to the parts of a request. Faults go to the options. */
#pragma once

#include "api/options.h"
#include "request/request.h"

/* A request with nothing asked for. It borrows from the options that are decoded into it. */
struct request request_default(enum request_kind kind);
void request_done(struct request *request);

/* The option `name`, which is required: text, a list of token ids, or either. Either is a prompt to run, and has
 * `add_special_tokens` too. */
enum { AS_TEXT = 1, AS_IDS = 2 };
void decode_prompt(struct options *options, const char *name, int forms, struct request *request);

/* The options that make `prompt` the text before a gap. It goes before decode_running(). */
void decode_infill(struct options *options, struct request *request);

/* `response_format`, for a prompt that is no conversation. */
void decode_format(struct options *options, struct request *request);

/* `messages`, which is required, and the options that shape its prompt and its reply. */
void decode_chat(struct options *options, struct request *request);

/* Whether the options ask for logprobs, which top_logprobs implies. */
bool decode_logprobs(struct options *options);

void decode_sampling(struct options *options, struct request *request);

/* What any request that runs the model may say: priority, context_size, and how long the model stays. */
void decode_running(struct options *options, struct request *request);
void decode_residency(struct options *options, struct request *request);
