/* selfcheck.h: whether a backend computes properly on this machine. */
#pragma once

#include "kernels/backend.h"

enum selfcheck { SELFCHECK_AGREES, SELFCHECK_DIFFERS, SELFCHECK_NO_MEMORY };

/* Runs a small case of each operation and each encoding through both, in a few milliseconds, and compares the results.
 */
enum selfcheck selfcheck_run(struct backend *backend, struct backend *reference);

/* The same for a few long cases, which a GPU treats differently. The reference takes some 50 ms. */
enum selfcheck selfcheck_run_long(struct backend *backend, struct backend *reference);
