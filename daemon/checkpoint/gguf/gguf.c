#include "checkpoint/gguf/gguf.h"

#include "checkpoint/gguf/architecture.h"

static int pass_on_fault(const struct gguf_model *model, struct err *err)
{
    if (!model->fault.code)
        return 0;
    *err = model->fault;
    return err_wrap_file(err, model->shards->name);
}

int gguf_list(struct gguf_shards *shards, const struct gguf_layout *const *layouts, struct tensor **ret,
              size_t *ret_count, struct err *err)
{
    struct gguf_model model;
    if (gguf_model_of(shards, layouts, &model, err) < 0)
        return err_wrap_file(err, shards->name);
    *ret = gguf_tensors(&model, &shards->arena, ret_count);
    return pass_on_fault(&model, err);
}

int gguf_documents(const struct fileset *files, const struct gguf_layout *const *layouts, bool with_text,
                   struct fileset **ret, struct err *err)
{
    AUTO(gguf_shards) *shards = NULL;
    struct gguf_model model;
    if (gguf_shards_open(files, &shards, err) < 0)
        return -1;
    if (gguf_model_of(shards, layouts, &model, err) < 0)
        return err_wrap_file(err, shards->name);

    AUTO(fileset) *documents = fileset_new();
    fileset_add_json(documents, "config.json", gguf_config(&model));
    if (pass_on_fault(&model, err) < 0)
        return -1;
    if (with_text) {
        fileset_add_json(documents, "generation_config.json", gguf_generation_config(&shards->header));
        if (gguf_add_vocabulary(&model, documents, err) < 0)
            return err_wrap_file(err, shards->name);
    }
    *ret = TAKE(documents);
    return 0;
}

void gguf_rename_file(const struct fileset *files, struct err *err)
{
    AUTO_FREE char *name = err_span_text(err, err->file);
    if (name && ends_with(name, ".json")) {
        err_replace(err, &err->file, GGUF_METADATA);
    } else if (name && strcmp(name, fileset_chosen(files) ?: "") == 0) {
        err->file.size += strlen(": ");
        err_replace(err, &err->file, "%s", "");
    }
}
