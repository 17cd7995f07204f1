/* display.h: text as a terminal shows it. The caller frees each result. */
#pragma once

#include "proto/cc.h"

/* Returns text that cannot control a terminal, whatever bytes it came from. Newlines and tabs stay, and carriage
 * returns are dropped. Other control characters become their pictures, such as ␛, or U+FFFD, as do bytes that are not
 * UTF-8. No state is kept, so a stream may be cut between any two characters. */
MUST_USE char *display_safe(const char *text, size_t size);

/* As display_safe(), but newlines and tabs become pictures too. */
MUST_USE char *display_line(const char *text);

/* Steps over one character, or over one byte that does not begin any. */
int32_t display_next(const char **at, const char *end);

/* The width in columns of a result of display_line(). */
int display_width(const char *line);

/* display_line(), cut to at most `width` columns, with an ellipsis if anything was cut. */
MUST_USE char *display_fit(const char *text, int width);
