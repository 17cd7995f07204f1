/* headroom.h: how much memory this process can take without being throttled or killed. */
#pragma once

#include <stdint.h>

/* What the machine has available, or what its cgroup or one above has left if that is less. The page cache counts as
 * free. `root` is where /proc and /sys are: "" outside tests. */
uint64_t headroom_bytes(const char *root);
