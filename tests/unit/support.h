/* support.h: cmocka, and what several unit tests need. Tests run in the project's root. */
#pragma once

#include "base/json.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)

/* Fails the test with the error's message if the call fails. */
#define assert_ok(call, err)           \
    do {                               \
        if ((call) < 0)                \
            fail_msg("%s", (err).msg); \
    } while (0)

/* A seeded generator (splitmix64), so that a property test fails the same way each time. */
uint64_t random_next(uint64_t *seed);

/* From 0 to limit - 1. */
size_t random_below(uint64_t *seed, size_t limit);

/* The JSON object in a file under tests/fixtures/. */
struct json_object *fixture_json(const char *name);
