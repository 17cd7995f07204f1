/* stand_ins.h: what takes the place of arithmetic and of weights, while the engine and CUDA's host code run unchanged.
 */
#pragma once

#include "kernels/backend.h"

/* A CPU that computes nothing. Its memory is zeros. */
struct backend *stand_in_cpu(void);

/* Makes the backend's router choose among its experts at random, and favour none. */
void stand_in_router(struct backend *backend);
