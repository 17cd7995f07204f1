/* A page of the Hub's list of files, and the choice among them. */
#include "base/file.h"
#include "store/hub/quants.h"
#include "store/hub/select_files.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The label that is offered for the default picks no other. */
static void pick_gguf(const struct listing *listing)
{
    AUTO_QUANTS struct quants quants = quants_list(listing);
    const struct quant *canonical = NULL, *again = NULL;
    struct err err;
    if (quants.count == 0 || quants_pick(&quants, "", &canonical, &err) < 0)
        return;
    struct str shown = quants_label(&quants, canonical);
    AUTO_FREE char *label = xstrndup(shown.at, shown.size);
    if (quants_pick(&quants, label, &again, &err) == 0 && again != canonical)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(json_object) *page = NULL;
    struct listing listing = { 0 };
    struct err err;
    if (json_parse((struct str){ (const char *)data, size }, &page, &err) == 0 &&
        listing_add_page(&listing, page, &err) == 0 && listing_finish(&listing, &err) == 0) {
        pick_gguf(&listing);
        bool chosen = select_metadata(&listing, &err) == 0;
        for (struct repo_file *entry = listing.entries; chosen && entry < listing.entries + listing.count; entry++)
            if (!file_name_is_safe(entry->name) || strchr(entry->digest.hex, '/') ||
                listing_find(&listing, entry->name) != entry)
                abort();
    }
    listing_done(&listing);
    return 0;
}
