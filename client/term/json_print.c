#include "client/term/json_print.h"

#include "proto/number.h"

#include <math.h>

enum { STYLE = JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE };

/* json-c always takes 17 digits, which makes 0.69999999999999996 of 0.7. */
static struct json_object *shortened(struct json_object *value)
{
    if (json_object_is_type(value, json_type_double) && isfinite(json_object_get_double(value)))
        json_object_set_serializer(value, json_object_userdata_to_json_string,
                                   xstrdup(number_shortest(json_object_get_double(value)).text),
                                   json_object_free_userdata);
    for (size_t i = 0; i < json_length(value); i++)
        shortened(json_item(value, i));
    if (json_is_object(value)) {
        json_object_object_foreach (value, key, inner) {
            (void)key;
            shortened(inner);
        }
    }
    return value;
}

const char *json_print_indented(struct json_object *value)
{
    return json_object_to_json_string_ext(shortened(value), STYLE | JSON_C_TO_STRING_PRETTY);
}

const char *json_print_line(struct json_object *value)
{
    return json_object_to_json_string_ext(shortened(value), STYLE);
}
