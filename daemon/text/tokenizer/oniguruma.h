/* oniguruma.h: the patterns of tokenizer.json are Oniguruma's, in Ruby's syntax. PCRE2 would accept most and silently
 * mean something else by some, so they are parsed and written anew, and what is not understood is refused. */
#pragma once

#include "base/err.h"
#include "base/str.h"

/* Appends a pattern for PCRE2 in UTF and multi-line mode. It has no captures, and has callouts around each repeat and
 * wherever backtracking resumes, by which the caller can count the work of a match. The input is valid UTF-8. */
MUST_USE int oniguruma_translate(struct str pattern, struct buf *out, struct err *err);
