/* disk_reserve.h: a megabyte that a home keeps back. Removing a model is the cure for a full disk, but the registry
 * needs room to open and to note the removal. */
#pragma once

#include <stdbool.h>

/* Takes the room if it is to be had. */
void disk_reserve_hold(const char *home);

/* Takes a quarter of it: for a start that needed the rest, so that a removal still finds room. */
void disk_reserve_hold_part(const char *home);

/* Gives it back, and returns whether there was any. */
bool disk_reserve_release(const char *home);
