#include "client/term/spinner.h"

#include "client/term/console.h"

static const double UNNOTICED_SECONDS = 0.4;

struct waiting waiting_begin(void)
{
    return (struct waiting){ seconds_now(), "Waiting for the model" };
}

void waiting_tell_notice(const struct json_object *holder)
{
    static char told[512];
    if (!member(holder, "notice") || strncmp(told, text_at(holder, "notice"), sizeof told - 1) == 0)
        return;
    snprintf(told, sizeof told, "%s", text_at(holder, "notice"));
    console_clear_status();
    console_note("%s", told);
}

static void hear_progress(struct waiting *waiting, const struct json_object *progress)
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
    while (stage < last && !same(text_at(progress, "stage"), stage->name))
        stage++;
    double done = number_at(progress, "done"), total = number_at(progress, "total");
    if (waiting->doing != stage->doing || total != waiting->meter.total)
        waiting->meter = (struct meter){ total, stage->in_bytes };
    meter_update(&waiting->meter, done, seconds_now());
    waiting->doing = stage == last && done >= total ? "Writing the reply" : stage->doing;
}

void waiting_hear(struct waiting *waiting, const struct json_object *delta)
{
    const struct meter *meter = &waiting->meter;
    const struct json_object *progress = member(delta, "progress");
    waiting_tell_notice(progress);
    if (progress)
        hear_progress(waiting, progress);
    if (seconds_now() - waiting->since < UNNOTICED_SECONDS)
        return;
    AUTO_FREE char *bar =
        meter->latest.done < meter->total ? meter_line(meter, waiting->doing, console_width(STDERR_FILENO)) : NULL;
    console_status("%s", bar ? bar : waiting->doing);
}

static bool hear(void *waiting, struct json_object *delta)
{
    waiting_hear(waiting, delta);
    return true;
}

int waiting_for_load(struct rpc *rpc, const char *name, const struct json_object *flags, struct json_object **ret)
{
    static const char *const keys[] = { "quantize", "keep_alive", "pin" };
    struct waiting waiting = waiting_begin();
    struct json_object *options = with_flag(with_text(NULL, "model", name), "progress", true);
    for (size_t i = 0; i < COUNT(keys); i++)
        with(options, keys[i], json_object_get(member(flags, keys[i])));
    int status = rpc_report(rpc, rpc_try(rpc, "load", options, &(struct listener){ hear, &waiting }, ret));
    if (status == 0)
        waiting_tell_notice(*ret);
    return status;
}
