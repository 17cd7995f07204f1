/* The loop's side of a pull: it starts the thread, registers what that fetched, and collects the leftovers. A search of
 * the Hub is run in the same way, and has nothing to register. An import is a pull from another program's store. */
#include "base/log.h"
#include "proto/util/mem.h"
#include "store/gc.h"
#include "store/hub/config.h"
#include "store/import/import.h"
#include "store/oci/auth.h"

enum { MAX_PULLS = 8 };

struct pull {
    struct store *store;
    struct progress progress; /* until it ends, the fields below belong to its thread */
    struct fetch fetch;
    char *query; /* NULL unless it is a search */
    int limit;
    bool imports;
    const struct foreign_program *only; /* the one program to import from, or NULL */
    int status;
    struct err err;
    struct json_object *result;
    struct gc_run gc;
};

static void pull_free(struct pull *pull)
{
    fetch_done(&pull->fetch);
    free(pull->query);
    free(pull);
}

DEFINE_AUTO(pull, pull_free);

static void send_notice(const struct pull *pull, const char *text)
{
    pull->progress.caller.delta(pull->progress.caller.context, json_set_text(NULL, "notice", text));
}

/* Removes the model that the name has left, unless it has other names or is answering a request. */
static int drop_replaced_model(struct pull *pull, const char *id, struct err *err)
{
    const struct store_caller *caller = &pull->progress.caller;
    AUTO(json_object) *model = NULL;
    if (registry_model(pull->store->registry, id, &model, err) < 0)
        return -1;
    int names = registry_count_names(pull->store->registry, id, err);
    if (!model || names != 0)
        return MIN(names, 0);
    const char *key = json_text(model, "path", id);
    if (!caller->is_busy(caller->context, key)) {
        caller->unload(caller->context, key);
        return registry_drop_model(pull->store->registry, id, err);
    }
    AUTO_FREE char *text =
        xformat("the previous revision is in use, so it is kept; `moe rm %.12s` removes it", strchr(id, ':') + 1);
    send_notice(pull, text);
    return 0;
}

/* A wrong setting would fail every request for the name, so it is left out. */
static void drop_wrong_settings(struct pull *pull)
{
    AUTO(json_object) *offered = TAKE(pull->fetch.settings);
    if (!offered)
        return;
    json_object_object_foreach (offered, setting, value) {
        AUTO(json_object) *one = json_set(NULL, setting, json_object_get(value));
        struct err fault;
        if (pull->progress.caller.check_settings(one, pull->fetch.summary, &fault) == 0) {
            pull->fetch.settings = json_share_all(pull->fetch.settings, one);
        } else {
            AUTO_FREE char *text = xformat("The publisher's %s is left out: %s", setting, fault.msg);
            send_notice(pull, text);
        }
    }
}

/* Only a new name takes the publisher's settings. `own` are those of a name that is stored already, or NULL. */
static void announce_settings(const struct pull *pull, struct json_object *own)
{
    const struct fetch *fetch = &pull->fetch;
    if (!fetch->settings || (own && (pull->imports || text_equal(fetch->stored_commit.hex, fetch->commit.hex))))
        return;
    AUTO_BUF struct buf names = { 0 };
    json_object_object_foreach (fetch->settings, setting, value) {
        if (!json_object_equal(value, json_get(own, setting)))
            buf_format(&names, "%s%s", names.size ? ", " : "", setting);
    }
    if (!names.size)
        return;
    AUTO_FREE char *text =
        own ? xformat("The name keeps its settings, though the publisher's differ in %s; `moe show --remote` has those",
                      names.at)
            : xformat("The name takes these settings from the publisher: %s", names.at);
    send_notice(pull, text);
}

/* An import changes neither what a name stands for, which may have come about while it ran, nor what is known of the
 * origin of a model that is stored already. */
static int limit_to_new(const struct pull *pull, struct json_object *name_row, struct json_object *own_settings,
                        struct registration *registration, struct err *err)
{
    AUTO(json_object) *model = NULL;
    if (fetch_check_kept(json_text(name_row, "id", NULL), registration->id, err) < 0)
        return err_wrap(err, "%s", registration->name);
    if (registry_model(pull->store->registry, registration->id, &model, err) < 0)
        return -1;
    if (json_get(model, "revision"))
        registration->summary = NULL;
    if (name_row)
        registration->settings = own_settings; /* so a remote name stays remote */
    return 0;
}

