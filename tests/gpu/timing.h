/* timing.h: what each operation of each target costs on the card. Both print a table, and return false after a fault.
 */
#pragma once

#include "kernels/backend.h"

/* A quick run goes through the motions on tiny shapes. */
bool print_timings(struct backend *backend, bool quick);

/* Launches and bytes for each decoded token, which an emulator can tell as well as a card. */
bool print_launches(struct backend *backend);
