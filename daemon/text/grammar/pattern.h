/* pattern.h: the regular part of ECMA-262's regular expressions, by code points. */
#pragma once

#include "text/grammar/language.h"

/* The texts in which the pattern, which is valid UTF-8, is found. What cannot be read is the effort's fault. */
struct graph pattern_language(struct compile_budget *budget, struct str pattern);
