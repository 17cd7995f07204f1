#include "text/tokenizer/oniguruma.h"

#include "proto/util/mem.h"
#include "text/unicode.h"

#include <ctype.h>

enum { MAX_DEPTH = 32, MAX_REPEAT = 1000 };

#define CALLOUT "(?C)"

struct parser {
    struct str pattern;
    size_t at;
    int depth;
    bool ignores_case;
    int32_t literals[3]; /* the last characters of a run of literals that ignore case, the latest last; 0 before it */
    struct translation *translation;
    struct err *err;
};

void translation_done(struct translation *translation)
{
    for (size_t i = 0; i < translation->count; i++)
        char_set_done(&translation->sets[i]);
    free(translation->sets);
    buf_done(&translation->source);
}

/* Writes a pattern for one character of the set, which it takes over. */
static void write_set(struct translation *translation, struct char_set *set, struct buf *out)
{
    GROW(translation->sets, translation->capacity, translation->count + 1);
    translation->sets[translation->count++] = *set;
    *set = (struct char_set){ 0 };
    buf_add(out, str_of(TRANSLATION_SET));
}

static bool at_end(const struct parser *p)
{
    return p->at == p->pattern.size;
}

static bool sees(const struct parser *p, const char *text)
{
    size_t size = strlen(text);
    return size <= p->pattern.size - p->at && memcmp(p->pattern.at + p->at, text, size) == 0;
}

static bool takes(struct parser *p, const char *text)
{
    bool seen = sees(p, text);
    p->at += seen ? strlen(text) : 0;
    return seen;
}

/* The next byte, or NUL. */
static uint8_t peek(const struct parser *p)
{
    return at_end(p) ? 0 : (uint8_t)p->pattern.at[p->at];
}

static int malformed(const struct parser *p)
{
    return err_set(p->err, ERR_BAD_CHECKPOINT, "the pattern is malformed at byte %zu", p->at);
}

/* Names the construct at `start` by its first few characters. */
static int unsupported(const struct parser *p, size_t start, int characters)
{
    size_t end = start;
    while (characters-- > 0 && end < p->pattern.size)
        unicode_next(p->pattern, &end);
    return err_set(p->err, ERR_UNSUPPORTED, "\"%.*s\" at byte %zu of the pattern is not supported", (int)(end - start),
                   p->pattern.at + start, start);
}

/* A number of `least` to `most` digits, which is at most 7; or -1. */
static int32_t take_number(struct parser *p, int base, int least, int most)
{
    char digits[8] = "";
    int count = 0;
    while (count < most && (base == 16 ? isxdigit(peek(p)) : isdigit(peek(p))))
        digits[count++] = p->pattern.at[p->at++];
    return count < least ? -1 : (int32_t)strtol(digits, NULL, base);
}

/* One character, plain or escaped. */
static int32_t parse_character(struct parser *p)
{
    static const char names[] = "tnvfrae", controls[] = "\t\n\v\f\r\a\033";
    size_t start = p->at;
    bool escaped = takes(p, "\\");
    if (at_end(p))
        return malformed(p);
    int32_t point = unicode_next(p->pattern, &p->at);
    if (!escaped || point >= 0x80 || !isalnum(point))
        return point;
    const char *name = strchr(names, point);
    if (name)
        return controls[name - names];
    if (point == 'u' || (point == 'x' && takes(p, "{"))) {
        int32_t number = point == 'u' ? take_number(p, 16, 4, 4) : take_number(p, 16, 1, 7);
        if (number < 0 || (point == 'x' && !takes(p, "}")))
            return malformed(p);
        bool is_character = number < UNICODE_END && (number < 0xd800 || number > 0xdfff);
        return is_character ? number : unsupported(p, start, (int)(p->at - start));
    }
    int32_t byte = point == 'x' ? take_number(p, 16, 1, 2) : -1;
    return byte >= 0 && byte < 0x80 ? byte : unsupported(p, start, 2); /* higher ones are bytes of UTF-8 */
}

