/* forward_media.h: converts media parts to the forms that other servers take, which are fewer than moed takes. */
#pragma once

#include "base/json.h"

/* Rewrites the media parts in a list of messages, and leaves malformed ones for the remote server to refuse. It takes
 * time in proportion to their bytes, so do not call it on the loop thread. */
MUST_USE int forward_media_convert(struct json_object *messages, struct err *err);
