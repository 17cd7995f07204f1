#include "client/moed.h"

#include "client/model_path.h"
#include "client/term/console.h"
#include "client/term/interrupt.h"
#include "proto/paths.h"
#include "proto/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

enum { POLL_MS = 4, START_SECONDS = 60, FIRST_PAUSE_MS = 20, LAST_PAUSE_MS = 2560, MAX_LOG_BYTES = 1 << 20 };

/* One try at starting a daemon. */
struct attempt {
    int log;
    off_t log_start;
    pid_t pid;
    int ending; /* as waitpid() gives it */
};

/* The target of the home's `socket` link, if the daemon was reached through it. */
static char followed[sizeof(struct sockaddr_un){ 0 }.sun_path];

char *moed_socket_path(void)
{
    if (*followed)
        return xstrdup(followed);
    AUTO_FREE char *home = paths_home();
    AUTO_FREE char *path = paths_socket(home);
    return path_absolute(path);
}

char *moed_log_path(void)
{
    AUTO_FREE char *home = paths_home();
    return xformat("%s/moed.log", home);
}

/* Root creates the socket of the system service, so the peer is root until moed has started, and then moed's
 * account. */
static bool is_trusted(uid_t peer, const char *path)
{
    enum { FIRST_HUMAN_UID = 1000 };
    struct stat file;
    return peer == geteuid() || peer == 0 || (peer < FIRST_HUMAN_UID && stat(path, &file) == 0 && file.st_uid == 0);
}

static int dial(int *ret)
{
    AUTO_FREE char *path = moed_socket_path();
    struct sockaddr_un address = { AF_UNIX };
    if (strlen(path) >= sizeof address.sun_path)
        return failure("the socket's path, %s, is over %zu bytes; set a shorter one in MOE_SOCKET", path,
                       sizeof address.sun_path - 1);
    memcpy(address.sun_path, path, strlen(path) + 1);

    *ret = -1;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (const struct sockaddr *)&address, sizeof address) < 0) {
        if (errno == ENOENT || errno == ENOTDIR || errno == ECONNREFUSED)
            return 0;
        if (errno == EACCES)
            return failure("cannot connect to %s: %s; for the system's service, join the group moed and log in again",
                           path, strerror(errno));
        return interrupted() ? STATUS_INTERRUPTED : failure("cannot connect to %s: %s", path, strerror(errno));
    }
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) < 0 || !is_trusted(peer.uid, path))
        return failure("%s is served by another user, who would see your prompts and tokens; set MOE_SOCKET to a path "
                       "of your own",
                       path);
    *ret = fd;
    fd = -1;
    return 0;
}

/* The default socket depends on XDG_RUNTIME_DIR, which a login has and cron has not, while both have the same home. */
static bool follow_link(void)
{
    if (getenv_nonempty("MOE_SOCKET"))
        return false;
    AUTO_FREE char *home = paths_home();
    AUTO_FREE char *link = paths_socket_link(home);
    ssize_t size = readlink(link, followed, sizeof followed);
    followed[size > 0 && size < (ssize_t)sizeof followed ? size : 0] = 0;
    return *followed;
}

int moed_connect(int *ret)
{
    *followed = 0;
    int status = dial(ret);
    if (status || *ret >= 0 || !follow_link())
        return status;
    status = dial(ret);
    if (*ret < 0)
        *followed = 0;
    return status;
}

/* Prefers the moed beside this program, which was built with it. Otherwise returns a bare name, for a search of
 * PATH. */
static char *find_program(void)
{
    AUTO_FREE char *self = realpath("/proc/self/exe", NULL);
    AUTO_FREE char *beside = self ? xformat("%s/moed", dirname(self)) : NULL;
    return beside && access(beside, X_OK) == 0 ? TAKE(beside) : xformat("moed");
}

static void anchor_variable(const char *name)
{
    AUTO_FREE char *absolute = getenv_nonempty(name) ? path_absolute(getenv(name)) : NULL;
    if (absolute)
        setenv(name, absolute, true);
}

/* The daemon outlives us, so it keeps nothing of ours: no terminal, working folder, descriptor or signal setting. */
static int spawn(struct attempt *attempt, char *flag)
{
    anchor_variable("MOE_HOME");
    anchor_variable("MOE_SOCKET");

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&files, attempt->log, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, attempt->log, STDERR_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
    posix_spawn_file_actions_addchdir_np(&files, "/");

    AUTO_FREE char *program = find_program();
    attempt->log_start = lseek(attempt->log, 0, SEEK_END);
    int error = spawn_apart((char *[]){ program, flag, NULL }, environ, &files, &attempt->pid);
    if (error == ENOENT)
        return failure("cannot start the daemon: there is no moed beside moe or on PATH; install both");
    return error ? failure("cannot start %s: %s", program, strerror(error)) : 0;
}

