#include "models/model_info.h"

#include "checkpoint/gguf/gguf.h"
#include "models/family.h"

static int open_text(struct profile *profile, const struct fileset *files, struct json_object *config, struct err *err)
{
    if (generation_read(files, config, profile->model->advice, &profile->generation, err) < 0 ||
        tokenizer_open(files, &profile->tokenizer, err) < 0)
        return -1;
    return chat_template_open(files, &profile->template, err);
}

/* The documents are the config and the tokenizer, as files. */
static int fill(struct profile *profile, const struct fileset *files, const struct fileset *documents,
                enum profile_depth depth, struct err *err)
{
    /* The config alone goes first: an unknown family is the cause of whatever would be wrong with its tensors. */
    if (fileset_json(documents, "config.json", true, &profile->config, err) < 0 ||
        family_describe(profile->config, NULL, &profile->model, err) < 0)
        return -1;
    if (depth >= PROFILE_WHOLE) {
        model_free(TAKE(profile->model));
        if (checkpoint_open(files, &profile->checkpoint, err) < 0 ||
            family_describe(profile->config, profile->checkpoint, &profile->model, err) < 0)
            return -1;
        profile->perception = family_perceive(profile->config, documents, profile->checkpoint, profile->model);
    }
    return depth >= PROFILE_TEXT ? open_text(profile, documents, profile->config, err) : 0;
}

static int fill_from_gguf(struct profile *profile, const struct fileset *files, enum profile_depth depth,
                          struct err *err)
{
    struct fileset *documents = NULL;
    int status = gguf_documents(files, depth >= PROFILE_TEXT, &documents, err);
    if (status < 0 || (status = fill(profile, files, documents, depth, err)) < 0)
        gguf_reword(files, err);
    fileset_free(documents);
    mem_trim(); /* the vocabulary's tree is large, and in small blocks */
    return status;
}

int profile_open(const struct fileset *files, enum profile_depth depth, struct profile **ret, struct err *err)
{
    AUTO(profile) *profile = xcalloc(1, sizeof *profile);
    if ((checkpoint_is_gguf(files) ? fill_from_gguf(profile, files, depth, err)
                                   : fill(profile, files, files, depth, err)) < 0)
        return -1;
    *ret = TAKE(profile);
    return 0;
}

int profile_unpack(struct profile *packed, const struct fileset *files, struct unpacking *unpacking,
                   struct profile **ret, struct err *err)
{
    AUTO(checkpoint) *checkpoint = NULL;
    struct model *model = NULL;
    if (checkpoint_unpack(files, unpacking, &checkpoint, err) < 0 ||
        family_describe(packed->config, checkpoint, &model, err) < 0)
        return -1;
    struct profile *profile = *ret = xcalloc(1, sizeof *profile);
    *profile = *packed;
    profile->checkpoint = TAKE(checkpoint);
    profile->model = model;
    profile->packed = packed;
    return 0;
}

void profile_free(struct profile *profile)
{
    if (!profile)
        return;
    model_free(profile->model);
    checkpoint_free(profile->checkpoint);
    if (profile->packed) {
        profile_free(profile->packed);
    } else {
        perception_free(profile->perception);
        generation_done(&profile->generation);
        chat_template_free(profile->template);
        tokenizer_free(profile->tokenizer);
        json_object_put(profile->config);
    }
    free(profile);
}

void profile_find_ends(const struct profile *profile, const struct chat_template *template, struct tokens *ends)
{
    const struct generation *generation = &profile->generation;
    for (int i = 0; i < generation->end_count; i++)
        tokens_add(ends, generation->end_tokens[i]);
    if (*generation->end_marker)
        tokens_add(ends, tokenizer_find(profile->tokenizer, str_of(generation->end_marker)));
    dialect_mend_ends(template, profile->tokenizer, generation->ends_listed, ends);
}
