/* call_object.h: finds the name and the arguments in a call that is one JSON object, however its keys are arranged. */
#pragma once

#include "text/tool_format.h"

/* Whether a text that starts so, and that no marker announced, looks like such a call or a list of them. */
enum text_match call_object_detect(struct str start);

/* Takes strict JSON. Members beside the name are the arguments if the call was `marked` and has no key for those. */
MUST_USE bool call_object_split(struct str object, const struct tool_format *format, bool marked, struct buf *ret_name,
                                struct buf *ret_arguments);

/* Appends the object that a strict JSON value stands for as arguments: itself, {} for null, or what a string holds. */
MUST_USE bool call_object_arguments(struct str value, struct buf *out);

/* Moves past the start of a code fence. */
enum text_match take_fence(struct str *rest);
