#include "client/term/wrap.h"

#include "client/term/display.h"
#include "proto/util/mem.h"
#include "proto/util/str.h"

#include <stdio.h>
#include <utf8proc.h>

enum { TAB_STOP = 8 };

static const char FENCE[] = "```";

static bool is_space(int32_t point)
{
    return point == ' ' || point == '\t' || point == '\n';
}

/* Chinese and Japanese have no spaces. They break beside any wide character, but not before a comma or the like. */
static bool may_break(int32_t before, int32_t point)
{
    utf8proc_category_t kind = utf8proc_category(point);
    bool closes = kind == UTF8PROC_CATEGORY_PO || kind == UTF8PROC_CATEGORY_PE || kind == UTF8PROC_CATEGORY_PF;
    bool wide = utf8proc_charwidth(before) > 1 || utf8proc_charwidth(point) > 1;
    return wide && !closes && utf8proc_grapheme_break(before, point);
}

static void put_space(struct wrap *wrap, char space, int width, FILE *out)
{
    if (space == '\n') {
        *wrap = (struct wrap){ .fenced = wrap->fenced };
        fputc(space, out);
        return;
    }
    int column = space == '\t' ? (wrap->column / TAB_STOP + 1) * TAB_STOP : wrap->column + 1;
    bool indents = wrap->column == wrap->indent;
    wrap->word = (struct word){ 0 };
    wrap->full |= column > width && !indents && !wrap->fenced;
    if (wrap->full)
        return;
    fputc(space, out);
    wrap->column = column;
    if (indents)
        wrap->indent = column;
}

static bool must_move_word(const struct wrap *wrap, int more, int width)
{
    const struct word *word = &wrap->word;
    /* A word that runs past the edge has been wrapped by the terminal, and the cursor cannot go back over that. */
    bool erasable = word->size == 0 || (wrap->column <= width && word->size <= sizeof word->text);
    bool is_first = wrap->column - word->width == wrap->indent;
    return wrap->full || (wrap->column + more > width && erasable && !is_first && !wrap->fenced);
}

static void move_word(struct wrap *wrap, int width, FILE *out)
{
    const struct word *word = &wrap->word;
    if (word->width > 0)
        fprintf(out, "\033[%dD\033[K", word->width);
    if (wrap->indent > width / 2)
        wrap->indent = 0;
    fprintf(out, "\n%*s%.*s", wrap->indent, "", (int)word->size, word->text);
    wrap->column = wrap->indent + word->width;
    wrap->full = false;
}

static void extend_word(struct wrap *wrap, const char *text, size_t size, int width)
{
    struct word *word = &wrap->word;
    bool could_be_fence = wrap->column - word->width == wrap->indent && word->size < strlen(FENCE);
    if (word->size < sizeof word->text)
        memcpy(word->text + word->size, text, MIN(size, sizeof word->text - word->size));
    word->size += size;
    word->width += width;
    wrap->column += width;
    wrap->fenced ^= could_be_fence && starts_with(word->text, FENCE);
}

/* Writes as much of one word as `text` has, and returns where that ends. */
static const char *put_word(struct wrap *wrap, const char *text, const char *end, int width, FILE *out)
{
    const char *stop = text;
    int more = 0;
    for (const char *at = text; at < end; stop = at) {
        int32_t point = display_next(&at, end);
        bool begins = may_break(wrap->last, point);
        if (is_space(point) || (begins && stop > text))
            break;
        if (begins)
            wrap->word = (struct word){ 0 };
        more += utf8proc_charwidth(point);
        wrap->last = point;
    }
    if (must_move_word(wrap, more, width))
        move_word(wrap, width, out);
    extend_word(wrap, text, (size_t)(stop - text), more);
    fwrite(text, 1, (size_t)(stop - text), out);
    return stop;
}

char *wrap_text(struct wrap *wrap, const char *text, int width)
{
    char *wrapped;
    size_t size;
    FILE *out = must_exist(open_memstream(&wrapped, &size));
    for (const char *end = text + strlen(text); text < end;) {
        if (is_space(*text))
            put_space(wrap, *text++, width, out);
        else
            text = put_word(wrap, text, end, width, out);
    }
    fclose(out);
    return wrapped;
}
