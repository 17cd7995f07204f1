/* moe logs: what the daemon has written, from the home's file or from the journal. */
#include "client/cmd/verb.h"
#include "client/moed.h"
#include "client/rpc.h"
#include "client/term/console.h"
#include "client/term/interrupt.h"

#include <errno.h>
#include <sys/stat.h>

enum { FOLLOW_MS = 200 };

enum log_target { IN_FILE, IN_USER_JOURNAL, IN_SYSTEM_JOURNAL };

/* A line of /proc/PID/cgroup ends in the unit, and has user@UID.service before it for one of a user's. */
static enum log_target log_target_of(int64_t pid)
{
    AUTO_FREE char *path = xformat("/proc/%lld/cgroup", (long long)pid);
    FILE *groups = fopen(path, "re");
    if (!groups)
        return IN_FILE;
    enum log_target log_target = IN_FILE;
    char line[1024];
    while (fgets(line, sizeof line, groups))
        if (strstr(line, "/moed.service\n"))
            log_target = strstr(line, "/user@") ? IN_USER_JOURNAL : IN_SYSTEM_JOURNAL;
    fclose(groups);
    return log_target;
}

/* Connecting has woken the daemon, if systemd holds its socket. */
static int find_log_target(const struct invocation *call, enum log_target *ret)
{
    *ret = json_flag(call->flags, "journal", false) ? IN_USER_JOURNAL : IN_FILE;
    if (json_get(call->flags, "journal"))
        return 0;
    AUTO(rpc) *rpc = NULL;
    int status = rpc_open_existing(&rpc);
    if (status == 0 && rpc->info)
        *ret = log_target_of(json_integer(rpc->info, "pid", 0));
    else if (status == STATUS_FAILED) /* the daemon cannot be reached, which is when its log is most wanted */
        console_note("If systemd runs moed, see `moe logs --journal`.");
    return status == STATUS_INTERRUPTED ? status : 0;
}

/* journalctl takes the place of moe. */
static int show_journal(enum log_target log_target, bool follow)
{
    execlp("journalctl", "journalctl", log_target == IN_USER_JOURNAL ? "--user" : "--system", "--unit=moed",
           "--no-pager", follow ? "--follow" : NULL, NULL);
    return failure("moed's log is in the journal, but journalctl cannot be run: %s", strerror(errno));
}

/* A last line that is still being written is left for the next time, if there will be one. */
static void print_lines(FILE *log, bool follow)
{
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; !interrupted() && (size = getline(&line, &capacity, log)) > 0;) {
        if (follow && line[size - 1] != '\n') {
            fseek(log, -size, SEEK_CUR);
            break;
        }
        console_write(line, (size_t)size);
    }
    clearerr(log);
}

static bool was_replaced(FILE *log, const char *path)
{
    struct stat opened, named;
    return fstat(fileno(log), &opened) == 0 && stat(path, &named) == 0 &&
           (opened.st_ino != named.st_ino || named.st_size < ftell(log));
}

/* Following stops when the log is rotated. */
static int show_file(const char *path, bool follow)
{
    FILE *log = fopen(path, "re");
    if (!log && errno == ENOENT)
        return failure("there is no log at %s; only a daemon that moe starts writes one", path);
    if (!log)
        return failure("cannot read %s: %s", path, strerror(errno));
    for (bool more = true; more && !interrupted() && !console_is_broken();) {
        more = follow && !was_replaced(log, path);
        print_lines(log, more);
        if (more)
            wait_for_fd(-1, 0, FOLLOW_MS);
    }
    fclose(log);
    return interrupted() ? STATUS_INTERRUPTED : 0;
}

static int run(const struct invocation *call)
{
    bool follow = json_flag(call->flags, "follow", false);
    enum log_target log_target;
    int status = find_log_target(call, &log_target);
    if (status || log_target != IN_FILE)
        return status ? status : show_journal(log_target, follow);
    AUTO_FREE char *path = moed_log_path();
    do
        status = show_file(path, follow);
    while (follow && !status && !console_is_broken());
    return status;
}

const struct verb verb_logs = {
    .name = "logs",
    .summary = "Show the daemon's log",
    .details = "That is moed.log in the home, or the journal if systemd runs the daemon.\n",
    .flags =
        (const struct flag[]){
            { "follow", FLAG_SWITCH, NULL, "go on showing new lines, until Ctrl-C", .short_name = "-f" },
            { "journal", FLAG_SWITCH, NULL, "the user's journal in any case; =false is the file" },
            { 0 },
        },
    .lacks_json = true,
    .run = run,
};
