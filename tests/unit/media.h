/* media.h: what the tests of daemon/media/ share. */
#pragma once

#include "tests/unit/support.h"

#include "proto/util/mem.h"

/* Bytes that may hold NUL. */
#define BYTES(literal) ((struct str){ literal, sizeof(literal) - 1 })

/* Fails the test unless the call fails with that code, and with those words in its message. */
#define assert_refused(call, err, wanted, words)                      \
    do {                                                              \
        assert_true((call) < 0);                                      \
        if ((err).code != (wanted) || !strstr((err).msg, words))      \
            fail_msg("%s: %s", err_code_name((err).code), (err).msg); \
    } while (0)

/* A file in tests/fixtures/media/, and a member of its expected.json. Release both. */
struct buf media_file(const char *name);
struct json_object *media_expected(const char *part);

/* Compares every `stride`th value with an array of numbers. NaN fails. */
void assert_close(const char *name, const float *got, size_t stride, struct json_object *wanted, double slack);

/* A copy with a few bytes changed and perhaps its end lost, in memory of just that size. Free `at`. */
struct str media_spoil(struct str file, uint64_t *seed);

/* Runs a function, and fails if anything is written to stdout or stderr meanwhile. */
void assert_silent(void (*work)(void));
