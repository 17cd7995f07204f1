/* reply.h: the bytes of generated tokens to text that can be shown at once. What it releases is valid UTF-8, holds no
 * stop string nor the start of one, and is never taken back. */
#pragma once

#include "base/str.h"

struct reply;

/* Copies the stop strings, which are valid UTF-8 and not empty. */
struct reply *reply_new(const struct str *stops, size_t count);
void reply_free(struct reply *reply); /* accepts NULL */

/* Adds one token's bytes. Returns true once a stop string is complete: the text then ends just before it. */
bool reply_add(struct reply *reply, struct str piece);

/* Releases what was held back. A character that was left unfinished becomes one U+FFFD. */
void reply_finish(struct reply *reply);

/* All that has been released. Valid until the next call. */
struct str reply_text(const struct reply *reply);