static int register_model(struct pull *pull, struct err *err)
{
    const struct fetch *fetch = &pull->fetch;
    const char *key = fetch->name.canonical, *name = name_shown(&fetch->name);
    const char *revision = fetch->commit.hex[0] ? fetch->commit.hex : "main";
    if (fetch->name.kind != NAME_WORD)
        json_set_text(fetch->summary, "repository", name_is_in_registry(&fetch->name) ? key : fetch->name.repo);
    struct registration registration = {
        key, name, fetch->id, fetch->summary, .revision = revision, .files = fetch->files, .settings = fetch->settings
    };
    AUTO(json_object) *before = NULL;
    AUTO(json_object) *settings = NULL;
    if (progress_check_cancel(&pull->progress, err) < 0 ||
        registry_name(pull->store->registry, key, &before, err) < 0 ||
        registry_settings(pull->store->registry, key, &settings, err) < 0 ||
        (pull->imports && limit_to_new(pull, before, settings, &registration, err) < 0) ||
        registry_put(pull->store->registry, &registration, err) < 0)
        return -1;
    if (json_get(settings, "remote") && !pull->imports) {
        AUTO_FREE char *text =
            xformat("%s now runs on this machine, and no longer at %s", name, json_text(settings, "remote", ""));
        send_notice(pull, text);
    }
    announce_settings(pull, before ? settings : NULL);
    const char *old_id = json_text(before, "id", "");
    bool same = strcmp(old_id, fetch->id) == 0;
    if (before && !same && drop_replaced_model(pull, old_id, err) < 0)
        log_warning("%s: the previous revision is left: %s", name, err->msg);

    log_info("%s %s at %s", pull->imports ? "imported" : "pulled", name, revision);
    pull->result = json_object_new_object();
    json_set_text(pull->result, "id", fetch->id);
    json_set_text(pull->result, "name", name);
    json_set_flag(pull->result, "up_to_date", same && json_length(fetch->stored_files) && !fetch->added_blobs);
    if (pull->imports)
        json_set_integer(pull->result, "copied_bytes", (int64_t)fetch->copied_bytes);
    return 0;
}

static struct json_object *describe(struct fetch *fetch)
{
    struct json_object *row = TAKE(fetch->summary);
    json_set_text(row, "id", fetch->id);
    json_object_array_add(json_add_array(row, "names"), json_object_new_string(name_shown(&fetch->name)));
    json_set_text(row, "revision", fetch->commit.hex);
    if (fetch->settings)
        json_set(row, "settings", TAKE(fetch->settings));
    store_show_files(row, TAKE(fetch->files));
    return row;
}

static void on_collected(struct gc_run *gc, UNUSED uint64_t freed_bytes)
{
    AUTO(pull) *pull = CONTAINER_OF(gc, struct pull, gc);
    pull->progress.caller.done(pull->progress.caller.context, pull->result, pull->status < 0 ? &pull->err : NULL);
}

static void on_end(struct progress *progress)
{
    struct pull *pull = CONTAINER_OF(progress, struct pull, progress);
    pull->store->pulls--;
    if (pull->query) {
        on_collected(&pull->gc, 0);
        return;
    }
    if (pull->status == 0)
        drop_wrong_settings(pull);
    if (pull->status == 0 && pull->fetch.inspect_only)
        pull->result = describe(&pull->fetch);
    else if (pull->status == 0)
        pull->status = register_model(pull, &pull->err);
    pull->gc = (struct gc_run){ .releases = progress, .done = on_collected };
    gc_start(pull->store, &pull->gc);
}

static void run(struct progress *progress)
{
    struct pull *pull = CONTAINER_OF(progress, struct pull, progress);
    if (pull->query)
        pull->status =
            search_models(pull->query, pull->limit, pull->fetch.variables, &pull->progress, &pull->result, &pull->err);
    else if (pull->imports)
        pull->status = import_run(&pull->fetch, pull->only, &pull->err);
    else
        pull->status = fetch_run(&pull->fetch, &pull->err);
    mem_trim(); /* or an idle daemon would keep the megabytes that TLS and the tokenizer's check took */
}

