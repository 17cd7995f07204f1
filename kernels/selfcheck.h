/* selfcheck.h: whether a backend computes properly on this machine. */
#pragma once

#include "kernels/backend.h"

/* Runs one small layer of each encoding through both, in about a millisecond, and compares the results. */
bool selfcheck_agrees(struct backend *backend, struct backend *reference);
