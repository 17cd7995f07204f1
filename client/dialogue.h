/* dialogue.h: a chat in the terminal. */
#pragma once

#include "client/answer.h"

/* Runs until the user leaves. /set changes the partner's settings. */
MUST_USE int dialogue_hold(const struct partner *partner);
