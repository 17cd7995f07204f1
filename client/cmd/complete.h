/* complete.h: what Tab offers in a shell. The scripts in completion/ run `moe __complete WORD...` with the words after
 * `moe`, up to the cursor. */
#pragma once

#include "client/cmd/verb.h"

/* Prints `files` or `nothing`, for what the shell should offer as well. Then comes a line for each way to
 * finish the last word, with a tab before its description. `verbs` ends with NULL. */
MUST_USE int complete(const struct verb *const *verbs, int count, char **words);
