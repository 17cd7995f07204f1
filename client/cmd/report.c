#include "client/cmd/report.h"

#include "client/model_lookup.h"
#include "client/model_path.h"
#include "client/term/console.h"
#include "client/term/units.h"

void report_show(const struct invocation *call, struct json_object *result, printer *print)
{
    if (call->json)
        console_json(result);
    else
        print(result);
}

int report(const struct invocation *call, const char *method, printer *print)
{
    AUTO(json_object) *result = NULL;
    int status = rpc_once(method, &result);
    if (!status)
        report_show(call, result, print);
    return status;
}

void report_add(struct json_object *sum, struct json_object *result)
{
    json_object_object_foreach (result, key, value) {
        struct json_object *so_far = json_get(sum, key);
        if (!so_far)
            json_set(sum, key, json_copy(value));
        else if (json_object_is_type(so_far, json_type_int))
            json_object_int_inc(so_far, json_object_get_int64(value));
        else
            for (size_t i = 0; i < json_length(value); i++)
                json_object_array_add(so_far, json_object_get(json_item(value, i)));
    }
}

/* `typed` may be NULL. */
static int call_for(const struct invocation *call, struct rpc *rpc, const char *method, const char *typed,
                    struct json_object *sum)
{
    AUTO_FREE char *name = NULL;
    int status = typed ? model_path_resolve(typed, MAY_BE_GONE, &name) : 0;
    if (status)
        return status;
    struct json_object *options = NULL;
    for (const struct flag *flag = call->verb->flags; flag->name; flag++)
        if (json_flag(call->flags, flag_key(flag).text, false))
            options = json_set_flag(options, flag_key(flag).text, true);

    AUTO(json_object) *result = NULL;
    status = name ? model_lookup_call(rpc, method, name, options, &result) : rpc_call(rpc, method, options, &result);
    if (json_is_object(result))
        report_add(sum, result);
    return status;
}

int report_each(const struct invocation *call, const char *method, const char *instead, printer *print)
{
    size_t count = json_length(call->operands);
    if (json_flag(call->flags, instead, false) == (count > 0))
        return verb_usage_error(call->verb, "%s needs either models or --%s", call->verb->name, instead);
    AUTO(rpc) *rpc = NULL;
    int status = rpc_open(&rpc);
    if (status)
        return status;

    AUTO(json_object) *sum = json_object_new_object();
    for (size_t i = 0; i < MAX(count, 1) && status != STATUS_INTERRUPTED && rpc->fd >= 0; i++) {
        int latest = call_for(call, rpc, method, count ? operand(call, i) : NULL, sum);
        status = MAX(status, latest);
    }
    if (json_object_object_length(sum) > 0)
        report_show(call, sum, print);
    return status;
}

void report_names(const char *label, const struct json_object *names)
{
    for (size_t i = 0; i < json_length(names); i++)
        console_print("%s: %s\n", label, json_as_text(json_item(names, i)));
}

void report_removal(const struct json_object *result)
{
    report_names("Untagged", json_get(result, "untagged"));
    report_names("Deleted", json_get(result, "deleted"));
    if (json_integer(result, "freed_bytes", 0) > 0 || json_length(json_get(result, "untagged")) == 0)
        console_print("Freed: %s\n", units_bytes(json_number(result, "freed_bytes", 0)).text);
}
