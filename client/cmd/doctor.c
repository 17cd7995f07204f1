/* moe doctor: looks for what would keep models from running well. Without --verify, it starts no daemon and changes
 * nothing. */
#include "client/cmd/report.h"
#include "client/model_path.h"
#include "client/moed.h"
#include "client/rpc.h"
#include "client/term/console.h"
#include "client/term/interrupt.h"
#include "client/term/progress_bar.h"
#include "client/term/table.h"
#include "client/term/units.h"
#include "proto/conf.h"
#include "proto/paths.h"

#include <errno.h>
#include <libgen.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>

/* With less disk or memory than this, only the smallest models fit. */
static const double LITTLE_BYTES = 1e9;

enum { MAX_FAULTS = 20 }; /* damaged files that get a finding each */

/* A finding with a remedy is a problem. */
static PRINTF(4, 5) void note(struct json_object *findings, const char *check, const char *remedy, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    AUTO_FREE char *detail = xvformat(fmt, args);
    va_end(args);
    struct json_object *finding =
        json_set_text(json_set_flag(json_set_text(NULL, "check", check), "ok", !remedy), "detail", detail);
    json_object_array_add(findings, remedy ? json_set_text(finding, "remedy", remedy) : finding);
}

/* Returns the absolute `path` if it exists, and otherwise its nearest ancestor that does. To be freed. */
static char *nearest_existing(const char *path)
{
    AUTO_FREE char *copy = xstrdup(path);
    char *at = copy;
    while (access(at, F_OK) < 0 && strlen(at) > 1)
        at = dirname(at);
    return xstrdup(at);
}

/* Returns why no file could be made in the folder, even by making the folder first; or NULL. */
static const char *why_unwritable(const char *folder)
{
    AUTO_FREE char *existing = nearest_existing(folder);
    struct stat status;
    if (stat(existing, &status) == 0 && !S_ISDIR(status.st_mode))
        return strerror(ENOTDIR);
    return access(existing, W_OK | X_OK) < 0 ? strerror(errno) : NULL;
}

static void check_socket(struct json_object *findings, const struct rpc *rpc)
{
    static const char REMEDY[] = "set MOE_SOCKET to a short path in a folder of your own";
    AUTO_FREE char *path = moed_socket_path();
    AUTO_FREE char *folder = moed_socket_path();
    const char *obstacle = why_unwritable(dirname(folder));
    struct stat status;
    if (!rpc)
        note(findings, "socket", "see the message above, and `moe logs`", "%s cannot be used", path);
    else if (rpc->info)
        note(findings, "socket", NULL, "moed (process %s) answers at %s", json_as_text(json_get(rpc->info, "pid")),
             path);
    else if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
        note(findings, "socket", "move that file away, or set MOE_SOCKET", "%s is not a socket", path);
    else if (obstacle)
        note(findings, "socket", REMEDY, "%s cannot be made: %s", path, obstacle);
    else
        note(findings, "socket", NULL, "moed is not running; it will listen at %s", path);
}

/* Returns whether moed would start with this moed.conf. */
static bool check_conf(struct json_object *findings)
{
    AUTO_FREE char *fault = moed_check("--check");
    AUTO_FREE char *path = conf_path();
    if (fault)
        note(findings, "conf", "mend that, since moed will not start until you do", "%s", fault);
    else if (access(path, F_OK) == 0)
        note(findings, "conf", NULL, "%s", path);
    return !fault;
}

static void check_version(struct json_object *findings, const struct json_object *info)
{
    if (json_integer(info, "protocol", 0) == MOE_PROTOCOL && text_equal(json_text(info, "version", ""), MOE_VERSION))
        note(findings, "version", NULL, "moe and moed are " MOE_VERSION);
    else
        note(findings, "version", "run `moe shutdown`; the next command starts the moed that is installed",
             "moe is " MOE_VERSION " with protocol %d, and moed %s with protocol %s", MOE_PROTOCOL,
             json_text(info, "version", ""), json_as_text(json_get(info, "protocol")));
}

