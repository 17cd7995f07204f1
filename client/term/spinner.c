#include "client/term/spinner.h"

#include "client/term/console.h"
#include "client/term/interrupt.h"

static const double UNNOTICED_SECONDS = 0.4;

struct spinner spinner_start(void)
{
    return (struct spinner){ seconds_now(), "Waiting for the model" };
}

void spinner_print_notice(const struct json_object *holder)
{
    static char told[512];
    if (!json_get(holder, "notice") || strncmp(told, json_text(holder, "notice", ""), sizeof told - 1) == 0)
        return;
    snprintf(told, sizeof told, "%s", json_text(holder, "notice", ""));
    console_clear_status();
    console_note("%s", told);
}

static void on_progress(struct spinner *spinner, const struct json_object *progress)
{
    static const struct stage {
        const char *name, *doing;
        bool in_bytes;
    } stages[] = {
        { "media", "Reading the attachments" },
        { "memory", "Waiting for memory that other requests are using" },
        { "verify", "Verifying the model's files", true },
        { "unpack", "Unpacking the model", true },
        { "load", "Loading the model", true },
        { "encode", "Encoding the attachments" },
        { "prefill", "Reading the prompt" },
    }, *const last = stages + COUNT(stages) - 1;
    const struct stage *stage = stages;
    while (stage < last && !text_equal(json_text(progress, "stage", ""), stage->name))
        stage++;
    double done = json_number(progress, "done", 0), total = json_number(progress, "total", 0);
    if (spinner->doing != stage->doing || total != spinner->bar.total)
        spinner->bar = (struct progress_bar){ total, stage->in_bytes };
    progress_bar_update(&spinner->bar, done, seconds_now());
    spinner->doing = stage == last && done >= total ? "Writing the reply" : stage->doing;
}

void spinner_update(struct spinner *spinner, const struct json_object *delta)
{
    const struct progress_bar *bar = &spinner->bar;
    const struct json_object *progress = json_get(delta, "progress");
    spinner_print_notice(progress);
    if (progress)
        on_progress(spinner, progress);
    if (seconds_now() - spinner->since < UNNOTICED_SECONDS)
        return;
    AUTO_FREE char *line =
        bar->latest.done < bar->total ? progress_bar_line(bar, spinner->doing, console_width(STDERR_FILENO)) : NULL;
    console_status("%s", line ? line : spinner->doing);
}

static bool on_delta(void *spinner, struct json_object *delta)
{
    spinner_update(spinner, delta);
    return true;
}

int spinner_load_model(struct rpc *rpc, const char *name, const struct json_object *flags, struct json_object **ret)
{
    static const char *const keys[] = { "quantize", "keep_alive", "pin" };
    struct spinner spinner = spinner_start();
    struct json_object *options = json_set_flag(json_set_text(NULL, "model", name), "progress", true);
    for (size_t i = 0; i < COUNT(keys); i++)
        json_set(options, keys[i], json_object_get(json_get(flags, keys[i])));
    int status = rpc_report(rpc, rpc_try(rpc, "load", options, &(struct listener){ on_delta, &spinner }, ret));
    if (status == 0)
        spinner_print_notice(*ret);
    return status;
}