/* What follows \p{ or \P{: a general category or a script. */
static int parse_property(struct parser *p, struct char_set *set)
{
    bool negated = takes(p, "^");
    size_t start = p->at;
    while (isalpha(peek(p)) || peek(p) == '_')
        p->at++;
    struct str name = { p->pattern.at + start, p->at - start };
    if (!takes(p, "}") || !char_set_add_property(set, name))
        return unsupported(p, start, (int)name.size + 1);
    if (negated)
        char_set_invert(set);
    return 0;
}

/* Outside brackets, Oniguruma's \w also has the superscripts and fractions of Latin-1. */
static void add_word(struct char_set *set, bool in_brackets)
{
    char_set_add_class(set, UNICODE_ONIGURUMA_WORD);
    if (in_brackets)
        return;
    char_set_add_range(set, 0xb2, 0xb3);
    char_set_add_range(set, 0xb9, 0xb9);
    char_set_add_range(set, 0xbc, 0xbe);
}

/* Adds \s, \p{L} or the like to the set. Returns 0 if something else comes next. */
static int parse_shorthand(struct parser *p, bool in_brackets, struct char_set *set)
{
    AUTO_CHAR_SET struct char_set named = { 0 };
    size_t start = p->at;
    if (takes(p, "\\p{") || takes(p, "\\P{")) {
        if (parse_property(p, &named) < 0)
            return -1;
    } else if (takes(p, "\\s") || takes(p, "\\S")) {
        char_set_add_class(&named, UNICODE_SPACE);
    } else if (takes(p, "\\w") || takes(p, "\\W")) {
        add_word(&named, in_brackets);
    } else if (!(takes(p, "\\d") || takes(p, "\\D")) || !char_set_add_property(&named, str_of("Nd"))) {
        return 0;
    }
    if (isupper((uint8_t)p->pattern.at[start + 1]))
        char_set_invert(&named);
    char_set_add(set, &named);
    return 1;
}

static int parse_members(struct parser *p, struct char_set *set);

static int parse_member(struct parser *p, struct char_set *set)
{
    if (sees(p, "[:"))
        return unsupported(p, p->at, 2);
    if (takes(p, "[")) {
        AUTO_CHAR_SET struct char_set nested = { 0 };
        bool negated = takes(p, "^");
        if (parse_members(p, &nested) < 0)
            return -1;
        if (negated)
            char_set_invert(&nested);
        char_set_add(set, &nested);
        return 0;
    }
    int shorthand = parse_shorthand(p, true, set);
    if (shorthand != 0)
        return shorthand;
    int32_t low = parse_character(p), high = low;
    if (low >= 0 && !sees(p, "-]") && !sees(p, "-&&") && takes(p, "-"))
        high = sees(p, "[") ? unsupported(p, p->at - 1, 2) : parse_character(p);
    if (high < 0)
        return -1;
    if (high < low)
        return malformed(p);
    char_set_add_range(set, low, high);
    return 0;
}

/* What follows '[' or "[^", into an empty set. */
static int parse_members(struct parser *p, struct char_set *set)
{
    if (++p->depth > MAX_DEPTH)
        return unsupported(p, p->at - 1, 1);
    char_set_invert(set);
    do {
        AUTO_CHAR_SET struct char_set operand = { 0 };
        do {
            if (parse_member(p, &operand) < 0)
                return -1;
        } while (!sees(p, "]") && !sees(p, "&&"));
        char_set_intersect(set, &operand);
    } while (takes(p, "&&"));
    p->at += strlen("]");
    p->depth--;
    return 0;
}

