/* disk_reserve.h: a megabyte that a home keeps back. Removing a model is the cure for a full disk, but the registry
 * needs room to open and to note the removal. */
#pragma once

#include <stdbool.h>

/* Allocates the reserve, if the disk has room. */
void disk_reserve_hold(const char *home);

/* Allocates a quarter of the reserve, after a start that needed the rest, so that a removal still finds room. */
void disk_reserve_hold_part(const char *home);

/* Deletes the reserve, and returns whether there was one. */
bool disk_reserve_release(const char *home);
