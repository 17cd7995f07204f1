#include "client/model.h"

#include "client/docker_login.h"
#include "client/model_lookup.h"
#include "client/model_path.h"
#include "client/term/console.h"
#include "client/term/display.h"
#include "client/term/interrupt.h"
#include "client/term/progress_bar.h"
#include "client/term/units.h"

#include <fnmatch.h>

/* When stderr is not a screen, a slow download prints a line of progress this often. */
enum { PLAIN_LINE_SECONDS = 15, PLAIN_LINE_WIDTH = 100 };

/* A zarr checkpoint has hundreds of chunks below this size, which share one line of output. */
enum { SMALL_CHUNK_BYTES = 16 << 20 };

/* Files come one after another. */
struct download {
    const char *source; /* what is waited for: "Hub", "registry" or "disk" */
    char *file;         /* NULL between two files */
    struct progress_bar bar;
    double printed_at;
    int chunks;
    double chunk_bytes;
};

struct json_object *model_variables(const char *const *names, size_t count)
{
    struct json_object *variables = json_object_new_object();
    for (size_t i = 0; i < count; i++) {
        const char *name = names[i], *value = getenv(name);
        if (!value)
            continue;
        bool is_path = fnmatch("*_@(PATH|HOME|CACHE|FILE|BUNDLE|MODELS)", name, FNM_EXTMATCH) == 0;
        AUTO_FREE char *absolute = is_path && *value && *value != '~' ? path_absolute(value) : NULL;
        json_set_text(variables, name, absolute ? absolute : value);
    }
    return variables;
}

static struct json_object *hub_options(const char *name)
{
    struct json_object *options =
        json_set(json_set_text(NULL, "model", name), "env", model_variables(VARIABLES(HUB_VARIABLES)));
    struct json_object *login = docker_login_find(name);
    return json_set_flag(login ? json_set(options, "login", login) : options, "stream", true);
}

static void track_file(struct download *download, const struct json_object *delta)
{
    const char *file = json_text(delta, "file", "");
    double done = json_number(delta, "done_bytes", 0), total = json_number(delta, "total_bytes", 0);
    if (!download->file || !text_equal(file, download->file)) {
        free(download->file);
        download->file = xstrdup(file);
        download->bar = (struct progress_bar){ total, .in_bytes = true };
        download->printed_at = seconds_now();
    }
    progress_bar_update(&download->bar, done, seconds_now());
    if (done < total)
        return;
    AUTO_FREE char *shown = display_line(file);
    if (total < SMALL_CHUNK_BYTES && fnmatch("*/@(.zarray|+([0-9.]))", file, FNM_EXTMATCH) == 0) {
        download->chunks++;
        download->chunk_bytes += total;
    } else {
        console_note("%9s  %s", units_bytes(total).text, shown);
    }
    free(TAKE(download->file));
}

static void draw(struct download *download)
{
    double now = seconds_now();
    bool screen = console_is_screen(STDERR_FILENO);
    progress_bar_update(&download->bar, download->bar.latest.done, now);
    AUTO_FREE char *line =
        progress_bar_line(&download->bar, download->file, screen ? console_width(STDERR_FILENO) : PLAIN_LINE_WIDTH);
    if (screen) {
        console_status("%s", line);
    } else if (now - download->printed_at >= PLAIN_LINE_SECONDS) {
        console_note("%s", line);
        download->printed_at = now;
    }
}

static bool on_delta(void *context, struct json_object *delta)
{
    struct download *download = context;
    if (json_get(delta, "notice"))
        console_note("%s", json_text(delta, "notice", ""));
    if (json_get(delta, "file"))
        track_file(download, delta);
    if (download->file)
        draw(download);
    else if (download->chunks)
        console_status("%9s  in %d small files so far", units_bytes(download->chunk_bytes).text, download->chunks);
    else if (!delta)
        console_status("Waiting for the %s", download->source);
    return true;
}

static bool is_hub_name(const char *name)
{
    return *name != '/' && strchr(name, '/');
}

static int call_with_progress(struct rpc *rpc, const char *method, const char *source, struct json_object *options,
                              struct json_object **ret)
{
    struct download download = { source };
    int status = rpc_try(rpc, method, options, &(struct listener){ on_delta, &download }, ret);
    free(download.file);
    console_clear_status();
    if (download.chunks)
        console_note("%9s  in %d small files", units_bytes(download.chunk_bytes).text, download.chunks);
    if (status == STATUS_INTERRUPTED)
        console_note("%s", text_equal(method, "pull")
                               ? "Cancelled. What has arrived is kept, and the next pull will resume from there."
                               : "Cancelled.");
    return rpc_report(rpc, status);
}

int model_pull(struct rpc *rpc, const char *name, int64_t rate, struct json_object **ret)
{
    if (is_hub_name(name))
        console_note("Pulling %s", name);
    struct json_object *options = rate ? json_set_integer(hub_options(name), "limit_rate", rate) : hub_options(name);
    return call_with_progress(rpc, "pull", docker_login_is_registry_name(name) ? "registry" : "Hub", options, ret);
}

int model_import(struct rpc *rpc, const char *name, struct json_object *options, struct json_object **ret)
{
    console_note("Importing %s", name);
    json_set_flag(json_set_text(options, "model", name), "stream", true);
    return call_with_progress(rpc, "import", "disk", options, ret);
}

static bool on_notice(UNUSED void *context, struct json_object *delta)
{
    if (json_get(delta, "notice"))
        console_note("%s", json_text(delta, "notice", ""));
    console_status("Reading its configuration and headers");
    return true;
}

int model_inspect_remote(struct rpc *rpc, const char *name, struct json_object **ret)
{
    int status =
        rpc_try(rpc, "inspect", json_set_flag(hub_options(name), "remote", true), &(struct listener){ on_notice }, ret);
    console_clear_status();
    return rpc_report(rpc, status);
}

int model_inspect_or_pull(struct rpc *rpc, const char *name, struct json_object **ret)
{
    int status = rpc_try(rpc, "inspect", json_set_text(NULL, "model", name), NULL, ret);
    if (!rpc_refused(rpc, ERR_NOT_FOUND) || !is_hub_name(name))
        return model_lookup_report(rpc, name, status);
    AUTO(json_object) *pulled = NULL;
    if ((status = model_pull(rpc, name, 0, &pulled)))
        return status;
    return rpc_call(rpc, "inspect", json_set_text(NULL, "model", name), ret);
}

struct short_id model_short_id(const char *id)
{
    const char *colon = strchr(id, ':');
    struct short_id digits;
    snprintf(digits.text, sizeof digits.text, "%.12s", colon ? colon + 1 : id);
    return digits;
}