/* Gives a socket, or -1 if the daemon has exited. */
static int await_socket(struct attempt *attempt, int *ret)
{
    for (double deadline = seconds_now() + START_SECONDS; seconds_now() < deadline; wait_for_fd(-1, 0, POLL_MS)) {
        bool exited = waitpid(attempt->pid, &attempt->ending, WNOHANG) != 0;
        int status = interrupted() ? STATUS_INTERRUPTED : moed_connect(ret);
        if (status || *ret >= 0 || exited)
            return status;
    }
    AUTO_FREE char *log = moed_log_path();
    return failure("moed (process %d) is not listening after %d seconds; see %s", attempt->pid, START_SECONDS, log);
}

static char *last_log_line(const struct attempt *attempt)
{
    char words[2048];
    off_t from = MAX(attempt->log_start, lseek(attempt->log, 0, SEEK_END) - (off_t)sizeof words);
    ssize_t size = pread(attempt->log, words, sizeof words, from);
    while (size > 0 && words[size - 1] == '\n')
        size--;
    return xformat("%.*s", (int)MAX(size, 0), words);
}

char *moed_output(char *flag, int *ret_ending)
{
    AUTO_CLOSE int log = memfd_create("log", MFD_CLOEXEC);
    struct attempt attempt = { log };
    if (spawn(&attempt, flag) != 0)
        return NULL;
    waitpid(attempt.pid, &attempt.ending, 0);
    *ret_ending = attempt.ending;
    return last_log_line(&attempt);
}

char *moed_check(char *flag)
{
    int ending;
    AUTO_FREE char *words = moed_output(flag, &ending);
    if (!words)
        return xformat("moed cannot be run");
    const char *cause = words + (starts_with(words, "moed: ") ? strlen("moed: ") : 0);
    return ending ? xformat("%.*s", (int)strcspn(cause, "\n"), cause) : NULL;
}

static int start(int log, int *ret)
{
    for (int pause_ms = FIRST_PAUSE_MS;; pause_ms *= 2) {
        struct attempt attempt = { log };
        int status;
        if ((status = spawn(&attempt, NULL)) || (status = await_socket(&attempt, ret)) || *ret >= 0)
            return status;

        /* A daemon that is shutting down gives up its socket at once, and its locks a little later. */
        AUTO_FREE char *words = last_log_line(&attempt);
        if (strstr(words, "another moed") && pause_ms <= LAST_PAUSE_MS) {
            wait_for_fd(-1, 0, pause_ms);
            continue;
        }
        AUTO_FREE char *how = WIFSIGNALED(attempt.ending) ? xstrdup(strsignal(WTERMSIG(attempt.ending)))
                                                          : xformat("status %d", WEXITSTATUS(attempt.ending));
        return failure("the daemon did not start (%s)%s%s", how, *words ? ":\n" : "", words);
    }
}

/* A long log is rotated, and only one old one is kept. */
static int open_log(const char *path)
{
    struct stat status;
    AUTO_FREE char *old = xformat("%s.1", path);
    if (stat(path, &status) == 0 && status.st_size > MAX_LOG_BYTES)
        rename(path, old);
    return open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
}

int moed_connect_or_start(int *ret)
{
    int status = moed_connect(ret);
    if (status || *ret >= 0)
        return status;

    AUTO_FREE char *home = paths_home();
    AUTO_CLOSE int folder = path_make_folder(home) ? open(home, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (folder < 0)
        return failure("cannot use %s as the home: %s; set MOE_HOME to another folder", home, strerror(errno));

    /* Clients take turns, so that the second finds the daemon that the first has started. Where a folder cannot be
     * locked, the daemon's own lock keeps out a second daemon. */
    while (flock(folder, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK && !interrupted())
        wait_for_fd(-1, 0, POLL_MS);
    if ((status = interrupted() ? STATUS_INTERRUPTED : moed_connect(ret)) || *ret >= 0)
        return status;

    AUTO_FREE char *path = moed_log_path();
    AUTO_CLOSE int log = open_log(path);
    if (log < 0)
        return failure("cannot write %s: %s; set MOE_HOME to another folder", path, strerror(errno));
    return start(log, ret);
}
