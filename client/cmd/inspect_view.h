/* inspect_view.h: a result of `inspect`, for people to read. */
#pragma once

#include "client/tree.h"

void portrait_print(const struct json_object *model);
