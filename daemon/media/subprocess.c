#include "media/subprocess.h"

#include "base/file.h"
#include "media/cancel.h"
#include "media/video/video.h"
#include "proto/spawn.h"
#include "proto/util/mem.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <uv.h>

enum { THREADS = 4, MAX_ARGUMENTS = 64, NS_PER_MS = 1000000 };

/* None of these opens another file, as playlists, concat and image sequences do. mov does only if asked. */
#define DEMUXERS "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,gif,aac,ac3,eac3,aiff,amr,au,caf,flac,mp3,w64,wav,wv"

struct subprocess {
    const char *program;
    const atomic_bool *cancelled;
    pid_t pid; /* 0 once it is reaped */
    int output, errors;
    int64_t time_left_ns; /* of the timeout */
};

int subprocess_input(struct str file, struct err *err)
{
    int fd = memfd_create("media", MFD_CLOEXEC);
    if (fd < 0)
        return err_errno(err, errno, "cannot hold the file for ffmpeg");
    if (file_write_at(fd, file, 0, err) == 0)
        return fd;
    close(fd);
    return err_wrap(err, "cannot hold the file for ffmpeg");
}

/* Returns an errno. `streams` become its descriptors 0 to 2. It heeds SIGPIPE, which ends it if it outlives us. */
static int spawn(char **arguments, const int streams[3], pid_t *ret)
{
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    for (int fd = 0; fd < 3; fd++)
        posix_spawn_file_actions_adddup2(&files, streams[fd], fd);
    posix_spawn_file_actions_addclosefrom_np(&files, 3);

    const char *libraries = getenv("LD_LIBRARY_PATH");
    AUTO_FREE char *path = xformat("PATH=%s", getenv("PATH") ?: "/usr/bin:/bin");
    AUTO_FREE char *library_path = libraries ? xformat("LD_LIBRARY_PATH=%s", libraries) : NULL;
    return spawn_apart(arguments, (char *[]){ path, library_path, NULL }, &files, ret);
}

/* If memory runs out, the kernel would otherwise pick the daemon, which is larger. */
static void raise_oom_score(pid_t pid)
{
    AUTO_FREE char *path = xformat("/proc/%d/oom_score_adj", pid);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd >= 0)
        dprintf(fd, "1000");
}

int subprocess_start(const struct command *command, int input, const atomic_bool *cancelled, struct subprocess **ret,
                     struct err *err)
{
    if (cancel_check(cancelled, err) < 0)
        return -1;
    AUTO_FREE char *line = xformat("%s -v error -protocol_whitelist file -format_whitelist " DEMUXERS
                                   " -max_pixels %d -threads %d %s -i file:/proc/self/fd/0 %s",
                                   command->program, VIDEO_MAX_PIXELS, THREADS, command->before ?: "", command->after);
    char *arguments[MAX_ARGUMENTS + 1] = { 0 }, *rest = NULL;
    for (int i = 0; i < MAX_ARGUMENTS; i++)
        arguments[i] = strtok_r(i ? NULL : line, " ", &rest);

    /* stderr is read only at the end. Lines that find its pipe full are lost, and the first line tells the most. */
    int output[2] = { -1, -1 }, errors[2] = { -1, -1 };
    int error = pipe2(output, O_CLOEXEC) < 0 || pipe2(errors, O_CLOEXEC | O_NONBLOCK) < 0 ? errno : 0;
    AUTO_CLOSE int its_output = output[1];
    AUTO_CLOSE int its_complaints = errors[1];
    AUTO(subprocess) *subprocess = xcalloc(1, sizeof *subprocess);
    int64_t timeout_ms = command->timeout_ms ?: SUBPROCESS_MAX_SECONDS * 1000;
    *subprocess = (struct subprocess){ command->program, cancelled, 0, output[0], errors[0], timeout_ms * NS_PER_MS };
    pid_t pid = 0;
    error = error ?: spawn(arguments, (int[]){ input, its_output, its_complaints }, &pid);
    if (error == ENOENT)
        return err_set(err, ERR_UNSUPPORTED,
                       "only ffmpeg can read this file, and %s is not on the daemon's PATH; install the package ffmpeg",
                       command->program);
    if (error)
        return err_errno(err, error, "cannot start %s", command->program);
    subprocess->pid = pid;
    raise_oom_score(pid);
    *ret = TAKE(subprocess);
    return 0;
}

void subprocess_free(struct subprocess *subprocess)
{
    if (subprocess->pid) {
        kill(subprocess->pid, SIGKILL);
        (void)TEMP_FAILURE_RETRY(waitpid(subprocess->pid, NULL, 0));
    }
    auto_close(&subprocess->output);
    auto_close(&subprocess->errors);
    free(subprocess);
}

