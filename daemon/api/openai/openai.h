/* openai.h: OpenAI's API, and llama.cpp's /infill, which shares its fields and its errors. */
#pragma once

#include "api/http/route.h"

extern const struct http_api OPENAI_API;

route_fn completions_chat, completions_text, models_list, models_describe, infill_serve;
