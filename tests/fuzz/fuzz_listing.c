/* A page of the Hub's list of files, and the choice among them. */
#include "base/file.h"
#include "store/choice.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(json_object) *page = NULL;
    struct listing listing = { 0 };
    struct err err;
    if (json_parse((struct str){ (const char *)data, size }, &page, &err) == 0 &&
        listing_add_page(&listing, page, &err) == 0 && listing_seal(&listing, &err) == 0 &&
        choose_metadata(&listing, &err) == 0) {
        for (struct entry *entry = listing.entries; entry < listing.entries + listing.count; entry++)
            if (!file_name_is_safe(entry->name) || strchr(entry->digest.hex, '/') ||
                listing_find(&listing, entry->name) != entry)
                abort();
    }
    listing_done(&listing);
    return 0;
}
