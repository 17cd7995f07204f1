/* The interfaces are those of the kernel's accounting/psi.rst, cgroup-v2.rst and cgroup-v1/memory.rst. */
#include "base/memory_pressure.h"

#include "base/system_memory.h"
#include "proto/util/mem.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/queue.h>

struct subscription {
    SLIST_ENTRY(subscription) link;
    struct memory_pressure *pressure;
    int fd;
    enum source { POLLED_FILE, EVENT_FD } source;
    uv_poll_t poll;
};

struct memory_pressure {
    uv_loop_t *loop;
    void (*on_notice)(void *context);
    void *context;
    bool has_system_psi;
    SLIST_HEAD(, subscription) subscriptions;
};

/* Reading clears the notice. It fails for a file whose cgroup has gone, which would otherwise stay ready for ever. */
static bool acknowledge(const struct subscription *subscription)
{
    char bytes[256];
    if (subscription->source == EVENT_FD)
        return read(subscription->fd, bytes, sizeof(eventfd_t)) >= 0;
    return pread(subscription->fd, bytes, sizeof bytes, 0) >= 0;
}

static void on_ready(uv_poll_t *poll, int status, UNUSED int events)
{
    struct subscription *subscription = CONTAINER_OF(poll, struct subscription, poll);
    if (status < 0 || !acknowledge(subscription))
        uv_poll_stop(poll);
    subscription->pressure->on_notice(subscription->pressure->context);
}

/* Takes ownership of the descriptor, which may be negative. */
static bool subscribe(struct memory_pressure *pressure, int fd, enum source source)
{
    AUTO_FREE struct subscription *subscription = xcalloc(1, sizeof *subscription);
    *subscription = (struct subscription){ .pressure = pressure, .fd = fd, .source = source };
    if (fd < 0 || uv_poll_init(pressure->loop, &subscription->poll, fd) < 0) {
        auto_close(&fd);
        return false;
    }
    acknowledge(subscription);
    uv_poll_start(&subscription->poll, source == EVENT_FD ? UV_READABLE : UV_PRIORITIZED, on_ready);
    struct subscription *kept = TAKE(subscription);
    SLIST_INSERT_HEAD(&pressure->subscriptions, kept, link);
    return true;
}

static int open_in(const char *folder, const char *name, int mode)
{
    AUTO_FREE char *path = xformat("%s/%s", folder, name);
    return open(path, mode | O_CLOEXEC);
}

static bool write_text(int fd, const char *text)
{
    return write(fd, text, strlen(text) + 1) > 0;
}

/* Time in reclaim counts as a stall, kswapd's too, so a threshold of 1 ms is passed long before anything is swapped.
 * The window is in microseconds. The kernel allows a process with no privileges only multiples of 2 s. */
static bool subscribe_to_psi(struct memory_pressure *pressure, const char *folder, const char *name)
{
    int fd = open_in(folder, name, O_RDWR);
    if (fd >= 0 && (write_text(fd, "some 1000 500000") || write_text(fd, "some 1000 2000000")))
        return subscribe(pressure, fd, POLLED_FILE);
    auto_close(&fd);
    return false;
}

static void register_v1_event(const char *folder, int event, const char *name, const char *argument)
{
    AUTO_CLOSE int watched = open_in(folder, name, O_RDONLY);
    AUTO_CLOSE int control = open_in(folder, "cgroup.event_control", O_WRONLY);
    AUTO_FREE char *line = xformat("%d %d %s", event, watched, argument);
    write_text(control, line);
}

/* A group that is full of page cache reports its reclaim. One with none has nothing to reclaim before it kills, so it
 * also reports each halving of the last quarter below its limit. */
static void subscribe_to_v1(struct memory_pressure *pressure, const struct memory_cgroup *cgroup)
{
    int event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (!subscribe(pressure, event, EVENT_FD))
        return;
    register_v1_event(cgroup->folder, event, "memory.pressure_level", "low");
    for (int part = 4; part <= 64; part *= 2) {
        AUTO_FREE char *threshold = xformat("%" PRIu64, cgroup->limit - cgroup->limit / part);
        register_v1_event(cgroup->folder, event, "memory.usage_in_bytes", threshold);
    }
}

static void subscribe_to_cgroup(const struct memory_cgroup *cgroup, void *context)
{
    struct memory_pressure *pressure = context;
    /* Before Linux 6.4 the machine's PSI is for root, but a user may watch the groups that systemd delegates. */
    if (cgroup->version == 2 && !pressure->has_system_psi)
        subscribe_to_psi(pressure, cgroup->folder, "memory.pressure");
    if (cgroup->version == 2 && cgroup->limit != UINT64_MAX)
        subscribe(pressure, open_in(cgroup->folder, "memory.events", O_RDONLY), POLLED_FILE);
    if (cgroup->version == 1 && cgroup->limit != UINT64_MAX)
        subscribe_to_v1(pressure, cgroup);
}

struct memory_pressure *memory_pressure_watch(uv_loop_t *loop, void (*on_notice)(void *context), void *context)
{
    AUTO_FREE struct memory_pressure *pressure = xcalloc(1, sizeof *pressure);
    *pressure = (struct memory_pressure){ .loop = loop, .on_notice = on_notice, .context = context };
    pressure->has_system_psi = subscribe_to_psi(pressure, "/proc/pressure", "memory");
    system_memory_each_cgroup("", subscribe_to_cgroup, pressure);
    return SLIST_EMPTY(&pressure->subscriptions) ? NULL : TAKE(pressure);
}

static void on_closed(uv_handle_t *poll)
{
    AUTO_FREE struct subscription *subscription = CONTAINER_OF(poll, struct subscription, poll);
    close(subscription->fd);
}

void memory_pressure_stop(struct memory_pressure *pressure)
{
    if (!pressure)
        return;
    struct subscription *subscription;
    SLIST_FOREACH(subscription, &pressure->subscriptions, link)
    uv_close((uv_handle_t *)&subscription->poll, on_closed);
    free(pressure);
}