/* A running daemon has shown that it can use its home, and may be another user's. */
static void check_home(struct json_object *findings, const struct json_object *info, const char *home)
{
    const char *wanted = getenv_nonempty("MOE_HOME"), *obstacle = info ? NULL : why_unwritable(home);
    AUTO_FREE char *real = wanted ? realpath(wanted, NULL) : NULL;
    AUTO_FREE char *used = realpath(home, NULL);
    if (obstacle)
        note(findings, "home", "make it a folder that you can write to, or set MOE_HOME to one",
             "%s cannot be written: %s", home, obstacle);
    else if (info && wanted && !(real && used && text_equal(real, used)))
        note(findings, "home", "run `moe shutdown`, or set MOE_SOCKET as well", "moed uses %s, and not MOE_HOME", home);
    else
        note(findings, "home", NULL, "%s", home);
}

static void check_disk(struct json_object *findings, const char *home)
{
    static const char REMEDY[] = "see `moe df` and `moe rm`, or set MOE_HOME to a folder on a larger disk";
    AUTO_FREE char *existing = nearest_existing(home);
    struct statvfs disk;
    if (statvfs(existing, &disk) < 0 || disk.f_blocks == 0)
        return;
    double room = (double)disk.f_bavail * (double)disk.f_frsize;
    note(findings, "disk", room < LITTLE_BYTES ? REMEDY : NULL, "%s free", units_bytes(room).text);
}

static void check_free_memory(struct json_object *findings)
{
    static const char LABEL[] = "MemAvailable:";
    FILE *file = fopen("/proc/meminfo", "re");
    if (!file)
        return;
    for (char line[256]; fgets(line, sizeof line, file);) {
        if (!starts_with(line, LABEL))
            continue;
        double room = strtod(line + strlen(LABEL), NULL) * 1024;
        note(findings, "memory", room < LITTLE_BYTES ? "close other programs before moed starts" : NULL, "%s available",
             units_bytes(room).text);
    }
    fclose(file);
}

/* The CPU is the last of the devices, and a GPU is before it. */
static void check_devices(struct json_object *findings, const struct json_object *info)
{
    static const char MORE[] = "close other programs or raise ram-budget in moed.conf, and run `moe shutdown`";
    static const char FASTER[] =
        "take cpu-kernels out of moed.conf and the flags; `moe logs` tells of a failed self-check";
    const struct json_object *devices = json_get(info, "devices");
    const struct json_object *cpu = json_item(devices, json_length(devices) - 1), *gpu = json_item(devices, 0);
    if (!cpu)
        return;
    double budget = json_number(cpu, "budget_bytes", 0);
    note(findings, "memory", budget < LITTLE_BYTES ? MORE : NULL, "%s for models, of which %s are in use",
         units_bytes(budget).text, units_bytes(json_number(cpu, "used_bytes", 0)).text);

    const char *kernels = json_text(cpu, "kernels", "");
    bool slow = text_equal(kernels, "reference");
#ifdef __x86_64__
    slow |= text_equal(kernels, "portable") && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#endif
    note(findings, "kernels", slow ? FASTER : NULL, "%s, on %s thread%s%s", kernels,
         json_as_text(json_get(cpu, "threads")), plural_s(json_integer(cpu, "threads", 0)),
         slow ? "; this processor can run faster ones" : "");

    if (json_get(info, "gpu_unused"))
        note(findings, "gpu", "mend that and run `moe shutdown`, or put `device = cpu` in moed.conf",
             "not used, because %s", json_text(info, "gpu_unused", ""));
    else if (gpu != cpu)
        note(findings, "gpu", NULL, "%s, with %s for models", json_text(gpu, "kernels", ""),
             units_bytes(json_number(gpu, "budget_bytes", 0)).text);
    else
        note(findings, "gpu", NULL, "none was found, or asked for");
}

