#include "tests/unit/support.h"

#include "client/chat/file_refs.h"
#include "proto/util/mem.h"

static const char *the_file;

static bool exists(const char *path)
{
    return strcmp(path, the_file) == 0;
}

/* The text with each mention as <file>, <missing> or <link>. */
static void assert_marked(const char *file, const char *text, const char *wanted)
{
    static const char *const marks[] = { "<file>", "<missing>", "<link>" };
    AUTO_BUF struct buf marked = { 0 };
    size_t copied = 0;
    the_file = file;
    for (struct file_ref file_ref; file_ref_next(text, copied, exists, &file_ref); copied = file_ref.end) {
        buf_format(&marked, "%.*s%s", (int)(file_ref.begin - copied), text + copied, marks[file_ref.kind]);
        free(file_ref.path);
    }
    buf_format(&marked, "%s", text + copied);
    assert_string_equal(marked.at, wanted ?: text);
}

TEST(names_are_told_from_the_text_around_them)
{
    static const char *const cases[][3] = {
        { "a.JPG", "Is a.JPG, or (a.JPG), like \"a.JPG\"?", "Is <file>, or (<file>), like <file>?" },
        { "a.png", "He said \"look at a.png\".", "He said \"look at <file>\"." },
        { "/home/me/a b.png", "It's ~/a b.png!", "It's <file>!" },
        { "/a.png", "What?'/a.png' and:/a.png\n/a.png", "What?<file> and:<file>\n<file>" },
        { "./a.png", "这是./a.png。", "这是<file>。" },
        { "/é.png", "file://localhost/%C3%A9.png", "<file>" },
        { "/a", "file:///a%00.png", "<missing>" },
        { "a.png", "b.wav, '/c d.mp4' and Jo's.gif", "<missing>, <missing> and <missing>" },
        { "a.png", "x/a.png https://x/a.png?w=1. http://x/a.png/more", "<missing> <link>. http://x/a.png/more" },
        { "a.png", "`a.png` ```\n`\na.png\n``` ` a.png", "`a.png` ```\n`\na.png\n``` ` <file>" },
        { "a.png", "url(a.png) src=\"a.png\" ![](a.png) *.png .png a.png.bak a.pngs a.png/b a.txt a. a" },
    };
    setenv("HOME", "/home/me", 1);
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_marked(cases[i][0], cases[i][1], cases[i][2]);
}

enum style { RAW, BACKSLASHES, SINGLE_QUOTES, DOUBLE_QUOTES, URI, STYLE_COUNT };

static void add_dropped(struct buf *text, const char *path, enum style style)
{
    const char *quote = style == SINGLE_QUOTES ? "'" : style == DOUBLE_QUOTES ? "\"" : "";
    buf_format(text, "%s", style == URI ? "file://" : quote);
    for (const char *at = path; *at; at++) {
        bool odd = strchr(" '\"\\()%?&", *at);
        if (style == URI && (odd || *at & 0x80))
            buf_format(text, "%%%02X", (uint8_t)*at);
        else if (style == SINGLE_QUOTES && *at == '\'')
            buf_format(text, "'\\''");
        else if ((style == BACKSLASHES && odd) || (style == DOUBLE_QUOTES && strchr("\"\\", *at)))
            buf_format(text, "\\%c", *at);
        else
            buf_format(text, "%c", *at);
    }
    buf_format(text, "%s", quote);
}

TEST(a_dropped_file_is_found_whatever_its_name_and_the_terminal)
{
    static const char *const pieces[] = { "a", " ", "'", "\"", "\\", "(", ")", "%20", "?", "&", "é", "/", ".", "~" };
    static const char *const before[] = { "", "What's this? ", "A \" and a \\ in\n", "See:" };
    static const char *const after[] = { "", " ", "?", ", isn't it?", ").\n" };
    for (uint64_t trial = 0, seed = 1; trial < 20000; trial++) {
        AUTO_BUF struct buf path = { 0 };
        AUTO_BUF struct buf text = { 0 };
        buf_format(&path, "/");
        for (size_t i = random_below(&seed, 8); i > 0; i--)
            buf_format(&path, "%s", pieces[random_below(&seed, COUNT(pieces))]);
        buf_format(&path, "x.png");
        const char *head = before[random_below(&seed, COUNT(before))], *tail = after[random_below(&seed, COUNT(after))];
        buf_format(&text, "%s", head);
        add_dropped(&text, path.at, trial % STYLE_COUNT);
        buf_format(&text, "%s", tail);
        AUTO_FREE char *wanted = xformat("%s<file>%s", head, tail);
        assert_marked(path.at, text.at, wanted);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_are_told_from_the_text_around_them),
        cmocka_unit_test(a_dropped_file_is_found_whatever_its_name_and_the_terminal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
