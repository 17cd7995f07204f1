#include "text/jinja/lexer.h"

#include "text/jinja/operator.h"

#include <ctype.h>
#include <errno.h>

/* As Jinja does, this makes every line end with \n, and drops one at the very end. */
struct lexer lexer_start(struct run *run, struct str source)
{
    char *copy = run_alloc(run, source.size + 1, 1);
    size_t size = 0;
    for (size_t i = 0; i < source.size; i++)
        if (source.at[i] != '\n' || i == 0 || source.at[i - 1] != '\r')
            copy[size++] = source.at[i] == '\r' ? '\n' : source.at[i];
    if (size > 0 && copy[size - 1] == '\n')
        copy[--size] = 0;
    return (struct lexer){ .run = run, .start = copy, .at = copy, .end = copy + size, .line = 1 };
}

static struct text between(const char *begin, const char *end)
{
    return text_borrow((struct str){ begin, (size_t)(end - begin) }, false);
}

static void advance_to(struct lexer *lexer, const char *at)
{
    for (; lexer->at < at; lexer->at++)
        lexer->line += *lexer->at == '\n';
    lexer->run->line = lexer->line;
}

static struct token take_token(struct lexer *lexer, enum token_kind kind, const char *end)
{
    struct token token = { kind, lexer->line, text_str(between(lexer->at, end)) };
    advance_to(lexer, end);
    return token;
}

static const char *search(const struct lexer *lexer, const char *from, const char *mark)
{
    return memmem(from, (size_t)(lexer->end - from), mark, strlen(mark));
}

static const char *after_space(const struct lexer *lexer, const char *at)
{
    return text_strip(lexer->run, between(at, lexer->end), NULL, SIDE_START).at;
}

static bool is_sign(char byte)
{
    return byte == '-' || byte == '+';
}

static const char *after_opener(const char *tag)
{
    return tag + 2 + is_sign(tag[2]);
}

/* Past a closer and the white space that it takes along; NULL if there is none here. */
static const char *after_closer(const struct lexer *lexer, const char *at, const char *closer)
{
    bool is_output = *closer == '}';
    if (*at == '-' && starts_with(at + 1, closer))
        return after_space(lexer, at + 3);
    if (*at == '+' && !is_output && starts_with(at + 1, closer))
        return at + 3;
    return starts_with(at, closer) ? at + 2 + (!is_output && at[2] == '\n') : NULL;
}

/* The data up to a tag, less what the tag takes: all white space for a minus, else the indentation of a block. */
static struct token take_data(struct lexer *lexer, const char *tag)
{
    struct token data = take_token(lexer, TOKEN_DATA, tag);
    if (tag == lexer->end)
        return data;
    size_t solid = text_strip(lexer->run, text_borrow(data.text, false), NULL, SIDE_END).size;
    if (tag[2] == '-') {
        data.text.size = solid;
    } else if (tag[2] != '+' && tag[1] != '{') {
        const char *line = tag;
        while (line > data.text.at + solid && line[-1] != '\n')
            line--;
        if (line == lexer->start || line[-1] == '\n')
            data.text.size = (size_t)(line - data.text.at);
    }
    return data;
}

static const char *next_tag(const struct lexer *lexer)
{
    const char *at = lexer->at;
    while (at < lexer->end && !(at[0] == '{' && (at[1] == '{' || at[1] == '%' || at[1] == '#')))
        at++;
    return at;
}

static void skip_comment(struct lexer *lexer)
{
    const char *body = after_opener(lexer->at), *closer = search(lexer, body, "#}");
    if (!closer)
        run_fail(lexer->run, "a comment is not closed");
    advance_to(lexer, after_closer(lexer, closer - (closer > body && is_sign(closer[-1])), "#}"));
}

/* Past a block tag that holds just this word; NULL for any other tag. */
static const char *after_bare_tag(const struct lexer *lexer, const char *tag, const char *word)
{
    const char *inside = after_space(lexer, after_opener(tag));
    if (tag[1] != '%' || !starts_with(inside, word))
        return NULL;
    return after_closer(lexer, after_space(lexer, inside + strlen(word)), "%}");
}

static struct token take_raw(struct lexer *lexer, const char *body)
{
    /* Alone among block tags, this one leaves the newline that follows it. */
    advance_to(lexer, body - (starts_with(body - 3, "%}\n") && !is_sign(body[-4])));
    for (const char *tag = lexer->at; (tag = search(lexer, tag, "{%")); tag += 2) {
        const char *end = after_bare_tag(lexer, tag, "endraw");
        if (end) {
            struct token data = take_data(lexer, tag);
            advance_to(lexer, end);
            return data;
        }
    }
    run_fail(lexer->run, "a raw block is not closed");
}

static struct token next_between_tags(struct lexer *lexer)
{
    while (starts_with(lexer->at, "{#"))
        skip_comment(lexer);
    if (lexer->at == lexer->end)
        return take_token(lexer, TOKEN_END, lexer->end);
    const char *tag = next_tag(lexer);
    if (tag > lexer->at)
        return take_data(lexer, tag);
    const char *raw = after_bare_tag(lexer, tag, "raw");
    if (raw)
        return take_raw(lexer, raw);

    lexer->closer = tag[1] == '{' ? "}}" : "%}";
    struct token opener = take_token(lexer, TOKEN_SYMBOL, after_opener(tag));
    opener.text.size = 2;
    return opener;
}

static int digit_value(char byte)
{
    return isdigit((uint8_t)byte) ? byte - '0' : isxdigit((uint8_t)byte) ? tolower(byte) - 'a' + 10 : INT8_MAX;
}

static const char *after_digits(const char *at, int base)
{
    while (digit_value(*at) < base)
        at += at[1] == '_' && digit_value(at[2]) < base ? 2 : 1;
    return at;
}

