/* decode.h: fills the parts of a request from a call's options. Errors are recorded in the options. */
#pragma once

#include "api/options.h"
#include "request/request.h"

enum { MAX_TOP_LOGPROBS = 64 };

/* Returns a request with every default. A request borrows from the options that are decoded into it. */
struct request request_default(enum request_kind kind);
void request_done(struct request *request);

/* Decodes the required option `name` as text, a list of token ids, or either. An option that may be either is a prompt
 * to run, so `add_special_tokens` is read too. */
enum { AS_TEXT = 1, AS_IDS = 2 };
void decode_prompt(struct options *options, const char *name, int forms, struct request *request);

/* Decodes the options for fill-in-the-middle, where `prompt` is the prefix. Call it before decode_running(). */
void decode_infill(struct options *options, struct request *request);

/* Decodes `response_format`. decode_chat() already does so. */
void decode_format(struct options *options, struct request *request);

/* Decodes `messages`, which is required, and the options that shape a chat's prompt and reply. */
void decode_chat(struct options *options, struct request *request);

/* Whether the options ask for logprobs, which top_logprobs implies. */
bool decode_logprobs(struct options *options);

void decode_sampling(struct options *options, struct request *request);

/* Decodes what any request that runs the model may set: priority, context_size, and how long the model stays loaded. */
void decode_running(struct options *options, struct request *request);
void decode_residency(struct options *options, struct request *request);
