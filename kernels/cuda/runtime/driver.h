/* driver.h: what moed asks of the NVIDIA driver's own libraries, and not of the CUDA runtime. These functions block. */
#pragma once

#include "kernels/backend.h"

/* Whether a driver that is new enough shows a card. Call it before any function of the runtime: the runtime keeps its
 * first failure for the life of the process, whereas the driver looks for a card at every call. */
bool driver_init(struct backend_error *error);

/* Writes the versions of CUDA that the driver is for and that moed was built with. driver_init() must have succeeded.
 */
void driver_describe(char *text, size_t size);

/* The VRAM that nvidia-smi shows for this process. It is 0 if the driver does not say, as in most containers, where
 * the driver knows the process by another id. */
uint64_t driver_process_bytes(void);
