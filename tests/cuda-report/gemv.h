/* gemv.h: describes the launches that decode one row, for what the SASS does not say. */
#pragma once

#include "kernels/backend.h"

/* Prints a line of JSON for each encoding of tests/gpu/targets.c. The backend must have a meter. */
void gemv_describe_all(struct backend *gpu);
