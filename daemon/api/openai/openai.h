/* openai.h: OpenAI's API, and the routes of llama-server, which share its fields and its errors. */
#pragma once

#include "api/http/route.h"

extern const struct http_api OPENAI_API, RESPONSES_API;

route_fn completions_chat, completions_text, models_list, models_describe, infill_serve;
route_fn llama_server_tokenize, llama_server_detokenize, llama_server_props;
