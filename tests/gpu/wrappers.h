/* wrappers.h: compares the PTX wrappers, as the device runs them, with the emulator's arithmetic on the host. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/* Prints a line for each, and returns how many failed. It uses the runtime directly, and makes a context if need be. */
int check_wrappers(void);

#ifdef __cplusplus
}
#endif
