/* mime.h: the type of a common media file, by its first bytes. Whether it can be decoded is for the daemon to say. */
#pragma once

#include "proto/cc.h"

/* Whether the bytes begin so. A question mark stands for any byte. */
bool mime_begins(const char *bytes, size_t size, const char *start);

/* Such as "image/png", or NULL. It starts with a medium's name, and a sound's ends in OpenAI's word for its format. */
const char *mime_of(const char *bytes, size_t size);
