/* delimiter.h: the fixed text that a chat format puts around the parts of a reply and of a call.
 *
 * A delimiter may mix text with special tokens. Each such token is its spelling between two bytes that UTF-8 never has,
 * both here and in the text that the parsers read, so ordinary tokens that spell it cannot be mistaken for it. */
#pragma once

#include "text/tokenizer/tokenizer.h"

#define SPECIAL_BEGIN "\xfe"
#define SPECIAL_END "\xff"

/* These stand for what varies and is of no use, such as the model's own id for a call. */
#define ANY_WORD "\x01"
#define ANY_NUMBER "\x02"
#define ANY_TYPE "\x03" /* the name of a type of JSON's, other than string */
#define WILDCARDS ANY_WORD ANY_NUMBER ANY_TYPE

enum { DELIMITER_SIZE = 128 }; /* with its NUL */

enum text_match { MATCH_NO, MATCH_PARTLY, MATCH_YES }; /* PARTLY: the text ends before the delimiter does */

/* Moves past the delimiter on MATCH_YES. White space may come before it, and where it has some, any or none will do.
 * White space after it is left. */
enum text_match delimiter_take(struct str *rest, const char *delimiter);

/* Brackets the special tokens in a delimiter of DELIMITER_SIZE bytes. Returns false if they do not fit. */
MUST_USE bool delimiter_mark_specials(char *delimiter, const struct tokenizer *tokenizer);

/* The size of the bracketed special token that the text starts with, or 0. */
size_t special_size(struct str text);

/* Appends the text with its special tokens spelt out, or without them. */
void specials_spell(struct str text, struct buf *out);
void specials_drop(struct str text, struct buf *out);
