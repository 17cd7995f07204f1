/* pattern.h: the regular expressions and fixed strings of tokenizer.json, run by PCRE2 within a budget. */
#pragma once

#include "base/json.h"
#include "text/tokenizer/budget.h"
#include "text/unicode_tables.h"

struct pattern;

/* From Oniguruma's syntax; from text that stands for itself; from a stage's "pattern", which may be either. */
MUST_USE int pattern_of_regex(struct str regex, struct pattern **ret, struct err *err);
MUST_USE int pattern_of_text(struct str text, struct pattern **ret, struct err *err);
MUST_USE int pattern_load(struct json_object *stage, struct pattern **ret, struct err *err);

/* For one character that has the flag, or with `repeated` for a run of them. */
MUST_USE int pattern_of_class(enum unicode_class flag, bool repeated, struct pattern **ret, struct err *err);

void pattern_free(struct pattern *pattern);          /* accepts NULL */
size_t pattern_bytes(const struct pattern *pattern); /* accepts NULL */

/* What one thread needs to run any patterns. Borrows the budget. */
struct pattern_matcher;

struct pattern_matcher *pattern_matcher_new(struct budget *budget);
void pattern_matcher_free(struct pattern_matcher *matcher);
struct budget *matcher_budget(const struct pattern_matcher *matcher);

/* Set the first two to start. The text is valid UTF-8. */
struct pattern_scan {
    const struct pattern *pattern;
    struct str text;
    size_t start, end; /* of the latest match */
    bool matched;
    struct buf symbols; /* the text in the pattern's alphabet; empty if that is the text itself */
    size_t symbols_end; /* of the latest match, in what is searched */
};

#define AUTO_PATTERN_SCAN __attribute__((cleanup(pattern_scan_done)))

static inline void pattern_scan_done(struct pattern_scan *scan)
{
    buf_done(&scan->symbols);
}

/* Returns 1 with the next match, which may be empty, or 0 after the last. */
MUST_USE int pattern_next(struct pattern_scan *scan, struct pattern_matcher *matcher, struct err *err);