/* Only a name of the Hub or of a registry can be pulled. Any other name that is unknown gets the same error as in other
 * methods. */
static int read_name(struct store *store, const char *text, struct fetch *fetch, struct err *err)
{
    AUTO_NAME_MATCH struct name_match found = { 0 };
    if (store_parse_name(store, text, &fetch->name, err) < 0)
        return -1;
    int status = store_find(store, text, &found, err);
    /* A registry's tags differ by letter case and moed's names do not, so a stored name keeps its spelling. */
    if (name_is_in_registry(&fetch->name) && found.by_name &&
        store_parse_name(store, found.display_name, &fetch->name, err) < 0)
        return -1;
    if (fetch->name.kind == NAME_HUB || name_is_in_registry(&fetch->name)) {
        digest_parse(json_str(json_get(found.model, "revision")), &fetch->stored_commit);
        return registry_files(store->registry, json_text(found.model, "id", ""), &fetch->stored_files, err);
    }
    if (status < 0 || (name_match_path(&found) && store_check_local_path(name_match_path(&found), err) < 0))
        return -1;
    AUTO_FREE char *repair = NULL;
    if (json_get(found.model, "revision") &&
        store_repair_advice(store, found.model, found.display_name, &repair, err) < 0)
        return -1;
    return err_set(err, ERR_INVALID_REQUEST,
                   "%s is on this machine already; only a name such as hf.co/ORG/NAME is on the Hub%s%s",
                   found.display_name, repair ? ". If it is damaged, " : "", repair ?: "");
}

static int prepare_pull(struct pull *pull, const struct pull_options *options, struct err *err)
{
    if ((!pull->query && read_name(pull->store, options->model, &pull->fetch, err) < 0) ||
        hub_config_variables(VARIABLES(HUB_VARIABLES), options->has_env, options->env, &pull->fetch.variables, err) <
            0 ||
        oci_auth_copy_login(options->login, &pull->fetch.login, err) < 0)
        return -1;
    if (options->has_env && !options->by_owner)
        hub_config_forbid_token_file(pull->fetch.variables);
    return 0;
}

static int prepare_import(struct pull *pull, const struct pull_options *options, struct err *err)
{
    struct fetch *fetch = &pull->fetch;
    AUTO(json_object) *stored = NULL;
    if (store_import_options(options, &fetch->variables, &pull->only, err) < 0 ||
        store_parse_name(pull->store, options->model, &fetch->name, err) < 0)
        return -1;
    if (fetch->name.kind == NAME_PATH)
        return err_set(err, ERR_INVALID_REQUEST,
                       "an import takes a name that `moe import` lists; `moe tag PATH NAME` names a folder or a file");
    if (registry_name(pull->store->registry, fetch->name.canonical, &stored, err) < 0)
        return -1;
    fetch->kept_id = stored ? xstrdup(json_text(stored, "id", "")) : NULL;
    return registry_files(pull->store->registry, fetch->kept_id ?: "", &fetch->stored_files, err);
}

int store_check_pull_limit(const struct store *store, struct err *err)
{
    if (store->pulls == MAX_PULLS)
        return err_set(err, ERR_BUSY, "%d pulls are running, which is the limit; try again when one ends", MAX_PULLS);
    return 0;
}

int store_pull(struct store *store, const struct pull_options *options, const struct store_caller *caller,
               struct progress **ret, struct err *err)
{
    AUTO(pull) *pull = xcalloc(1, sizeof *pull);
    pull->store = store;
    pull->fetch = (struct fetch){ .inspector = caller->inspector, .blobs = store->blobs, .progress = &pull->progress };
    pull->fetch.inspect_only = options->inspect_only;
    pull->fetch.rate = options->rate;
    pull->query = options->query ? xstrdup(options->query) : NULL;
    pull->limit = options->limit;
    pull->imports = options->imports;
    if ((pull->imports ? prepare_import : prepare_pull)(pull, options, err) < 0 ||
        store_check_pull_limit(store, err) < 0)
        return -1;
    pull->progress = (struct progress){ .caller = *caller, .run = run, .on_end = on_end };
    if (progress_start(&pull->progress, store->loop, &pull->status, &pull->err) < 0)
        return err_copy(err, &pull->err);
    store->pulls++;
    *ret = &TAKE(pull)->progress;
    return 0;
}
