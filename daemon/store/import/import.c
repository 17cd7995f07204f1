#include "store/import/import.h"

#include <strings.h>

int import_check(const struct fetch *job, const struct foreign_model *model, struct json_object **ret, struct err *err)
{
    static const char *const MEMBERS[] = { "architecture", "quantization", "parameters", "size_bytes" };
    struct fetch trial = { .foreign = model,
                           .inspect_only = true,
                           .inspector = job->inspector,
                           .blobs = job->blobs,
                           .progress = job->progress };
    if (!model->fault && name_parse(model->name, &trial.name, err) < 0)
        return -1;
    job->progress->mutes_notices = true;
    int status = fetch_run(&trial, err);
    job->progress->mutes_notices = false;
    if (status == 0) {
        *ret = json_set_integer(NULL, "copy_bytes", (int64_t)trial.copied_bytes);
        for (size_t i = 0; i < COUNT(MEMBERS); i++)
            json_share(*ret, MEMBERS[i], trial.summary, MEMBERS[i]);
    }
    fetch_done(&trial);
    return status;
}

static int fetch_model(struct fetch *fetch, const struct foreign_model *model, struct err *err)
{
    /* A later pull needs the program's own spelling, since a registry's tags differ by letter case. */
    size_t hidden = fetch->name.hidden;
    if (name_parse(model->name, &fetch->name, err) < 0)
        return -1;
    fetch->name.hidden = hidden;
    fetch->foreign = model;
    int status = fetch_run(fetch, err);
    fetch->foreign = NULL;
    /* Only a commit of the Hub's shows that the model was published. For any other, a repair may need this store. */
    if (status == 0 && !(fetch->name.kind == NAME_HUB && fetch->commit.hex[0]))
        json_set(fetch->summary, "import",
                 json_set_text(json_set_text(NULL, "name", model->name), "from", model->program->key));
    return status;
}

/* Other programs call a model by the end of its name, and Ollama adds `:latest`. */
static int refuse_unknown(const struct fetch *fetch, const struct foreign_scan *scan,
                          const struct foreign_program *only, struct err *err)
{
    const char *typed = name_shown(&fetch->name), *like = NULL;
    AUTO_FREE char *stem = xstrndup(typed, strlen(typed) - (ends_with(typed, ":latest") ? strlen(":latest") : 0));
    for (size_t i = 0; i < scan->count && !like; i++)
        like = strcasestr(scan->models[i].name, stem) ? scan->models[i].name : NULL;
    if (like)
        return err_set(err, ERR_NOT_FOUND, "%s is not a whole name; did you mean %s? `moe import` lists what is there",
                       typed, like);
    return err_set(err, ERR_NOT_FOUND, "%s was not found in %s's store; `moe import` lists what is there", typed,
                   only ? only->title : "any other program");
}

int import_run(struct fetch *fetch, const struct foreign_program *only, struct err *err)
{
    AUTO_FOREIGN_SCAN struct foreign_scan scan = { 0 };
    foreign_scan_run(&scan, fetch->variables, only);
    const struct foreign_model *chosen = NULL;
    int status = -1;
    for (size_t i = 0; status < 0 && i < scan.count; i++) {
        AUTO(json_object) *summary = NULL;
        struct err later;
        if (strcasecmp(scan.models[i].name, fetch->name.canonical) != 0)
            continue;
        status = import_check(fetch, &scan.models[i], &summary, chosen ? &later : err);
        chosen = status == 0 || !chosen ? &scan.models[i] : chosen;
    }
    if (!chosen)
        return refuse_unknown(fetch, &scan, only, err);
    if (status < 0 || fetch_model(fetch, chosen, err) < 0)
        return err_wrap(err, "%s, from %s", name_shown(&fetch->name), chosen->program->title);
    return 0;
}
