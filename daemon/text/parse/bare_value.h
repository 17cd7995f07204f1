/* bare_value.h: an argument that is written without quotes, to JSON. It is passed on as soon as its type is certain,
 * and adds up to what tools_type_value() makes of the whole. */
#pragma once

#include "text/parse/loose_json.h"

/* Set the first two, and zero the rest. */
struct bare_value {
    unsigned allowed; /* the kinds that the parameter may have, or 0 if that is not known */
    bool eager;       /* pass on an array or an object that can be no string, at the risk that it proves invalid */

    enum { VALUE_HELD, VALUE_STRING, VALUE_JSON, VALUE_INVALID } state;
    unsigned kind; /* kind_begun_by() its first word, or 0 before that */
    size_t first_word_at;
    struct buf text;
    struct loose_json json;
    size_t json_at;
};

/* Both append to `out`. The second returns false if what has been appended cannot be completed. */
void bare_value_add(struct bare_value *value, char byte, struct buf *out);
MUST_USE bool bare_value_finish(struct bare_value *value, struct buf *out);

void bare_value_done(struct bare_value *value);
