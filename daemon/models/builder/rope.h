/* rope.h: the rotary embedding that a config asks for. */
#pragma once

#include "models/builder/builder.h"

/* The config's settings for it, under the key of transformers 4 or 5, or NULL. */
struct json_object *rope_section(const struct builder *builder);

/* For `size` elements of each head. The base and the trained length hold if the config gives none. */
struct rope rope_from_section(struct builder *builder, struct json_object *section, int size, double theta,
                              int trained);
