#include "text/jinja/casing.h"

#include <utf8proc.h>

enum { CAPITAL_I_WITH_DOT = 0x130, DOT_ABOVE = 0x307, CAPITAL_SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2, MAX_EXPANSION = 3 };

enum letter { LOWER, UPPER, TITLE };

static bool has_case(int32_t point)
{
    utf8proc_category_t category = utf8proc_category(point);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

static bool parts_words(int32_t point)
{
    return point_is_space(point) || (point > 0 && point < 0x80 && strchr("-({[<", point));
}

static enum letter letter_after(int32_t previous, enum casing casing)
{
    bool first = previous < 0;
    switch (casing) {
    case CASING_UPPER:
        return UPPER;
    case CASING_CAPITALIZE:
        return first ? TITLE : LOWER;
    case CASING_TITLE_METHOD:
        return first || !has_case(previous) ? TITLE : LOWER;
    case CASING_TITLE_FILTER:
        return first || parts_words(previous) ? UPPER : LOWER;
    default:
        return LOWER;
    }
}

static size_t to_lower(int32_t point, bool ends_word, int32_t into[MAX_EXPANSION])
{
    into[0] = point == CAPITAL_SIGMA && ends_word ? FINAL_SIGMA : utf8proc_tolower(point);
    into[1] = DOT_ABOVE;
    return point == CAPITAL_I_WITH_DOT ? 2 : 1;
}

/* utf8proc maps one character to one. Those that Unicode expands, such as ß to SS, are the ones that fold to several.
 */
static size_t to_upper(int32_t point, enum letter letter, int32_t into[MAX_EXPANSION])
{
    ssize_t count = 1;
    bool has_title_form = letter == TITLE && utf8proc_category(utf8proc_totitle(point)) == UTF8PROC_CATEGORY_LT;
    if (point >= 0x80 && utf8proc_category(point) != UTF8PROC_CATEGORY_LU && !has_title_form)
        count = utf8proc_decompose_char(point, into, MAX_EXPANSION, UTF8PROC_CASEFOLD, NULL);
    if (count < 2 || count > MAX_EXPANSION) {
        into[0] = point;
        count = 1;
    }
    for (ssize_t i = 0; i < count; i++)
        into[i] = letter == UPPER ? utf8proc_toupper(into[i]) : i == 0 ? utf8proc_totitle(into[i]) : into[i];
    return (size_t)count;
}

struct text casing_apply(struct run *run, struct text text, enum casing casing)
{
    struct text result = { .safe = text.safe && casing != CASING_TITLE_FILTER };
    int32_t previous = -1;
    for (size_t at = 0; at < text.size;) {
        bool literal = text_is_literal(text, at);
        int32_t point = text_next(text, &at), mapped[MAX_EXPANSION];
        bool ends_word = point == CAPITAL_SIGMA && previous >= 0 && has_case(previous) &&
                         (at == text.size || !has_case(text_next(text, &(size_t){ at })));
        enum letter letter = letter_after(previous, casing);
        size_t count = letter == LOWER ? to_lower(point, ends_word, mapped) : to_upper(point, letter, mapped);
        for (size_t i = 0; i < count; i++)
            text_add_point(run, &result, mapped[i], literal);
        run_charge(run, 1);
        previous = point;
    }
    return result;
}
