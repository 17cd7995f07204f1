/* selfcheck.h: whether a backend computes properly on this machine. */
#pragma once

#include "kernels/backend.h"

enum selfcheck { SELFCHECK_AGREES, SELFCHECK_DIFFERS, SELFCHECK_NO_MEMORY };

/* Runs a small case of each operation and encoding on both backends, in a few milliseconds, and compares results. */
enum selfcheck selfcheck_run(struct backend *backend, struct backend *reference);

/* Compares a few long cases, which take other paths on a GPU. The reference takes about 50 ms. */
enum selfcheck selfcheck_run_long(struct backend *backend, struct backend *reference);
