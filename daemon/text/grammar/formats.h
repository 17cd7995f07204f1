/* formats.h: the values of the keyword `format`. */
#pragma once

/* A pattern whose matches all have that format, though they may not be all that do. It is empty for a format that asks
 * nothing of a string, and NULL for one that is not known. */
const char *format_pattern(const char *name);