static const char *after_fraction_and_exponent(const char *at)
{
    if (at[0] == '.' && isdigit((uint8_t)at[1]))
        at = after_digits(at + 1, 10);
    if (tolower((uint8_t)at[0]) == 'e' && isdigit((uint8_t)at[1 + is_sign(at[1])]))
        at = after_digits(at + 1 + is_sign(at[1]), 10);
    return at;
}

static struct token take_number(struct lexer *lexer)
{
    const char *at = lexer->at;
    int prefix = at[0] == '0' ? tolower((uint8_t)at[1]) : 0;
    int base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : prefix == 'b' ? 2 : 10;
    if (base != 10 && digit_value(at[2]) < base)
        at += 2;
    else
        base = 10;
    const char *whole = after_digits(at, base);
    bool may_be_float = base == 10 && at[-1] != '.'; /* in `a.0.1` both are indexes */
    const char *end = may_be_float ? after_fraction_and_exponent(whole) : whole;

    char *digits = run_alloc(lexer->run, (size_t)(end - at) + 1, 1);
    for (char *into = digits; at < end; at++)
        if (*at != '_')
            *into++ = *at;
    struct token token = take_token(lexer, TOKEN_CONSTANT, end);
    errno = 0;
    token.constant = end > whole ? value_float(strtod(digits, NULL)) : value_int(strtoll(digits, NULL, base));
    if (end == whole && errno == ERANGE)
        operator_overflow(lexer->run);
    return token;
}

/* The character of an escape such as \x1b or \033. `at` moves from after the backslash to after the digits. */
static int32_t read_code(struct run *run, const char **at)
{
    int base = isdigit((uint8_t) * *at) ? 8 : 16, left = base == 8 ? 3 : **at == 'x' ? 2 : **at == 'u' ? 4 : 8;
    int64_t code = 0;
    for (*at += base == 16; left > 0 && digit_value(**at) < base; left--)
        code = code * base + digit_value(*(*at)++);
    if ((base == 16 && left > 0) || code > 0x10ffff)
        run_fail(run, "a string has a malformed escape");
    if (code >= 0xd800 && code <= 0xdfff)
        run_unsupported(run, "a surrogate in a string");
    return (int32_t)code;
}

/* `at` is after a backslash. As in Python, one that begins no escape stays. */
static const char *add_escape(struct run *run, struct text *text, const char *at)
{
    static const char *const simple[UINT8_MAX + 1] = {
        ['\n'] = "",  ['\\'] = "\\", ['\''] = "'", ['"'] = "\"", ['a'] = "\a", ['b'] = "\b",
        ['f'] = "\f", ['n'] = "\n",  ['r'] = "\r", ['t'] = "\t", ['v'] = "\v",
    };
    uint8_t first = (uint8_t)*at;
    if (first == 'N' || first >= 0x80)
        run_unsupported(run, "a backslash before N or a character outside ASCII");
    if (simple[first])
        text_add_ascii(run, text, simple[(uint8_t)*at++]);
    else if (digit_value(*at) < 8 || first == 'x' || first == 'u' || first == 'U')
        text_add_point(run, text, read_code(run, &at), false);
    else
        text_add_ascii(run, text, "\\");
    return at;
}

static struct token take_string(struct lexer *lexer)
{
    struct text text = { 0 };
    const char *at = lexer->at + 1, *copied = at;
    while (at < lexer->end && *at != *lexer->at) {
        if (*at++ != '\\')
            continue;
        text_add(lexer->run, &text, between(copied, at - 1));
        copied = at = add_escape(lexer->run, &text, at);
    }
    if (at == lexer->end)
        run_fail(lexer->run, "a string is not closed");
    struct token token = take_token(lexer, TOKEN_CONSTANT, at + 1);
    token.constant = value_string(text_concat(lexer->run, text, between(copied, at)));
    return token;
}

static struct token take_symbol(struct lexer *lexer)
{
    static const char *const pairs[] = { "==", "!=", "<=", ">=", "//", "**" };
    const char *at = lexer->at;
    for (size_t i = 0; i < COUNT(pairs); i++)
        if (starts_with(at, pairs[i]))
            return take_token(lexer, TOKEN_SYMBOL, at + 2);
    if ((uint8_t)*at >= 0x80)
        run_unsupported(lexer->run, "a name outside ASCII");
    if (!*at || !strchr("+-*/%~<>=.,:|()[]{}", *at))
        run_fail(lexer->run, "unexpected character '%c'", isprint(*at) ? *at : '?');
    lexer->brackets += (strchr("([{", *at) != NULL) - (strchr(")]}", *at) != NULL);
    return take_token(lexer, TOKEN_SYMBOL, at + 1);
}

static struct token next_in_tag(struct lexer *lexer)
{
    advance_to(lexer, after_space(lexer, lexer->at));
    const char *at = lexer->at, *closed = lexer->brackets > 0 ? NULL : after_closer(lexer, at, lexer->closer);
    if (closed) {
        struct token closer = take_token(lexer, TOKEN_SYMBOL, closed);
        closer.text = str_of(TAKE(lexer->closer));
        return closer;
    }
    if (at == lexer->end)
        return take_token(lexer, TOKEN_END, at);
    if (*at == '\'' || *at == '"')
        return take_string(lexer);
    if (isdigit((uint8_t)*at))
        return take_number(lexer);
    while (isalnum((uint8_t)*at) || *at == '_')
        at++;
    return at > lexer->at ? take_token(lexer, TOKEN_WORD, at) : take_symbol(lexer);
}

struct token lexer_next(struct lexer *lexer)
{
    return lexer->closer ? next_in_tag(lexer) : next_between_tags(lexer);
}
