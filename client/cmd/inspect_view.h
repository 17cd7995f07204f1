/* inspect_view.h: a result of `inspect`, for people to read. */
#pragma once

#include "proto/util/json.h"

void inspect_view_print(const struct json_object *model);