/* Whether the latest literals spell a case folding. */
static bool literals_spell(const struct parser *p, struct str folding)
{
    size_t at = folding.size;
    for (size_t i = COUNT(p->literals); i-- > 0 && at > 0;) {
        int32_t wanted = unicode_previous(folding, &at);
        AUTO_CHAR_SET struct char_set cases = { 0 };
        char_set_add_range(&cases, wanted, wanted);
        char_set_add_other_cases(&cases);
        if (!char_set_has(&cases, p->literals[i]))
            return false;
    }
    return true;
}

/* Where case is ignored, Oniguruma lets "ß" match "ss" and the other way round, which a set cannot do. */
static int refuse_long_folds(const struct parser *p, const struct char_set *set, size_t start)
{
    for (struct str table = UNICODE_TEXT(unicode_long_folds); table.size > 0;) {
        struct str line = unicode_next_line(&table);
        size_t at = 0;
        if (char_set_has(set, unicode_next(line, &at)) ||
            (p->literals[1] && literals_spell(p, (struct str){ line.at + at, line.size - at })))
            return err_set(p->err, ERR_UNSUPPORTED,
                           "at byte %zu the pattern ignores the case of letters that match another number of letters, "
                           "as \"ss\" matches \"ß\", which is not supported",
                           start);
    }
    return 0;
}

/* What follows '['. Case is ignored before the class is negated. */
static int parse_class(struct parser *p, struct buf *out)
{
    AUTO_CHAR_SET struct char_set set = { 0 };
    size_t start = p->at - 1;
    bool negated = takes(p, "^");
    if (parse_members(p, &set) < 0 || (p->ignores_case && !negated && refuse_long_folds(p, &set, start) < 0))
        return -1;
    if (p->ignores_case)
        char_set_add_other_cases(&set);
    if (negated)
        char_set_invert(&set);
    write_set(p->translation, &set, out);
    return 0;
}

/* `before` holds the two literals that came just before this one, or zeros. */
static int parse_literal(struct parser *p, const int32_t *before, struct buf *out)
{
    AUTO_CHAR_SET struct char_set set = { 0 };
    size_t start = p->at;
    int32_t point = parse_character(p);
    if (point < 0)
        return -1;
    char_set_add_range(&set, point, point);
    if (p->ignores_case) {
        memcpy(p->literals, (int32_t[]){ before[0], before[1], point }, sizeof p->literals);
        if (refuse_long_folds(p, &set, start) < 0)
            return -1;
        char_set_add_other_cases(&set);
    }
    write_set(p->translation, &set, out);
    return 0;
}

static int parse_alternatives(struct parser *p, struct buf *out);

/* What follows '('. */
static int parse_group(struct parser *p, struct buf *out)
{
    static const char *const kinds[] = { "?:", "?i:", "?-i:", "?=", "?!", "?<=", "?<!", "?>" };
    size_t start = p->at - 1;
    const char *kind = sees(p, "?") || sees(p, "*") ? NULL : "?:";
    for (size_t i = 0; i < COUNT(kinds) && !kind; i++)
        kind = takes(p, kinds[i]) ? kinds[i] : NULL;
    /* A bare (?i) lasts to the end of the enclosing group, later alternatives and all. */
    bool bare = !kind && takes(p, "?i)");
    if ((!kind && !bare) || ++p->depth > MAX_DEPTH)
        return unsupported(p, start, 3);
    bool ignored_case = p->ignores_case, sets_case = bare || strchr(kind, 'i');
    if (sets_case)
        p->ignores_case = bare || !strchr(kind, '-');
    buf_format(out, "(%s", sets_case ? "?:" : kind);
    if (parse_alternatives(p, out) < 0)
        return -1;
    p->ignores_case = ignored_case;
    p->depth--;
    buf_add(out, str_of(")"));
    return bare || takes(p, ")") ? 0 : malformed(p);
}