/* The GPU is tried in a process of its own, so a fault there harms no daemon. */
static void try_gpu(struct json_object *findings)
{
    static const char REMEDY[] = "mend that and run `moe shutdown`, or put `device = cpu` in moed.conf";
    int ending = 0;
    bool explained = false;
    console_status("Checking the GPU");
    AUTO_FREE char *output = moed_output("--check-gpu", &ending);
    console_clear_status();
    for (char *rest = output, *line; (line = strsep(&rest, "\n"));) {
        char *colon = strstr(line, ": ");
        if (!colon)
            continue;
        *colon = 0;
        bool failed = text_equal(line, "moed");
        note(findings, failed ? "gpu" : line, failed ? REMEDY : NULL, "%s", colon + 2);
        explained |= failed;
    }
    if (!output || (ending && !explained))
        note(findings, "gpu", "run `moed --check-gpu`, and report what it prints", "the check %s",
             output ? "crashed" : "cannot be run");
}

static void check_stopped_registry(struct json_object *findings)
{
    AUTO_FREE char *fault = moed_check("--check-registry");
    if (fault)
        note(findings, "registry",
             "run `moe list` and then `moe doctor`: moed rebuilds what it can as it starts, and deletes no weights",
             "%s", fault);
}

/* This and note_files() take the result of `check`. */
static void note_registry(struct json_object *findings, const struct json_object *result)
{
    const struct json_object *rebuilt = json_get(result, "rebuilt");
    if (json_get(result, "registry_fault"))
        note(findings, "registry", "run `moe shutdown`: the next moed rebuilds it, and deletes no weights", "%s",
             json_text(result, "registry_fault", ""));
    else if (json_get(result, "lost"))
        note(findings, "registry", "pull, tag or configure them again; a pull reuses the files that are stored", "%s",
             json_text(result, "lost", ""));
    else if (rebuilt)
        note(findings, "registry", NULL, "rebuilt from the manifests %s ago, on finding that registry.db %s",
             units_roughly((double)time(NULL) - json_number(rebuilt, "time", 0)).text, json_text(rebuilt, "cause", ""));
    else
        note(findings, "registry", NULL, "passes its integrity check");
}

static void note_files(struct json_object *findings, const struct json_object *result, bool hashed)
{
    static const char VERIFY[] = "run `moe doctor --verify`, which tells whether it is damaged";
    const struct json_object *faults = json_get(result, "faults");
    for (size_t i = 0; i < MIN(json_length(faults), MAX_FAULTS); i++) {
        const struct json_object *fault = json_item(faults, i);
        if (text_equal(json_text(fault, "fault", ""), "changed"))
            note(findings, "models", VERIFY, "%s of %s has changed since it was verified", json_text(fault, "file", ""),
                 json_text(fault, "model", ""));
        else
            note(findings, "models", json_text(fault, "remedy", ""), "%s of %s is %s", json_text(fault, "file", ""),
                 json_text(fault, "model", ""), json_text(fault, "fault", ""));
    }
    if (json_length(faults) > MAX_FAULTS)
        note(findings, "models", "mend those, and run `moe doctor` again", "%zu more files have faults",
             json_length(faults) - MAX_FAULTS);
    else if (json_length(faults) == 0 && hashed)
        note(findings, "models", NULL, "all files (%s) match their hashes",
             units_bytes(json_number(result, "verified_bytes", 0)).text);
    else if (json_length(faults) == 0)
        note(findings, "models", NULL, "no file is missing; --verify hashes them all");
    if (json_integer(result, "unlisted_bytes", 0) > 0)
        note(findings, "blobs", "pull their models again, which reuses them, or run `moe rm --unlisted`",
             "%s of stored files belong to no model", units_bytes(json_number(result, "unlisted_bytes", 0)).text);
}

