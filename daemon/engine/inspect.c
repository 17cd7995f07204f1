#include "engine/inspect.h"

#include "engine/engine.h"
#include "kernels/cpu/cpu.h"
#include "models/model_info.h"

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

/* The encodings that matter, as "MXFP4+BF16". */
static char *name_mix(const struct model_totals *totals)
{
    enum { MOST = 3, LEAST_PART = 100 };
    struct buf mix = { 0 };
    for (int i = 0; i < MIN(totals->encoding_count, MOST); i++)
        if (totals->encodings[i].parameters >= totals->parameters / LEAST_PART)
            buf_format(&mix, "%s%s", i ? "+" : "", totals->encodings[i].label);
    return mix.at;
}

static struct json_object *list_encodings(const struct model_totals *totals)
{
    struct json_object *list = json_object_new_array();
    for (const struct share *share = totals->encodings; share < totals->encodings + totals->encoding_count; share++) {
        struct json_object *item = json_object_new_object();
        json_set_text(item, "name", share->label);
        json_set_integer(item, "parameters", (int64_t)share->parameters);
        json_set_integer(item, "bytes", (int64_t)share->bytes);
        json_object_array_add(list, item);
    }
    return list;
}

int survey_model(const struct fileset *files, struct json_object **ret, struct err *err)
{
    AUTO(profile) *profile = NULL;
    if (profile_open(files, PROFILE_WHOLE, &profile, err) < 0)
        return -1;
    struct model_totals totals = model_totals(profile->model);
    struct json_object *summary = json_object_new_object(), *capabilities = json_object_new_array();
    json_set_text(summary, "architecture", profile->model->family);
    AUTO_FREE char *mix = name_mix(&totals);
    json_set_text(summary, "quantization", mix);
    json_set(summary, "encodings", list_encodings(&totals));
    json_set_integer(summary, "parameters", (int64_t)totals.parameters);
    json_set_integer(summary, "active_parameters", (int64_t)totals.active_parameters);
    json_set_integer(summary, "bytes_per_token", (int64_t)totals.bytes_per_token);
    const struct checkpoint *codec = profile->perception->codec;
    json_set_integer(summary, "size_bytes",
                     (int64_t)(checkpoint_bytes(profile->checkpoint) + (codec ? checkpoint_bytes(codec) : 0)));
    struct portion whole = portion_from(profile->model, 0);
    struct footprint state = sequence_footprint(whole, &cpu_tuned_sizes);
    uint64_t first_slabs = sequence_least_bytes(whole, &cpu_tuned_sizes, 1);
    struct appetite memory = engine_bytes(whole);
    json_set_integer(summary, "memory_bytes", (int64_t)(memory.most + tokenizer_bytes(profile->tokenizer)));
    json_set_integer(summary, "least_memory_bytes", (int64_t)(memory.least + tokenizer_bytes(profile->tokenizer)));
    json_set_integer(summary, "context_bytes_per_token", (int64_t)state.per_token);
    json_set_integer(summary, "sequence_bytes", (int64_t)MAX(state.per_sequence, first_slabs));
    json_set_integer(summary, "context_length", profile->model->context);
    json_set_integer(summary, "vocabulary", profile->model->vocabulary);
    json_object_array_add(capabilities, json_object_new_string("completion"));
    if (chat_template_exists(profile->template))
        json_object_array_add(capabilities, json_object_new_string("chat"));
    for (enum medium medium = 0; medium < MEDIUM_COUNT; medium++)
        if (senses_markers(&profile->perception->senses, medium))
            json_object_array_add(capabilities, json_object_new_string(medium_name(medium)));
    if (profile->model->drafter_count)
        json_object_array_add(capabilities, json_object_new_string("mtp"));
    json_set(summary, "capabilities", capabilities);
    if (checkpoint_needs_unpacking(profile->checkpoint))
        json_set_flag(summary, "needs_unpacking", true);
    *ret = summary;
    return 0;
}