static int parse_atom(struct parser *p, struct buf *out)
{
    static const char *const alike[] = { ".", "^", "$", "\\A", "\\z", "\\Z" };
    int32_t before[] = { p->literals[1], p->literals[2] };
    memset(p->literals, 0, sizeof p->literals);
    for (size_t i = 0; i < COUNT(alike); i++)
        if (takes(p, alike[i])) {
            buf_add(out, str_of(alike[i]));
            return 0;
        }
    if (takes(p, "("))
        return parse_group(p, out);
    if (takes(p, "["))
        return parse_class(p, out);
    if (sees(p, "*") || sees(p, "+") || sees(p, "?"))
        return malformed(p);

    AUTO_CHAR_SET struct char_set set = { 0 };
    int shorthand = parse_shorthand(p, false, &set);
    if (shorthand <= 0)
        return shorthand < 0 ? -1 : parse_literal(p, before, out);
    write_set(p->translation, &set, out);
    return 0;
}

/* {n}, {n,}, {,m} or {n,m}. Any other brace is a character. The last three can be lazy, and none possessive. */
static int parse_interval(struct parser *p, struct buf *out)
{
    size_t start = p->at;
    if (!takes(p, "{"))
        return 0;
    int32_t least = take_number(p, 10, 1, 7);
    bool range = takes(p, ",");
    int32_t most = range ? take_number(p, 10, 1, 7) : least;
    if ((least < 0 && most < 0) || !takes(p, "}")) {
        p->at = start;
        return 0;
    }
    if (MAX(least, most) > MAX_REPEAT || (most >= 0 && most < least))
        return unsupported(p, start, (int)(p->at - start));
    buf_format(out, most < 0 ? "{%d,}" : "{%d,%d}", MAX(least, 0), most);
    if (range && takes(p, "?"))
        buf_add(out, str_of("?"));
    return 1;
}

/* Returns 0 if no quantifier comes next. */
static int parse_quantifier(struct parser *p, struct buf *out)
{
    size_t start = p->at;
    if (!takes(p, "*") && !takes(p, "+") && !takes(p, "?"))
        return parse_interval(p, out);
    p->at += sees(p, "?") || sees(p, "+");
    buf_add(out, (struct str){ p->pattern.at + start, p->at - start });
    return 1;
}

/* An atom and its quantifiers. A second one repeats the repeat, as in \d{1,3}+. */
static int parse_term(struct parser *p, struct buf *out)
{
    AUTO_BUF struct buf atom = { 0 };
    AUTO_BUF struct buf repeats = { 0 };
    if (parse_atom(p, &atom) < 0)
        return -1;
    for (int count = 0;; count++) {
        AUTO_BUF struct buf quantifier = { 0 };
        int found = parse_quantifier(p, &quantifier);
        if (found <= 0) {
            buf_format(out, "%s%s", buf_str(&atom).at, buf_str(&repeats).at);
            return found;
        }
        buf_add(out, str_of(count > 0 ? "(?:" : CALLOUT));
        buf_format(&repeats, "%s%s" CALLOUT, count > 0 ? ")" : "", quantifier.at);
    }
}

static int parse_alternatives(struct parser *p, struct buf *out)
{
    while (!at_end(p) && !sees(p, ")")) {
        if (takes(p, "|")) {
            /* Choices multiply only in groups, so the outermost are spared the callout's cost. */
            buf_add(out, str_of(p->depth > 0 ? "|" CALLOUT : "|"));
            memset(p->literals, 0, sizeof p->literals);
        } else if (parse_term(p, out) < 0) {
            return -1;
        }
    }
    return 0;
}

int oniguruma_translate(struct str pattern, struct translation *out, struct err *err)
{
    struct parser parser = { .pattern = pattern, .translation = out, .err = err };
    if (parse_alternatives(&parser, &out->source) < 0)
        return -1;
    return at_end(&parser) ? 0 : malformed(&parser);
}

void translation_of_class(enum unicode_class flag, bool repeated, struct translation *out)
{
    struct char_set set = { 0 };
    char_set_add_class(&set, flag);
    write_set(out, &set, &out->source);
    buf_add(&out->source, str_of(repeated ? "+" CALLOUT : ""));
}
