#include "client/term/editor.h"

#include "client/chat/history.h"
#include "client/term/console.h"
#include "client/term/interrupt.h"
#include "client/term/tty.h"

#include <errno.h>
#include <fcntl.h>
#include <langinfo.h>
#include <locale.h>

enum { REPLACEMENT = 0xfffd, BYTE_ORDER_MARK = 0xfeff };

struct editor {
    EditLine *line;
    History *history;
    FILE *screen;
    const char *prompt;
    int held; /* a byte that was read too early, or -1 */
};

/* Key bindings that are usual in shells, and that libedit lacks by default. */
static const wchar_t *const bindings[][2] = {
    { L"\\e[200~", L"moe-paste" },    { L"^I", L"ed-insert" },          { L"^W", L"ed-delete-prev-word" },
    { L"^R", L"em-inc-search-prev" }, { L"\\e[1~", L"ed-move-to-beg" }, { L"\\e[4~", L"ed-move-to-end" },
    { L"\\e[1;5D", L"ed-prev-word" }, { L"\\e[1;5C", L"em-next-word" }, { L"\\e[3~", L"ed-delete-next-char" },
};

static struct editor *editor_of(EditLine *line)
{
    void *editor = NULL;
    el_get(line, EL_CLIENTDATA, &editor);
    return editor;
}

static char *current_prompt(EditLine *line)
{
    return (char *)editor_of(line)->prompt;
}

/* Returns -1 after Ctrl-C, or if the terminal has gone. */
static int next_byte(struct editor *editor)
{
    int held = editor->held;
    editor->held = -1;
    while (held < 0 && !interrupted()) {
        bool resumed = tty_was_resumed();
        if (tty_was_resized() || resumed)
            el_resize(editor->line);
        if (resumed)
            el_set(editor->line, EL_REFRESH);
        if (!wait_for_fd(STDIN_FILENO, POLLIN, -1))
            continue;
        unsigned char byte;
        ssize_t got = read(STDIN_FILENO, &byte, 1);
        if (got == 1)
            return byte;
        if (got == 0 || (errno != EINTR && errno != EAGAIN))
            break;
    }
    return held;
}

/* Bytes that are not UTF-8 show up as U+FFFD, where libedit would drop them unseen. */
static bool next_character(struct editor *editor, wchar_t *ret)
{
    mbstate_t state = { 0 };
    for (int byte, count = 1; (byte = next_byte(editor)) >= 0; count++) {
        size_t used = mbrtowc(ret, &(char){ (char)byte }, 1, &state);
        if (used == (size_t)-1) {
            *ret = REPLACEMENT;
            editor->held = count > 1 ? byte : -1;
        }
        if (used != (size_t)-2)
            return true;
    }
    return false;
}

/* After Ctrl-C this types Enter, so that libedit ends the line cleanly. editor_read() then discards the line. */
static int next_key(EditLine *line, wchar_t *ret)
{
    if (next_character(editor_of(line), ret))
        return 1;
    *ret = L'\n';
    return interrupted();
}

/* Inserts a bracketed paste as text, so that its newlines and tabs are not taken for keys. */
static unsigned char paste(EditLine *line, UNUSED wint_t key)
{
    static const wchar_t closing[] = L"\033[201~";
    size_t size = 0, mark = wcslen(closing);
    AUTO_FREE wchar_t *text = NULL;
    FILE *out = must_exist(open_wmemstream(&text, &size));
    wchar_t line_end = 0; /* the CR or LF just seen. The terminal may have swapped them, so either can start a pair */
    for (wchar_t character; next_character(editor_of(line), &character);) {
        bool ends_line = character == L'\r' || character == L'\n';
        bool completes_pair = ends_line && line_end && character != line_end;
        line_end = ends_line && !completes_pair ? character : 0;
        if (character && character != BYTE_ORDER_MARK && !completes_pair)
            fputwc(ends_line ? L'\n' : character, out);
        if (character == closing[mark - 1] && fflush(out) == 0 && size >= mark &&
            wmemcmp(text + size - mark, closing, mark) == 0)
            break;
    }
    fclose(out);
    text[size - MIN(size, mark)] = 0;
    el_winsertstr(line, text);
    return CC_REFRESH;
}

/* All that moe sends and shows is UTF-8, whatever the locale says. */
static void use_utf8(void)
{
    if (!setlocale(LC_CTYPE, "") || !text_equal(nl_langinfo(CODESET), "UTF-8"))
        setlocale(LC_CTYPE, "C.UTF-8");
}

struct editor *editor_open(void)
{
    use_utf8();
    int out = isatty(STDERR_FILENO) ? STDERR_FILENO : STDOUT_FILENO;
    tty_save(out);

    struct editor *editor = xcalloc(1, sizeof *editor);
    FILE *screen = must_exist(fdopen(fcntl(out, F_DUPFD_CLOEXEC, 0), "w")); /* with a buffer, which stderr lacks */
    EditLine *line = must_exist(el_init("moe", stdin, screen, stderr));
    *editor = (struct editor){ line, history_file_open(), screen, .held = -1 };
    el_set(line, EL_CLIENTDATA, editor);
    el_set(line, EL_PROMPT, current_prompt);
    el_set(line, EL_GETCFN, next_key);
    el_set(line, EL_HIST, history, editor->history);
    el_set(line, EL_EDITOR, "emacs");
    el_wset(line, EL_SETTY, L"-x", L"-icanon", L"-echo", NULL); /* the modes between two lines */
    el_wset(line, EL_ADDFN, L"moe-paste", L"Insert pasted text", paste);
    for (size_t i = 0; i < COUNT(bindings); i++)
        el_wset(line, EL_BIND, bindings[i][0], bindings[i][1], NULL);
    return editor;
}

void editor_close(struct editor *editor)
{
    el_end(editor->line);
    history_end(editor->history);
    fclose(editor->screen);
    tty_restore();
    free(editor);
}

enum editor_result editor_read(struct editor *editor, const char *prompt, char **ret)
{
    editor->prompt = prompt;
    if (tty_was_resumed()) /* that happened during a reply, so there is no line to redraw */
        el_resize(editor->line);
    int size;
    const char *line = el_gets(editor->line, &size);
    if (interrupted()) {
        interrupt_clear();
        return EDITOR_INTERRUPTED;
    }
    if (!line || size <= 0) {
        fputc('\n', editor->screen);
        return EDITOR_EOF;
    }
    while (size > 0 && line[size - 1] == '\n')
        size--;
    *ret = xformat("%.*s", size, line);
    return EDITOR_LINE;
}

void editor_add_history(struct editor *editor, const char *text)
{
    history_file_add(editor->history, text);
}
