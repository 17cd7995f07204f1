/* forward_media.h: media parts as another server expects them, which is narrower than what moed takes. */
#pragma once

#include "base/json.h"

/* Rewrites those in a list of messages, and leaves any that are malformed for that server to refuse. It takes time in
 * proportion to their bytes, so it is not for the loop. */
MUST_USE int forward_media_convert(struct json_object *messages, struct err *err);
