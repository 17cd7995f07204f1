/* settings.h: what shapes a reply. But for `system`, each is the option of the same name in docs/protocol.md. */
#pragma once

#include "client/flag.h"

extern const struct flag settings_flags[];

/* Refuses what this model, a result of `inspect`, has no room for. `plain` is completion without a chat template. */
MUST_USE int settings_check(const struct json_object *settings, const struct json_object *model, bool plain);
