/* Before 1.45, libuv counts the page cache as used, and knows only the root of the first version of cgroups. */
#include "base/headroom.h"

#include "base/mem.h"
#include "base/str.h"

#include <ctype.h>
#include <stdio.h>

static const struct version {
    const char *line, *mount, *limits[2], *anonymous;
} versions[] = {
    { ":memory:", "/sys/fs/cgroup/memory", { "memory.limit_in_bytes" }, "total_rss " },
    { "0::", "/sys/fs/cgroup", { "memory.max", "memory.high" }, "anon " },
};

/* What follows `label` on the first line that has it, to be freed; or NULL. */
static char *text_after(const char *folder, const char *name, const char *label)
{
    AUTO_FREE char *path = xformat("%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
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

static uint64_t left_in_groups(const char *root, const struct version *version)
{
    uint64_t bytes = UINT64_MAX;
    AUTO_FREE char *group = text_after(root, "proc/self/cgroup", version->line);
    for (char *end = group ? group + strlen(group) : NULL; end; end = strrchr(group, '/')) {
        *end = 0;
        AUTO_FREE char *folder = xformat("%s%s%s", root, version->mount, group);
        uint64_t used = number_after(folder, "memory.stat", version->anonymous, 0);
        for (size_t i = 0; i < COUNT(version->limits) && version->limits[i]; i++) {
            uint64_t limit = number_after(folder, version->limits[i], "", UINT64_MAX);
            bytes = MIN(bytes, limit - MIN(used, limit));
        }
    }
    return bytes;
}

uint64_t headroom_bytes(const char *root)
{
    uint64_t bytes = number_after(root, "proc/meminfo", "MemAvailable:", 0) << 10;
    for (const struct version *version = versions; version < versions + COUNT(versions); version++) {
        uint64_t left = left_in_groups(root, version);
        bytes = MIN(bytes, left);
    }
    return bytes;
}
