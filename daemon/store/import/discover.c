/* discover.c: the job that lists other programs' models, and checks which of them could run. */
#include "store/gc.h"
#include "store/hub/config.h"
#include "store/import/import.h"

struct discovery {
    struct store *store;
    struct progress progress; /* until it ends, the fields below belong to its thread */
    struct fetch job;
    const struct foreign_program *only;
    bool checks;
    int status;
    struct err err;
    struct json_object *rows;
    struct gc_run gc;
};

static void discovery_free(struct discovery *discovery)
{
    fetch_done(&discovery->job);
    json_object_put(discovery->rows);
    free(discovery);
}

DEFINE_AUTO(discovery, discovery_free);

static struct json_object *describe(const struct discovery *discovery, const struct foreign_model *model)
{
    struct json_object *row = *model->name ? json_set_text(NULL, "name", model->name) : NULL;
    row = json_set_text(json_set_text(row, "from", model->program->key), "path", model->path);
    AUTO(json_object) *summary = NULL;
    struct err fault;
    if (model->fault)
        return json_set_text(row, "error", model->fault);
    if (discovery->checks && import_check(&discovery->job, model, &summary, &fault) < 0)
        return json_set_text(row, "error", fault.msg);
    return json_share_all(row, summary);
}

static void run(struct progress *progress)
{
    struct discovery *discovery = CONTAINER_OF(progress, struct discovery, progress);
    AUTO_FOREIGN_SCAN struct foreign_scan scan = { 0 };
    foreign_scan_run(&scan, discovery->job.variables, discovery->only);
    discovery->rows = json_object_new_array();
    for (size_t i = 0; discovery->status == 0 && i < scan.count; i++) {
        json_object_array_add(discovery->rows, describe(discovery, &scan.models[i]));
        discovery->status = progress_check_cancel(progress, &discovery->err);
    }
    mem_trim(); /* the checks have built tokenizers */
}

/* Spells a row's name as this home does, and says whether it is stored. */
static int look_up(struct store *store, struct json_object *row, struct err *err)
{
    struct name name;
    struct err malformed;
    AUTO(json_object) *stored = NULL;
    if (store_parse_name(store, json_text(row, "name", ""), &name, &malformed) < 0)
        return 0;
    if (registry_name(store->registry, name.canonical, &stored, err) < 0)
        return -1;
    json_set_flag(json_set_text(row, "name", name_shown(&name)), "stored", stored != NULL);
    return 0;
}

static void on_collected(struct gc_run *gc, UNUSED uint64_t freed_bytes)
{
    AUTO(discovery) *discovery = CONTAINER_OF(gc, struct discovery, gc);
    struct progress *progress = &discovery->progress;
    for (size_t i = 0; discovery->status == 0 && i < json_length(discovery->rows); i++)
        discovery->status = look_up(discovery->store, json_item(discovery->rows, i), &discovery->err);
    if (discovery->status < 0)
        progress->caller.done(progress->caller.context, NULL, &discovery->err);
    else
        progress->caller.done(progress->caller.context, TAKE(discovery->rows), NULL);
}

static void on_end(struct progress *progress)
{
    struct discovery *discovery = CONTAINER_OF(progress, struct discovery, progress);
    discovery->store->pulls--;
    discovery->gc = (struct gc_run){ .releases = progress, .done = on_collected };
    if (discovery->checks) /* a check may have unpacked a model's config */
        gc_start(discovery->store, &discovery->gc);
    else
        on_collected(&discovery->gc, 0);
}

int store_import_options(const struct pull_options *options, struct json_object **ret_variables,
                         const struct foreign_program **ret_only, struct err *err)
{
    /* A store names further files, by links and by manifests, and they would be read with the daemon's rights. */
    if (!options->by_owner)
        return err_set(err, ERR_UNAUTHORIZED,
                       "only the daemon's own user, or root, may import; use `moe pull`, or `moe tag PATH NAME` for a "
                       "model that the daemon can read");
    if (foreign_program_named(options->from, ret_only, err) < 0)
        return -1;
    return hub_config_variables(VARIABLES(IMPORT_VARIABLES), options->has_env, options->env, ret_variables, err);
}

int store_discover(struct store *store, const struct pull_options *options, bool checks,
                   const struct store_caller *caller, struct progress **ret, struct err *err)
{
    AUTO(discovery) *discovery = xcalloc(1, sizeof *discovery);
    *discovery = (struct discovery){
        .store = store,
        .progress = { .caller = *caller, .run = run, .on_end = on_end },
        .job = { .inspector = caller->inspector, .blobs = store->blobs, .progress = &discovery->progress },
        .checks = checks,
    };
    if (store_import_options(options, &discovery->job.variables, &discovery->only, err) < 0 ||
        store_check_pull_limit(store, err) < 0)
        return -1;
    if (progress_start(&discovery->progress, store->loop, &discovery->status, &discovery->err) < 0)
        return err_copy(err, &discovery->err);
    store->pulls++;
    *ret = &TAKE(discovery)->progress;
    return 0;
}
