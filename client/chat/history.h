/* history.h: the lines that were typed in earlier chats, in a file that only its owner can read. */
#pragma once

#include <histedit.h>

/* Returns a history with the file's lines, or an empty one if MOE_NOHISTORY is set. history_end() frees it. */
History *history_file_open(void);

/* Adds a line to `lines` and to the file. */
void history_file_add(History *lines, const char *line);