static bool draw_progress(void *context, struct json_object *delta)
{
    struct progress_bar *bar = context;
    if (delta)
        bar->total = json_number(delta, "total_bytes", 0);
    if (bar->total == 0)
        return true;
    progress_bar_update(bar, delta ? json_number(delta, "done_bytes", 0) : bar->latest.done, seconds_now());
    AUTO_FREE char *line = progress_bar_line(bar, "Verifying", console_width(STDERR_FILENO));
    console_status("%s", line);
    return true;
}

/* Fails only if it is interrupted. */
static int check_store(struct json_object *findings, struct rpc *rpc, bool hashes)
{
    AUTO(json_object) *result = NULL;
    struct progress_bar bar = { .in_bytes = true };
    int status = rpc_try(rpc, "check", json_set_flag(json_set_flag(NULL, "verify", hashes), "stream", true),
                         &(struct listener){ draw_progress, &bar }, &result);
    console_clear_status();
    if (status == STATUS_INTERRUPTED)
        return status;
    if (status) {
        note(findings, "registry", "run `moe shutdown`, and see `moe logs` if it happens again",
             "moed cannot check its store: %s", rpc->error ?: "the connection was lost");
        return 0;
    }
    note_registry(findings, result);
    note_files(findings, result, hashes);
    return 0;
}

/* `rpc` is NULL if the socket could not be used. */
static struct json_object *examine(const struct rpc *rpc)
{
    struct json_object *findings = json_object_new_array(), *info = rpc ? rpc->info : NULL;
    AUTO_FREE char *usual = paths_home();
    AUTO_FREE char *home = path_absolute(json_get(info, "home") ? json_text(info, "home", "") : usual);
    check_socket(findings, rpc);
    bool conf_is_sound = check_conf(findings);
    if (info)
        check_version(findings, info);
    check_home(findings, info, home);
    check_disk(findings, home);
    if (!info && conf_is_sound)
        check_stopped_registry(findings);
    if (info)
        check_devices(findings, info);
    else
        check_free_memory(findings);
    return findings;
}

static void print_findings(const struct json_object *findings)
{
    AUTO(json_object) *table = table_new();
    for (size_t i = 0; i < json_length(findings); i++) {
        const struct json_object *finding = json_item(findings, i);
        table_add(table, json_flag(finding, "ok", false) ? "ok" : "PROBLEM", json_text(finding, "check", ""),
                  json_text(finding, "detail", ""));
        if (json_get(finding, "remedy"))
            table_add(table, "", "remedy:", json_text(finding, "remedy", ""));
    }
    table_print(table, "");
}

static int run(const struct invocation *call)
{
    AUTO(rpc) *rpc = NULL;
    if (rpc_open_existing(&rpc) == STATUS_INTERRUPTED)
        return STATUS_INTERRUPTED;
    AUTO(json_object) *findings = examine(rpc);
    bool hashes = json_flag(call->flags, "verify", false);
    int status = hashes && rpc && !rpc->info ? rpc_reconnect(rpc) : 0;
    if (status == STATUS_INTERRUPTED || (!status && rpc && rpc->info && check_store(findings, rpc, hashes)))
        return STATUS_INTERRUPTED;
    bool tries_gpu = json_flag(call->flags, "gpu", false);
    if (tries_gpu)
        try_gpu(findings);
    if (interrupted())
        return STATUS_INTERRUPTED;
    report_show(call, findings, print_findings);
    if (rpc && !rpc->info && !tries_gpu)
        console_note("Only a running daemon knows its kernels and GPU. `moe ps` starts it.");
    for (size_t i = 0; i < json_length(findings); i++)
        if (!json_flag(json_item(findings, i), "ok", false))
            return STATUS_FAILED;
    return status;
}

const struct verb verb_doctor = {
    .name = "doctor",
    .summary = "Look for problems with the setup, and say how to mend them",
    .details = "The exit status is 1 if there is one.\n",
    .flags =
        (const struct flag[]){
            { "verify", FLAG_SWITCH, NULL, "also hash every stored file, which starts the daemon" },
            { "gpu", FLAG_SWITCH, NULL, "also start the GPU, check its kernels and time it" },
            { 0 },
        },
    .run = run,
};
