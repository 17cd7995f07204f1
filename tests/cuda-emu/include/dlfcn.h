/* dlfcn.h: makes kernels/cuda/runtime/driver.c open the libraries of libraries.cc, and never the machine's own. */
#pragma once

#define RTLD_NOW 2
#define dlopen emu_dlopen
#define dlsym emu_dlsym

#ifdef __cplusplus
extern "C" {
#endif

void *emu_dlopen(const char *name, int flags);
void *emu_dlsym(void *library, const char *name);

#ifdef __cplusplus
}
#endif
