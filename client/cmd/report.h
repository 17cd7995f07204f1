/* report.h: the shape that most verbs share: call a method, and print its result as JSON or for people. */
#pragma once

#include "client/cmd/verb.h"

typedef void printer(const struct json_object *result);

void report_show(const struct invocation *call, struct json_object *result, printer *print);

/* Calls and prints a method that has no options. */
MUST_USE int report(const struct invocation *call, const char *method, printer *print);

/* Calls a method that takes either a model or the switch `instead`. It is called for each operand, even if some fail,
 * with the verb's own flags as options. The results are merged into one. */
MUST_USE int report_each(const struct invocation *call, const char *method, const char *instead, printer *print);

/* Prints "label: name" for each name. */
void report_names(const char *label, const struct json_object *names);

/* Adds one result to a sum of them: it joins the lists and adds the numbers. */
void report_add(struct json_object *sum, struct json_object *result);

/* Prints a result of `remove`. */
printer report_removal;
