/* options.h: reads a request's options by name and type. The first error is kept, so a handler reads all that it wants
 * and checks once, with options_end(), which also refuses any option that was not read. Nil counts as absent. */
#pragma once

#include "base/json.h"

struct options {
    struct json_object *map; /* borrowed; NULL is empty */
    const char *asked[48];
    size_t asked_count;
    struct err fault;
};

/* Results are borrowed from the map. An absent or faulty option gives the fallback, or NULL. */
struct json_object *options_any(struct options *options, const char *name);
struct json_object *options_list(struct options *options, const char *name);
struct json_object *options_map(struct options *options, const char *name); /* NULL for [], Lua's empty map */
const char *options_text(struct options *options, const char *name);        /* UTF-8 without NUL */
bool options_flag(struct options *options, const char *name, bool fallback);
int64_t options_integer(struct options *options, const char *name, int64_t fallback, int64_t min, int64_t max);
double options_number(struct options *options, const char *name, double fallback, double min, double max);

/* Records an error if the option is absent. */
void options_require(struct options *options, const char *name);

/* Returns the required option `model`. */
const char *options_model(struct options *options);

/* Record a fault that the handler found, unless there is an earlier one. options_refuse() blames the option `name`,
 * and its message continues a sentence that begins with that name. options_fail() blames no single option. */
#define options_refuse(options, name, ...) \
    ((options)->fault.code ? (void)0 : err_write_param(&(options)->fault, ERR_INVALID_REQUEST, name, __VA_ARGS__))
#define options_fail(options, ...) err_write_first(&(options)->fault, ERR_INVALID_REQUEST, __VA_ARGS__)

MUST_USE int options_end(struct options *options, struct err *err);
