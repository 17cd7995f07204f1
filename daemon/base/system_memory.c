/* libuv cannot do this: before 1.45 it counts the page cache as used, and knows only the root of cgroup v1. */
#include "base/system_memory.h"

#include "proto/util/mem.h"
#include "proto/util/str.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>

static const struct layout {
    const char *line; /* of /proc/self/cgroup, before the group's path */
    const char *mount;
    const char *limits[2];
    const char *unreclaimable[2]; /* lines of memory.stat */
} LAYOUTS[] = {
    { ":memory:", "/sys/fs/cgroup/memory", { "memory.limit_in_bytes" }, { "total_rss ", "total_shmem " } },
    { "0::", "/sys/fs/cgroup", { "memory.max", "memory.high" }, { "anon ", "shmem " } },
};

/* Set when a file that exists could not be opened, so that a missing figure is not taken for 0 or for no limit. */
static _Thread_local bool read_failed;

/* What follows `label` on the first line that has it, to be freed; or NULL. */
static char *text_after(const char *folder, const char *name, const char *label)
{
    AUTO_FREE char *path = xformat("%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) {
        read_failed |= errno == EMFILE || errno == ENFILE || errno == ENOMEM;
        return NULL;
    }
    char line[4096], *at = NULL;
    while (!at && fgets(line, sizeof line, file))
        at = strstr(line, label);
    fclose(file);
    return at ? xstrndup(at + strlen(label), strcspn(at + strlen(label), "\n")) : NULL;
}

static uint64_t number_after(const char *folder, const char *name, const char *label, uint64_t otherwise)
{
    AUTO_FREE char *text = text_after(folder, name, label);
    return text && !isalpha((unsigned char)*text) ? strtoull(text, NULL, 10) : otherwise; /* "max" is no limit */
}

static uint64_t read_limit(const char *folder, const struct layout *layout)
{
    uint64_t limit = UINT64_MAX;
    for (size_t i = 0; i < COUNT(layout->limits) && layout->limits[i]; i++) {
        uint64_t each = number_after(folder, layout->limits[i], "", UINT64_MAX);
        limit = MIN(limit, each);
    }
    return limit >> 62 ? UINT64_MAX : limit; /* v1 spells no limit as nearly 2^63 */
}

void system_memory_each_cgroup(const char *root, void (*visit)(const struct memory_cgroup *cgroup, void *context),
                               void *context)
{
    for (size_t i = 0; i < COUNT(LAYOUTS); i++) {
        AUTO_FREE char *group = text_after(root, "proc/self/cgroup", LAYOUTS[i].line);
        for (char *end = group ? group + strlen(group) : NULL; end; end = strrchr(group, '/')) {
            *end = 0;
            AUTO_FREE char *folder = xformat("%s%s%s", root, LAYOUTS[i].mount, group);
            visit(&(struct memory_cgroup){ (int)i + 1, folder, read_limit(folder, &LAYOUTS[i]) }, context);
        }
    }
}

static void apply_limit(const struct memory_cgroup *cgroup, void *context)
{
    struct system_memory *memory = context;
    if (cgroup->limit == UINT64_MAX)
        return;
    const struct layout *layout = &LAYOUTS[cgroup->version - 1];
    uint64_t used = 0;
    for (size_t i = 0; i < COUNT(layout->unreclaimable); i++)
        used += number_after(cgroup->folder, "memory.stat", layout->unreclaimable[i], 0);
    memory->available = MIN(memory->available, cgroup->limit - MIN(used, cgroup->limit));
    memory->total = MIN(memory->total, cgroup->limit);
}

struct system_memory system_memory_read(const char *root)
{
    read_failed = false;
    struct system_memory memory = {
        .available = number_after(root, "proc/meminfo", "MemAvailable:", 0) << 10,
        .total = number_after(root, "proc/meminfo", "MemTotal:", 0) << 10,
        .own = number_after(root, "proc/self/status", "RssAnon:", 0) << 10,
    };
    system_memory_each_cgroup(root, apply_limit, &memory);
    return read_failed ? (struct system_memory){ 0 } : memory;
}
