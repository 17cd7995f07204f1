/* ollama.h: Ollama's API, for the editors and libraries that are built on it. */
#pragma once

#include "api/translate/chat_body.h"

extern const struct http_api OLLAMA_API;

/* server.c */
route_fn ollama_root, ollama_version;
route_fn ollama_refuse_pull, ollama_refuse_copy, ollama_refuse_create, ollama_refuse_delete;

/* Returns a time in seconds since 1970 as a string in the form of RFC 3339. */
struct json_object *ollama_encode_time(int64_t seconds);

/* models.c */
route_fn ollama_tags, ollama_ps, ollama_show;

/* reply.c */
route_fn ollama_chat, ollama_generate;

/* request.c. The first two read the prompt and all that shapes the reply. Each returns the method that the request
 * needs: "chat", "complete", or if it has no prompt "load". */
const char *ollama_read_chat(struct chat_body *body);
const char *ollama_read_generate(struct chat_body *body);

/* Returns `keep_alive` in seconds, or NaN if it is absent. */
double ollama_read_keep_alive(struct chat_body *body);
