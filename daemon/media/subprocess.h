/* subprocess.h: ffmpeg or ffprobe at work on one file. It is told to open nothing else, and has none of our descriptors
 * and none of our environment but the search paths. */
#pragma once

#include "base/err.h"
#include "proto/util/str.h"

#include <stdatomic.h>

/* The longest that a process is waited for, in all. */
enum { SUBPROCESS_MAX_SECONDS = 300 };

struct command {
    const char *program;        /* on PATH */
    const char *before, *after; /* arguments around the input, with spaces between them and none in them */
    int timeout_ms;             /* 0 for SUBPROCESS_MAX_SECONDS */
    bool *logged_errors;        /* NULL, or set by subprocess_run() if the process succeeded but logged errors */
};

struct subprocess;

/* Copies the file to a memfd, since MP4 cannot be read from a pipe. The descriptor serves any number of processes. */
MUST_USE int subprocess_input(struct str file, struct err *err);

MUST_USE int subprocess_start(const struct command *command, int input, const atomic_bool *cancelled,
                              struct subprocess **ret, struct err *err);

/* Kills the process if it still runs, and reaps it. */
void subprocess_free(struct subprocess *subprocess);
DEFINE_AUTO(subprocess, subprocess_free);

/* Returns the bytes of output read: fewer than `size` only if the process has ended successfully. */
MUST_USE ssize_t subprocess_read(struct subprocess *subprocess, void *into, size_t size, struct err *err);

/* Runs a process to its end, and gives its output, which must be within `limit` bytes. */
MUST_USE int subprocess_run(const struct command *command, int input, const atomic_bool *cancelled, size_t limit,
                            struct buf *ret, struct err *err);
