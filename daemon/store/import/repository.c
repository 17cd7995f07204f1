/* repository.c: names the models in a folder that holds some of a Hub repository's files, as a pull would. */
#include "store/hub/cache.h"
#include "store/hub/quants.h"
#include "store/hub/select_files.h"
#include "store/import/foreign.h"

/* A snapshot's folder is named after its commit. */
static int list(const struct foreign_model *model, struct listing *listing, UNUSED struct oci_manifest *manifest,
                struct err *err)
{
    digest_parse(str_of(basename(model->path)), &listing->commit);
    return hub_cache_list_folder(model->path, listing, err);
}

static char *name_of(const char *repo, struct str label, const char *revision)
{
    return xformat("hf.co/%s%s%.*s@%s", repo, label.size ? ":" : "", STR_ARGS(label), revision ?: "main");
}

void foreign_add_repository(struct foreign_scan *scan, const char *repo, const char *revision, const char *folder)
{
    AUTO_FREE char *plain = name_of(repo, str_of(""), revision);
    struct foreign_model model = { .name = plain, .path = folder, .list = list, .is_repository = true };
    struct listing listing = { 0 };
    struct err fault;
    if (hub_cache_list_folder(folder, &listing, &fault) < 0) {
        foreign_add_fault(scan, plain, folder, &fault);
        listing_done(&listing);
    }
    AUTO_QUANTS struct quants quants = quants_list(&listing);
    if (select_has_original(&listing) || (listing.count && !quants.count))
        foreign_add(scan, model);
    for (size_t i = 0; i < MIN(quants.count, FOREIGN_MAX_MODELS); i++) {
        if (quants.each[i].hidden)
            continue;
        AUTO_FREE char *name = name_of(repo, quants_label(&quants, &quants.each[i]), revision);
        model.name = name;
        foreign_add(scan, model);
    }
    listing_done(&listing);
}
