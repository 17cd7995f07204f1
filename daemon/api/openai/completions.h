/* completions.h: OpenAI's two ways to ask a model. */
#pragma once

#include "api/http/routes.h"

route_fn completions_chat, completions_text;
