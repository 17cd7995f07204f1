#include "engine/inspect.h"

#include "checkpoint/aux_shards.h"
#include "engine/engine.h"
#include "kernels/cpu/cpu.h"
#include "models/family.h"
#include "models/model_info.h"
#include "text/chat/format.h"
#include "text/infill.h"

int inspect_config(const struct fileset *files, bool *ret_has_towers, struct err *err)
{
    AUTO(model_info) *info = NULL;
    if (model_info_open(files, MODEL_INFO_CONFIG, &info, err) < 0)
        return -1;
    *ret_has_towers = !(family_unused_parts(info->config) & AUX_TOWERS);
    return 0;
}

int inspect_unused_shards(const struct fileset *files, struct json_object **ret, struct err *err)
{
    AUTO(json_object) *config = NULL;
    AUTO(json_object) *index = NULL;
    if (fileset_json(files, "config.json", true, &config, err) < 0 ||
        fileset_json(files, "model.safetensors.index.json", false, &index, err) < 0)
        return -1;
    *ret = aux_shards(json_get(index, "weight_map"), config, family_unused_parts(config));
    return 0;
}

int inspect_metadata(const struct fileset *files, struct err *err)
{
    AUTO(model_info) *info = NULL;
    return model_info_open(files, MODEL_INFO_TEXT, &info, err);
}

/* The encodings that matter, as "MXFP4+BF16". */
static char *name_mix(const struct model_totals *totals)
{
    enum { MAX = 3, MIN_PART = 100 };
    struct buf mix = { 0 };
    for (int i = 0; i < MIN(totals->encoding_count, MAX); i++)
        if (totals->encodings[i].parameters >= totals->parameters / MIN_PART)
            buf_format(&mix, "%s%s", i ? "+" : "", totals->encodings[i].label);
    return mix.at;
}

static struct json_object *list_encodings(const struct model_totals *totals)
{
    struct json_object *list = json_object_new_array();
    for (const struct encoding_total *share = totals->encodings; share < totals->encodings + totals->encoding_count;
         share++) {
        struct json_object *item = json_object_new_object();
        json_set_text(item, "name", share->label);
        json_set_integer(item, "parameters", (int64_t)share->parameters);
        json_set_integer(item, "bytes", (int64_t)share->bytes);
        json_object_array_add(list, item);
    }
    return list;
}

int inspect_model(const struct fileset *files, struct json_object **ret, struct err *err)
{
    AUTO(model_info) *info = NULL;
    if (model_info_open(files, MODEL_INFO_WHOLE, &info, err) < 0)
        return -1;
    struct model_totals totals = model_totals(info->model);
    struct json_object *summary = json_object_new_object(), *capabilities = json_object_new_array();
    json_set_text(summary, "architecture", info->model->family);
    json_set_text(summary, "format", checkpoint_is_gguf(files) ? "gguf" : "safetensors");
    AUTO_FREE char *mix = name_mix(&totals);
    json_set_text(summary, "quantization", mix);
    json_set(summary, "encodings", list_encodings(&totals));
    json_set_integer(summary, "parameters", (int64_t)totals.parameters);
    json_set_integer(summary, "active_parameters", (int64_t)totals.active_parameters);
    json_set_integer(summary, "bytes_per_token", (int64_t)totals.bytes_per_token);
    const struct checkpoint *codec = info->multimodal->codec;
    json_set_integer(summary, "size_bytes",
                     (int64_t)(checkpoint_bytes(info->checkpoint) + (codec ? checkpoint_bytes(codec) : 0)));
    struct layer_range whole = layer_range_from(info->model, 0);
    struct footprint state = sequence_footprint(whole, &cpu_tuned_sizes);
    uint64_t first_slabs = sequence_min_bytes(whole, &cpu_tuned_sizes, 1);
    struct mem_range memory = engine_bytes(whole);
    json_set_integer(summary, "memory_bytes", (int64_t)(memory.max + tokenizer_bytes(info->tokenizer)));
    json_set_integer(summary, "least_memory_bytes", (int64_t)(memory.min + tokenizer_bytes(info->tokenizer)));
    json_set_integer(summary, "context_bytes_per_token", (int64_t)state.per_token);
    json_set_integer(summary, "sequence_bytes", (int64_t)MAX(state.per_sequence, first_slabs));
    json_set_integer(summary, "context_length", info->model->context);
    json_set_integer(summary, "vocabulary", info->model->vocab_size);
    json_object_array_add(capabilities, json_object_new_string("completion"));
    if (chat_template_exists(info->template))
        json_object_array_add(capabilities, json_object_new_string("chat"));
    if (chat_format_has_tools(info->template, info->tokenizer))
        json_object_array_add(capabilities, json_object_new_string("tools"));
    if (chat_format_has_reasoning(info->template, info->tokenizer))
        json_object_array_add(capabilities, json_object_new_string("reasoning"));
    if (infill_find(info->tokenizer, &(struct infill_format){ 0 }))
        json_object_array_add(capabilities, json_object_new_string("infill"));
    for (enum medium medium = 0; medium < MEDIUM_COUNT; medium++)
        if (mm_config_markers(&info->multimodal->mm_config, medium))
            json_object_array_add(capabilities, json_object_new_string(medium_name(medium)));
    if (info->model->mtp_head_count)
        json_object_array_add(capabilities, json_object_new_string("mtp"));
    json_set(summary, "capabilities", capabilities);
    if (checkpoint_needs_unpacking(info->checkpoint))
        json_set_flag(summary, "needs_unpacking", true);
    *ret = summary;
    return 0;
}
