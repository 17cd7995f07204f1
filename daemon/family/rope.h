/* rope.h: the rotary embedding that a config asks for. */
#pragma once

#include "family/builder.h"

/* For `size` elements of each head. Reads the forms of both transformers 4 and 5. */
struct rope rope_from_config(struct builder *builder, int size);
