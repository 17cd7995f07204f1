/* language.h: regular sets of texts. Each is a graph of Unicode scalar values, from START, sealed by length. */
#pragma once

#include "text/grammar/graph.h"

enum { LAST_CHARACTER = 0x10ffff };

/* These add to a language that is being built. The first leaves out surrogates, and the second takes valid UTF-8. */
void language_add_range(struct graph *language, int32_t from, int32_t to, int32_t low, int32_t high);
void language_add_text(struct graph *language, struct str text);

/* All texts of at least so many characters. */
struct graph language_of_length(struct compile_budget *budget, int32_t min);

struct graph language_copy(const struct graph *language);

static inline bool language_is_empty(const struct graph *language)
{
    return language->costs[START] == UNREACHABLE;
}

/* Intersection and difference, which leave their result in `language`. */
void language_keep(struct graph *language, const struct graph *other);
void language_remove(struct graph *language, const struct graph *other);

/* Whether each of its texts is the start of a longer one, so that any start can be ended in countless ways. */
bool language_is_open_ended(const struct graph *language);

/* The text is valid UTF-8. */
bool language_has(const struct graph *language, struct str text);

/* Whether the text is valid UTF-8, has up to `max` characters, and is in the language. */
bool language_has_within(const struct graph *language, struct str text, int32_t max);

/* pattern.c: The texts in which the pattern, which is valid UTF-8, is found. It takes the regular part of ECMA-262's
 * regular expressions, by code points. What cannot be read is recorded in the budget. */
struct graph pattern_language(struct compile_budget *budget, struct str pattern);
