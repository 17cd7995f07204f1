/* editor.h: reading lines from the terminal, with editing, history and pasting. There can be one at a time.
 * While it is open, what is typed ahead waits unseen for the next line. */
#pragma once

#include "proto/cc.h"

struct editor;

struct editor *editor_open(void);
void editor_close(struct editor *editor);
DEFINE_AUTO(editor, editor_close);

enum editor_result {
    EDITOR_LINE,
    EDITOR_INTERRUPTED, /* Ctrl-C */
    EDITOR_EOF,         /* Ctrl-D, or the terminal has gone */
};

/* With EDITOR_LINE, gives UTF-8 text with no final newline, which the caller frees. Pasted text may hold newlines. */
MUST_USE enum editor_result editor_read(struct editor *editor, const char *prompt, char **ret);

void editor_add_history(struct editor *editor, const char *text);
