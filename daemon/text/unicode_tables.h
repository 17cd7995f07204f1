/* unicode_tables.h: Unicode's properties as Hugging Face tokenizers has them, so that token ids do not depend on the
 * system's libraries. tests/reference/make_unicode_tables.py writes the tables. They hold no pointers, so they need no
 * relocation and take no memory until they are read. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A run table gives each code point a value. Its entries ascend, and each holds the first code point of a run above
 * the UNICODE_VALUE_BITS of that run's value. */
enum { UNICODE_VALUE_BITS = 11, UNICODE_VALUE_MASK = (1 << UNICODE_VALUE_BITS) - 1, UNICODE_END = 0x110000 };

extern const uint32_t unicode_classes[], unicode_scripts[], unicode_normalization[];
extern const size_t unicode_classes_count, unicode_scripts_count, unicode_normalization_count;

/* The values of unicode_classes. */
enum unicode_class {
    UNICODE_CATEGORY_MASK = 31,      /* the general category, as a line of unicode_category_names */
    UNICODE_SPACE = 1 << 5,          /* White_Space */
    UNICODE_ONIGURUMA_WORD = 1 << 6, /* [\w] in a pattern of tokenizer.json */
    UNICODE_WORD = 1 << 7,           /* a word character, to the Whitespace pre-tokenizer and to `single_word` */
    UNICODE_NUMERIC = 1 << 8,        /* a digit, to the Digits pre-tokenizer */
    UNICODE_PUNCTUATION = 1 << 9,    /* punctuation, to the Punctuation pre-tokenizer */
};

/* The values of unicode_normalization. */
enum {
    UNICODE_COMBINING_MASK = 63,    /* 0 for a starter; the rest are in the order of the canonical combining classes */
    UNICODE_CANONICAL = 1 << 6,     /* NFD changes the character */
    UNICODE_COMPATIBILITY = 1 << 7, /* NFKD and NFD differ on the character */
    UNICODE_EXCLUDED = 1 << 8,      /* NFC changes the character */
    UNICODE_COMBINES_BACK = 1 << 9, /* the character is the second of a pair that composes */
    UNICODE_LOWERS = 1 << 10,       /* lowercasing changes the character */
};

/* Line N of a name table has the names of value N, in lower case, without underscores, and parted by spaces. The
 * values of unicode_scripts are lines of unicode_script_names. */
extern const char unicode_category_names[], unicode_script_names[];
extern const size_t unicode_category_names_size, unicode_script_names_size;

/* A mapping table is sorted lines of UTF-8, each a key and then its value. A key is one character, except that those
 * of unicode_compositions are two. Hangul syllables are in none of them. */
extern const char unicode_canonical[];     /* full canonical decompositions */
extern const char unicode_compatibility[]; /* full compatibility decompositions, where they differ from those */
extern const char unicode_compositions[];
extern const char unicode_lower[];
extern const char unicode_other_cases[]; /* the other characters that the key matches when case is ignored */
extern const char unicode_long_folds[];  /* the case foldings that are longer than one character */
extern const size_t unicode_canonical_size, unicode_compatibility_size, unicode_compositions_size, unicode_lower_size,
    unicode_other_cases_size, unicode_long_folds_size;

#define UNICODE_TEXT(table) ((struct str){ table, table##_size })
