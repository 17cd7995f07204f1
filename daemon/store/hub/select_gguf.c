/* select_gguf.c: whether a pull takes one of a repository's GGUF models, and which. */
#include "base/part_name.h"
#include "store/hub/quants.h"
#include "store/hub/select_files.h"

static int assign_parts(struct listing *listing, const struct quant *quant, struct err *err)
{
    struct part_name part = part_name_parse(quant->first);
    for (int number = 1; number <= quant->parts; number++) {
        AUTO_FREE char *path = part_name_of(&part, number);
        struct repo_file *entry = listing_find(listing, path);
        if (!entry)
            return err_set(err, ERR_BAD_CHECKPOINT,
                           "%.300s, part %d of %d, is missing; pull again once it is there, or take another "
                           "quantization",
                           path, number, quant->parts);
        entry->role = ROLE_WEIGHTS;
    }
    return 0;
}

/* A name without a label keeps its quantization when the publisher adds one that would be the default. */
static const struct quant *find_stored(const struct quants *quants, const char *stored)
{
    for (size_t i = 0; i < quants->count; i++)
        if (strcmp(quants->each[i].first, stored) == 0)
            return &quants->each[i];
    return NULL;
}

static void announce(const struct quants *quants, const struct quant *quant, struct name *name,
                     struct progress *progress)
{
    struct str label = quants_label(quants, quant);
    if (name_adopt_label(name, label) || path_is_gguf(name->label))
        return;
    AUTO_FREE char *others = name->label[0] ? xstrdup("") : quants_text(quants, quant);
    progress_notice(progress, "Taking %.*s (%s)%s%s", STR_ARGS(label), size_text(quant->bytes).text,
                    *others ? ". For another, add a colon and one of " : "", others);
}

int select_gguf(struct listing *listing, struct name *name, const char *stored, struct progress *progress,
                struct err *err)
{
    AUTO_QUANTS struct quants quants = quants_list(listing);
    if (quants.count == 0 && name->label[0])
        return err_set(err, ERR_NOT_FOUND,
                       "it has no GGUF model; leave out \":%s\", which picks one. A revision is written @REVISION",
                       name->label);
    if (quants.count == 0)
        return 0;

    const struct quant *quant = name->label[0] ? NULL : find_stored(&quants, stored);
    if (!quant && !name->label[0] && select_has_original(listing)) {
        AUTO_FREE char *choices = quants_text(&quants, NULL);
        progress_notice(progress, "Taking the original weights. For a GGUF, add a colon and one of %s", choices);
        return 0;
    }
    if ((!quant && quants_pick(&quants, name->label, &quant, err) < 0) || assign_parts(listing, quant, err) < 0)
        return -1;
    announce(&quants, quant, name, progress);
    return 1;
}
