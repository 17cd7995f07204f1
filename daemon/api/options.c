#include "api/options.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>

struct json_object *options_any(struct options *options, const char *name)
{
    if (!str_is_any(str_of(name), options->asked, options->asked_count)) {
        assert(options->asked_count < COUNT(options->asked));
        options->asked[options->asked_count++] = name;
    }
    return json_get(options->map, name);
}

static struct json_object *of_type(struct options *options, const char *name, enum json_type type, const char *wanted)
{
    struct json_object *value = options_any(options, name);
    if (!value || json_object_is_type(value, type))
        return value;
    options_refuse(options, name, "must be %s", wanted);
    return NULL;
}

struct json_object *options_list(struct options *options, const char *name)
{
    return of_type(options, name, json_type_array, "a list");
}

struct json_object *options_map(struct options *options, const char *name)
{
    struct json_object *value = options_any(options, name);
    bool empty_list = json_is_array(value) && json_length(value) == 0;
    return empty_list ? NULL : of_type(options, name, json_type_object, "a map");
}

const char *options_text(struct options *options, const char *name)
{
    struct json_object *value = of_type(options, name, json_type_string, "a string");
    struct str text = json_str(value);
    if (strlen(text.at) == text.size && str_is_utf8(text))
        return value ? text.at : NULL;
    options_refuse(options, name, "must be UTF-8 text without NUL");
    return NULL;
}

bool options_flag(struct options *options, const char *name, bool fallback)
{
    struct json_object *value = of_type(options, name, json_type_boolean, "true or false");
    return value ? json_object_get_boolean(value) : fallback;
}

int64_t options_integer(struct options *options, const char *name, int64_t fallback, int64_t min, int64_t max)
{
    struct json_object *value = options_any(options, name);
    if (!value)
        return fallback;
    int64_t number = json_object_get_int64(value);
    /* JavaScript has only floats. */
    bool whole = json_is_number(value) && json_object_get_double(value) == (double)number && !number_digits(value);
    if (whole && number >= min && number <= max)
        return number;
    options_refuse(options, name, "must be a whole number from %" PRId64 " to %" PRId64, min, max);
    return fallback;
}

double options_number(struct options *options, const char *name, double fallback, double min, double max)
{
    struct json_object *value = options_any(options, name);
    if (!value)
        return fallback;
    double number = json_is_number(value) ? json_object_get_double(value) : NAN;
    if (isfinite(number) && number >= min && number <= max)
        return number;
    if (isinf(max))
        options_refuse(options, name, "must be a finite number from %.10g", min);
    else
        options_refuse(options, name, "must be a number from %.10g to %.10g", min, max);
    return fallback;
}

void options_require(struct options *options, const char *name)
{
    if (!options_any(options, name))
        options_fail(options, "the option %s is required", name);
}

const char *options_model(struct options *options)
{
    options_require(options, "model");
    return options_text(options, "model");
}

int options_end(struct options *options, struct err *err)
{
    /* An unknown name goes first, since a misspelt option is often why a required one is missing. */
    if (options->map) {
        json_object_object_foreach (options->map, name, value)
            if (!str_is_any(str_of(name), options->asked, options->asked_count))
                return err_set(err, ERR_INVALID_REQUEST, "there is no option \"%.80s\" for this method", name);
    }
    return options->fault.code ? err_copy(err, &options->fault) : 0;
}
