/* casing.h: upper and lower case as Python has them, in which one character may become several. */
#pragma once

#include "text/jinja/text.h"

enum casing {
    CASING_LOWER,
    CASING_UPPER,
    CASING_CAPITALIZE,
    CASING_TITLE_METHOD, /* a word begins after anything that has no case */
    CASING_TITLE_FILTER, /* a word begins after a space, a hyphen or an opening bracket */
};

struct text casing_apply(struct run *run, struct text text, enum casing casing);
