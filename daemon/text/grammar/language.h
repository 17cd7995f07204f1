/* language.h: regular sets of texts. Each is a graph of Unicode scalar values, from START, sealed by length. */
#pragma once

#include "text/grammar/graph.h"

enum { LAST_CHARACTER = 0x10ffff };

/* These add to a language that is being built. The first leaves out surrogates, and the second takes valid UTF-8. */
void language_add_range(struct graph *language, int32_t from, int32_t to, int32_t low, int32_t high);
void language_add_text(struct graph *language, struct str text);

/* All texts of at least so many characters. */
struct graph language_of_length(struct compile_budget *budget, int32_t min);

/* Intersection and difference, which leave their result in `language`. */
void language_keep(struct graph *language, const struct graph *other);
void language_remove(struct graph *language, const struct graph *other);

/* The text is valid UTF-8. */
bool language_has(const struct graph *language, struct str text);

/* pattern.c: The texts in which the pattern, which is valid UTF-8, is found. It takes the regular part of ECMA-262's
 * regular expressions, by code points. What cannot be read is recorded in the budget. */
struct graph pattern_language(struct compile_budget *budget, struct str pattern);
