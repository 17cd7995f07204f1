#include "models/model_info.h"

#include "checkpoint/gguf/gguf.h"
#include "models/family.h"

static int open_text(struct model_info *info, const struct fileset *files, struct json_object *config, struct err *err)
{
    if (generation_read(files, config, info->model->advice, &info->generation, err) < 0 ||
        tokenizer_open(files, &info->tokenizer, err) < 0)
        return -1;
    return chat_template_open(files, &info->template, err);
}

/* `documents` has the config and the tokenizer. For a GGUF those are made from its header. */
static int fill(struct model_info *info, const struct fileset *files, const struct fileset *documents,
                enum model_info_depth depth, struct err *err)
{
    /* The config alone goes first: an unknown family is the cause of whatever would be wrong with its tensors. */
    if (fileset_json(documents, "config.json", true, &info->config, err) < 0 ||
        family_describe(info->config, NULL, &info->model, err) < 0)
        return -1;
    if (depth >= MODEL_INFO_WHOLE) {
        model_free(TAKE(info->model));
        int status = documents == files ? checkpoint_open(files, &info->checkpoint, err)
                                        : checkpoint_open_gguf(files, family_gguf_layouts, &info->checkpoint, err);
        if (status < 0 || family_describe(info->config, info->checkpoint, &info->model, err) < 0)
            return -1;
        info->multimodal = family_describe_multimodal(info->config, documents, info->checkpoint, info->model);
    }
    return depth >= MODEL_INFO_TEXT ? open_text(info, documents, info->config, err) : 0;
}

static int fill_from_gguf(struct model_info *info, const struct fileset *files, enum model_info_depth depth,
                          struct err *err)
{
    struct fileset *documents = NULL;
    int status = gguf_documents(files, family_gguf_layouts, depth >= MODEL_INFO_TEXT, &documents, err);
    if (status < 0 || (status = fill(info, files, documents, depth, err)) < 0)
        gguf_rename_file(files, err);
    fileset_free(documents);
    mem_trim(); /* the vocabulary's JSON tree was large, and in small blocks */
    return status;
}

int model_info_open(const struct fileset *files, enum model_info_depth depth, struct model_info **ret, struct err *err)
{
    AUTO(model_info) *info = xcalloc(1, sizeof *info);
    if ((checkpoint_is_gguf(files) ? fill_from_gguf(info, files, depth, err) : fill(info, files, files, depth, err)) <
        0)
        return -1;
    *ret = TAKE(info);
    return 0;
}

int model_info_unpack(struct model_info *packed, const struct fileset *files, struct unpacking *unpacking,
                      struct model_info **ret, struct err *err)
{
    AUTO(checkpoint) *checkpoint = NULL;
    struct model *model = NULL;
    if (checkpoint_unpack(files, unpacking, &checkpoint, err) < 0 ||
        family_describe(packed->config, checkpoint, &model, err) < 0)
        return -1;
    struct model_info *info = *ret = xcalloc(1, sizeof *info);
    *info = *packed;
    info->checkpoint = TAKE(checkpoint);
    info->model = model;
    info->packed = packed;
    return 0;
}

void model_info_free(struct model_info *info)
{
    if (!info)
        return;
    model_free(info->model);
    checkpoint_free(info->checkpoint);
    if (info->packed) {
        model_info_free(info->packed);
    } else {
        multimodal_free(info->multimodal);
        generation_done(&info->generation);
        chat_template_free(info->template);
        tokenizer_free(info->tokenizer);
        json_object_put(info->config);
    }
    free(info);
}

void model_info_find_ends(const struct model_info *info, const struct chat_template *template, struct tokens *ends)
{
    const struct generation *generation = &info->generation;
    for (int i = 0; i < generation->end_count; i++)
        tokens_add(ends, generation->end_tokens[i]);
    if (*generation->end_marker)
        tokens_add(ends, tokenizer_find(info->tokenizer, str_of(generation->end_marker)));
    chat_format_fix_end_tokens(template, info->tokenizer, generation->ends_listed, ends);
}
