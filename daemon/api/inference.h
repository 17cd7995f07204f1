/* inference.h: the methods that use a model. */
#pragma once

#include "api/call.h"

method_fn inference_load, inference_tokenize, inference_detokenize, inference_render, inference_complete,
    inference_chat, inference_score;
