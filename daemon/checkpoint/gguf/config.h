/* config.h: the config.json that a GGUF was made from, as far as a family reads it. */
#pragma once

#include "checkpoint/gguf/architecture.h"

/* Records any error in `model->fault`. */
struct json_object *gguf_config(struct gguf_model *model);

/* generation_config.json: how the publisher asks for it to be sampled. */
struct json_object *gguf_generation_config(const struct gguf_header *header);
