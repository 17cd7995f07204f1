/* system_memory.h: how much memory this process can take without being swapped, throttled or killed. `root` is where
 * /proc and /sys are, which is "" outside tests. */
#pragma once

#include <stdint.h>

struct system_memory {
    uint64_t available; /* on the machine, or in the cgroup that has least left. The page cache counts as available */
    uint64_t total;     /* the machine's memory, or the lowest limit of a cgroup */
    uint64_t own;       /* this process's anonymous memory that is in RAM */
};

/* `total` is 0 if the figures cannot be read, as when the process is out of descriptors. */
struct system_memory system_memory_read(const char *root);

struct memory_cgroup {
    int version; /* 1 or 2 */
    const char *folder;
    uint64_t limit; /* UINT64_MAX for none */
};

/* Visits the process's own cgroup, and then each one above it. */
void system_memory_each_cgroup(const char *root, void (*visit)(const struct memory_cgroup *cgroup, void *context),
                               void *context);
