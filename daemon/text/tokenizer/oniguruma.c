#include "text/tokenizer/oniguruma.h"

#include "text/unicode.h"

#include <ctype.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { MAX_DEPTH = 32, MAX_REPEAT = 1000 };

#define CALLOUT "(?C)"

/* PCRE2's own \s has U+180E too, and its \w has other numbers and no marks. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
#define WORD                                                                                         \
    "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\\x{24b6}-\\x{24e9}\\x{1f130}-\\x{1f149}\\x{1f150}-\\x{1f169}" \
    "\\x{1f170}-\\x{1f189}"
#define LATIN1_NUMBERS "\\xb2\\xb3\\xb9\\xbc-\\xbe" /* in Oniguruma's \w too, but only outside brackets */

/* From PCRE2 10.40 on, a bare script name means its script extensions. */
#define SCRIPT (PCRE2_MAJOR > 10 || PCRE2_MINOR >= 40 ? "sc=" : "")

struct parser {
    struct str pattern;
    size_t at;
    int depth;
    struct err *err;
};

/* The union of what fits between one pair of PCRE2's brackets and of what does not. */
struct set {
    struct buf members;
    struct buf others; /* patterns for one character, each after a '|' */
};

#define AUTO_SET __attribute__((cleanup(set_done)))

static void set_done(struct set *set)
{
    buf_done(&set->members);
    buf_done(&set->others);
}

/* Writes a pattern for one character of the set. */
static void write_set(const struct set *set, struct buf *out)
{
    if (set->others.size == 0)
        buf_format(out, "[%s]", set->members.at);
    else if (set->members.size == 0)
        buf_format(out, "(?>%s)", set->others.at + 1);
    else
        buf_format(out, "(?>[%s]%s)", set->members.at, set->others.at);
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
        return number >= 0 && (point == 'u' || takes(p, "}")) ? number : malformed(p);
    }
    int32_t byte = point == 'x' ? take_number(p, 16, 1, 2) : -1;
    return byte >= 0 && byte < 0x80 ? byte : unsupported(p, start, 2); /* higher ones are bytes of UTF-8 */
}

/* What follows \p{ or \P{: a general category or a script. */
static int parse_property(struct parser *p, bool negated, struct set *set)
{
    negated ^= takes(p, "^");
    size_t start = p->at;
    while (isalpha(peek(p)) || peek(p) == '_')
        p->at++;
    struct str name = { p->pattern.at + start, p->at - start };
    if (name.size == 0 || !takes(p, "}"))
        return unsupported(p, start, (int)name.size + 1);
    bool category = name.size <= 2 && strchr("CLMNPSZ", name.at[0]);
    buf_format(&set->members, "\\%c{%s%.*s}", negated ? 'P' : 'p', category ? "" : SCRIPT, STR_ARGS(name));
    return 1;
}

/* Adds \s, \p{L} or the like to the set. Returns 0 if something else comes next. */
static int parse_shorthand(struct parser *p, bool in_brackets, struct set *set)
{
    const char *word = in_brackets ? WORD : WORD LATIN1_NUMBERS;
    if (takes(p, "\\p{"))
        return parse_property(p, false, set);
    if (takes(p, "\\P{"))
        return parse_property(p, true, set);

    if (takes(p, "\\d"))
        buf_add(&set->members, str_of("\\p{Nd}"));
    else if (takes(p, "\\D"))
        buf_add(&set->members, str_of("\\P{Nd}"));
    else if (takes(p, "\\s"))
        buf_add(&set->members, str_of(SPACE));
    else if (takes(p, "\\S"))
        buf_add(&set->others, str_of("|[^" SPACE "]"));
    else if (takes(p, "\\w"))
        buf_add(&set->members, str_of(word));
    else if (takes(p, "\\W"))
        buf_format(&set->others, "|[^%s]", word);
    else
        return 0;
    return 1;
}

static int parse_class(struct parser *p, struct buf *out);

static int parse_member(struct parser *p, struct set *set)
{
    if (sees(p, "[:"))
        return unsupported(p, p->at, 2);
    if (takes(p, "[")) {
        buf_add(&set->others, str_of("|"));
        return parse_class(p, &set->others);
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
    buf_format(&set->members, low == high ? "\\x{%x}" : "\\x{%x}-\\x{%x}", low, high);
    return 0;
}

/* What follows '['. PCRE2 has neither nested classes nor &&, so those become alternatives and lookaheads. */
static int parse_class(struct parser *p, struct buf *out)
{
    if (++p->depth > MAX_DEPTH)
        return unsupported(p, p->at - 1, 1);
    bool negated = takes(p, "^");
    AUTO_BUF struct buf conditions = { 0 };
    AUTO_SET struct set set = { 0 };
    for (;;) {
        do {
            if (parse_member(p, &set) < 0)
                return -1;
        } while (!sees(p, "]") && !sees(p, "&&"));
        if (takes(p, "]"))
            break;
        p->at += strlen("&&");
        buf_add(&conditions, str_of("(?="));
        write_set(&set, &conditions);
        buf_add(&conditions, str_of(")"));
        set_done(&set);
    }
    p->depth--;

    if (conditions.size == 0 && set.others.size == 0) {
        buf_format(out, "[%s%s]", negated ? "^" : "", set.members.at);
        return 0;
    }
    buf_format(out, "%s%s", negated ? "(?:(?!" : "(?:", buf_str(&conditions).at);
    write_set(&set, out);
    buf_add(out, str_of(negated ? ")\\p{Any})" : ")"));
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
    buf_format(out, "(%s", bare ? "?i:" : kind);
    if (parse_alternatives(p, out) < 0)
        return -1;
    p->depth--;
    buf_add(out, str_of(")"));
    return bare || takes(p, ")") ? 0 : malformed(p);
}

static int parse_atom(struct parser *p, struct buf *out)
{
    static const char *const alike[] = { ".", "^", "$", "\\A", "\\z", "\\Z" };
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

    AUTO_SET struct set set = { 0 };
    int shorthand = parse_shorthand(p, false, &set);
    int32_t point = shorthand == 0 ? parse_character(p) : 0;
    if (shorthand < 0 || point < 0)
        return -1;
    if (shorthand == 0)
        buf_format(out, "\\x{%x}", point);
    else if (set.others.size > 0)
        buf_add(out, str_of(set.others.at + 1)); /* a group would cost stack each time that it repeats */
    else
        write_set(&set, out);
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
        if (takes(p, "|")) /* choices multiply only in groups, so the outermost are spared the callout's cost */
            buf_add(out, str_of(p->depth > 0 ? "|" CALLOUT : "|"));
        else if (parse_term(p, out) < 0)
            return -1;
    }
    return 0;
}

int oniguruma_translate(struct str pattern, struct buf *out, struct err *err)
{
    struct parser parser = { .pattern = pattern, .err = err };
    if (parse_alternatives(&parser, out) < 0)
        return -1;
    return at_end(&parser) ? 0 : malformed(&parser);
}
