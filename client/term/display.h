/* display.h: text as a terminal shows it. The caller frees each result. */
#pragma once

#include "proto/cc.h"

/* Text that cannot steer a terminal, whatever bytes it came from. Newlines and tabs stay and carriage returns go. Other
 * controls turn into their pictures, such as ␛, or like bytes that are not UTF-8 into U+FFFD. Since no state is kept,
 * a stream may be cut between any two characters. */
MUST_USE char *display_safe(const char *text, size_t size);

/* The same, with newlines and tabs as pictures too. */
MUST_USE char *display_line(const char *text);

/* Steps over one character, or over one byte that does not begin any. */
int32_t display_next(const char **at, const char *end);

/* In columns, of a result of display_line(). */
int display_width(const char *line);

/* display_line(), cut to at most `width` columns, with an ellipsis if anything was cut. */
MUST_USE char *display_fit(const char *text, int width);