/* Returns whether `fd` can be read. With none, it only waits. */
static int await(struct subprocess *subprocess, int fd, int ms, struct err *err)
{
    if (cancel_check(subprocess->cancelled, err) < 0)
        return -1;
    if (subprocess->time_left_ns <= 0)
        return err_set(err, ERR_INVALID_REQUEST, "%s takes too long over the file; shorten it, or scale it down",
                       subprocess->program);
    uint64_t began = uv_hrtime();
    int ready = poll(&(struct pollfd){ fd, POLLIN }, 1, ms);
    subprocess->time_left_ns -= (int64_t)(uv_hrtime() - began);
    return ready > 0;
}

/* The first line, without the "[mov @ 0x55d0c8]" or the input's name before it. Only ASCII is kept. */
static const char *first_error(char *text)
{
    text[strcspn(text, "\n")] = 0;
    for (char *at = text; *at; at++)
        *at = isprint((uint8_t)*at) ? *at : '?';
    while (*text == '[' && strstr(text, "] "))
        text = strstr(text, "] ") + 2;
    return starts_with(text, "file:") && strstr(text, ": ") ? strstr(text, ": ") + 2 : text;
}

static int explain(const struct subprocess *subprocess, int ending, struct err *err)
{
    char text[2048];
    ssize_t size = read(subprocess->errors, text, sizeof text - 1);
    text[MAX(size, 0)] = 0;
    if (WIFSIGNALED(ending) && WTERMSIG(ending) == SIGKILL)
        return err_set(err, ERR_OUT_OF_MEMORY, "%s was killed, probably for want of memory; scale the file down",
                       subprocess->program);
    if (WIFSIGNALED(ending))
        return err_set(err, ERR_INVALID_REQUEST, "%s ended on signal %d; export the file again", subprocess->program,
                       WTERMSIG(ending));
    if (strstr(text, "not on whitelist"))
        return err_set(err, ERR_UNSUPPORTED, "the file's format is not one that is taken; convert it to MP4 or WAV");
    if (strstr(text, "Unrecognized option"))
        return err_set(err, ERR_UNSUPPORTED, "%s is too old; install version 5.1 or later", subprocess->program);
    if (strstr(text, "matches no streams"))
        return err_set(err, ERR_INVALID_REQUEST, "the file has no track of that kind; check that it is the right one");
    if (strstr(text, "max pixel count"))
        return err_set(err, ERR_INVALID_REQUEST, "the video has over %d million pixels in a frame; scale it down",
                       VIDEO_MAX_PIXELS / 1000000);
    return err_set(err, ERR_INVALID_REQUEST, "%s cannot read the file (%.200s); check that it is whole and plays",
                   subprocess->program, first_error(text));
}

/* The process has closed its output, so this is seldom a long wait. */
static int reap(struct subprocess *subprocess, struct err *err)
{
    int ending = 0;
    while (waitpid(subprocess->pid, &ending, WNOHANG) == 0)
        if (await(subprocess, -1, 1, err) < 0)
            return -1;
    subprocess->pid = 0;
    return ending ? explain(subprocess, ending, err) : 0;
}

ssize_t subprocess_read(struct subprocess *subprocess, void *into, size_t size, struct err *err)
{
    size_t done = 0;
    while (done < size && subprocess->pid) {
        int ready = await(subprocess, subprocess->output, CANCEL_POLL_MS, err);
        if (ready < 0)
            return -1;
        if (!ready)
            continue;
        ssize_t got = TEMP_FAILURE_RETRY(read(subprocess->output, (char *)into + done, size - done));
        if (got < 0)
            return err_errno(err, errno, "cannot read from %s", subprocess->program);
        if (got == 0 && reap(subprocess, err) < 0)
            return -1;
        done += got;
    }
    return (ssize_t)done;
}

int subprocess_run(const struct command *command, int input, const atomic_bool *cancelled, size_t limit,
                   struct buf *ret, struct err *err)
{
    AUTO(subprocess) *subprocess = NULL;
    if (subprocess_start(command, input, cancelled, &subprocess, err) < 0)
        return -1;
    for (;;) {
        char piece[4096];
        ssize_t size = subprocess_read(subprocess, piece, sizeof piece, err);
        if (size == 0 && command->logged_errors)
            *command->logged_errors = read(subprocess->errors, piece, 1) > 0;
        if (size <= 0)
            return (int)size;
        if (ret->size + size > limit)
            return err_set(err, ERR_INVALID_REQUEST, "%s has too much to say about the file; shorten it",
                           command->program);
        buf_add(ret, (struct str){ piece, size });
    }
}
