/* console.h: all that moe writes. Results go to stdout and the rest to stderr. Whatever may reach a terminal passes
 * through display_safe() here, so no caller has to think about where its text came from. */
#pragma once

#include "proto/util/json.h"

/* A client function that can fail tells the user itself, and returns the status for moe to exit with: 0 is success. */
enum { STATUS_FAILED = 1, STATUS_USAGE = 2, STATUS_INTERRUPTED = 130 };

void console_open(void);

/* Returns `status`, unless that is 0 and stdout has failed. A reader that went away is no failure. */
MUST_USE int console_close(int status);

/* Writes to stdout, byte for byte unless that is a terminal. */
void console_write(const char *text, size_t size);
void console_print(const char *fmt, ...) PRINTF(1, 2);
void console_json(struct json_object *value);

/* As console_write(), but a screen gets lines that break between words. It goes on until console_end_line(). */
void console_write_prose(const char *text, size_t size);

/* Writes a model's reasoning to stderr, dimmed on a screen. Any other output, or console_end_reasoning(), ends it with
 * a blank line. */
void console_write_reasoning(const char *text, size_t size);
void console_end_reasoning(void);

/* Ends stdout's line if one is open: `always`, or only on a terminal. */
void console_end_line(bool always);

/* Whether stdout has stopped taking text. */
bool console_is_broken(void);

/* Writes a line to stderr, wrapped between words on a screen. */
void console_line(const char *prefix, const char *fmt, ...) PRINTF(2, 3);
#define console_note(...) console_line("", __VA_ARGS__)
#define console_error(...) console_line("moe: ", __VA_ARGS__)
#define failure(...) (console_error(__VA_ARGS__), STATUS_FAILED)
#define usage_error(...) (console_error(__VA_ARGS__), STATUS_USAGE)

/* Whether `fd` is a terminal that understands escape sequences. */
bool console_is_screen(int fd);

/* The columns that a line may fill on the terminal `fd`, as it is now. */
int console_width(int fd);

/* Shows a status line on stderr, cut to fit, which the next output replaces. It does nothing unless stderr is a
 * screen. */
void console_status(const char *fmt, ...) PRINTF(1, 2);
void console_clear_status(void);
