/* disk_reserve.h: a megabyte that a home keeps back. Removing a model is the cure for a full disk, but the registry
 * needs room to open and to note the removal. */
#pragma once

#include <stdbool.h>

enum { DISK_RESERVE_BYTES = 1 << 20 };

/* Allocates so much of the reserve, if the disk has room. */
void disk_reserve_hold(const char *home, int bytes);

/* Deletes the reserve, and returns whether there was one. */
bool disk_reserve_release(const char *home);
