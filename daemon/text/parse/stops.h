/* stops.h: the bytes of generated tokens to text that can be shown at once. What it releases is valid UTF-8, holds no
 * stop string nor the start of one, and is never taken back. */
#pragma once

#include "proto/util/str.h"

struct stop_filter;

/* Copies the stop strings, which are valid UTF-8 and not empty. */
struct stop_filter *stop_filter_new(const struct str *stops, size_t count);
void stop_filter_free(struct stop_filter *filter); /* accepts NULL */

/* Adds one token's bytes. Returns true once a stop string is complete: the text then ends just before it. */
bool stop_filter_add(struct stop_filter *filter, struct str piece);

/* Releases what was held back. A character that was left unfinished becomes one U+FFFD. */
void stop_filter_finish(struct stop_filter *filter);

/* The index of the stop string that ended the text, or SIZE_MAX. */
size_t stop_filter_match(const struct stop_filter *filter);

/* All that has been released. Valid until the next call. */
struct str stop_filter_text(const struct stop_filter *filter);
