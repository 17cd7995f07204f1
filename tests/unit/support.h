/* support.h: cmocka, and what several unit tests need. Tests run in the project's root. */
#pragma once

#include "tests/unit/random.h"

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

/* The JSON object in a file under tests/fixtures/. */
struct json_object *fixture_json(const char *name);
