/* tty.h: the terminal's modes during a chat. However moe is ended or suspended, the shell gets back what it had. */
#pragma once

#include "proto/cc.h"

/* Remembers stdin's modes, and asks the terminal on `out` to mark pasted text. */
void tty_save(int out);
void tty_restore(void);

/* Each tells whether that event has happened since its last call. */
bool tty_was_resized(void);
bool tty_was_resumed(void);
