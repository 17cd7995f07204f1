/* byte_level.h: GPT-2's alphabet, in which each byte is written as one visible character. */
#pragma once

#include "proto/util/str.h"

enum { BYTE_LEVEL_END = 0x144 }; /* its characters lie below this one */

void byte_level_encode(struct str bytes, struct buf *out);

/* Valid text with any character from outside the alphabet, as an added token may have, stands for itself. */
void byte_level_decode(struct str text, struct buf *out);
