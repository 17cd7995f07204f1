#include "sched/survey.h"

#include "sched/profile.h"

int survey_config(const struct fileset *files, struct err *err)
{
    AUTO(profile) *profile = NULL;
    return profile_open(files, PROFILE_CONFIG, &profile, err);
}

int survey_metadata(const struct fileset *files, struct err *err)
{
    AUTO(profile) *profile = NULL;
    return profile_open(files, PROFILE_TEXT, &profile, err);
}

int survey_model(const struct fileset *files, struct json_object **ret, struct err *err)
{
    AUTO(profile) *profile = NULL;
    if (profile_open(files, PROFILE_WHOLE, &profile, err) < 0)
        return -1;
    struct model_totals totals = model_totals(profile->model);
    struct json_object *summary = json_object_new_object(), *capabilities = json_object_new_array();
    json_set_text(summary, "architecture", profile->model->family);
    json_set_text(summary, "quantization", encoding_name(totals.encoding));
    json_set_integer(summary, "parameters", (int64_t)totals.parameters);
    json_set_integer(summary, "active_parameters", (int64_t)totals.active_parameters);
    json_set_integer(summary, "bytes_per_token", (int64_t)totals.bytes_per_token);
    json_set_integer(summary, "size_bytes", (int64_t)checkpoint_bytes(profile->checkpoint));
    json_set_integer(summary, "context_length", profile->model->context);
    json_set_integer(summary, "vocabulary", profile->model->vocabulary);
    json_object_array_add(capabilities, json_object_new_string("completion"));
    if (profile->template)
        json_object_array_add(capabilities, json_object_new_string("chat"));
    json_set(summary, "capabilities", capabilities);
    *ret = summary;
    return 0;
}
