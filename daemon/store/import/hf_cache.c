/* hf_cache.c: finds the models in the cache of huggingface_hub.
 *
 *     models--ORG--NAME/refs/REVISION       holds a commit
 *     models--ORG--NAME/snapshots/COMMIT/   the files that were downloaded, as links to blobs/DIGEST */
#include "store/hub/cache.h"
#include "store/hub/config.h"
#include "store/import/foreign.h"

/* Returns how many snapshots there are among the revisions in one subfolder. */
static int add_revisions(struct foreign_scan *scan, const char *folder, const char *repo, const char *subfolder)
{
    AUTO_FREE char *parent = xformat("%s/%s", folder, subfolder);
    AUTO(json_object) *revisions = foreign_glob(parent, "*");
    int count = 0;
    for (size_t i = 0; i < json_length(revisions); i++) {
        const char *leaf = json_as_text(json_item(revisions, i));
        AUTO_FREE char *revision = xstrndup(leaf, strcspn(leaf, "/"));
        struct digest commit;
        if (!hub_cache_read_commit(folder, revision, &commit))
            continue;
        AUTO_FREE char *snapshot = xformat("%s/snapshots/%s", folder, commit.hex);
        foreign_add_repository(scan, repo, revision, snapshot);
        count++;
    }
    return count;
}

void foreign_add_hub_cache(struct foreign_scan *scan, const char *root)
{
    AUTO(json_object) *folders = foreign_glob(root, "models--*--*");
    for (size_t i = 0; i < json_length(folders); i++) {
        const char *leaf = json_as_text(json_item(folders, i)), *owner = leaf + strlen("models--");
        const char *model = strstr(owner, "--") + strlen("--");
        AUTO_FREE char *repo = xformat("%.*s/%.*s", (int)(model - owner) - 2, owner, (int)strcspn(model, "/"), model);
        AUTO_FREE char *folder = xformat("%s/%.*s", root, (int)strcspn(leaf, "/"), leaf);
        /* A download of one commit leaves no ref. Beside a ref, the other snapshots are earlier downloads. */
        if (add_revisions(scan, folder, repo, "refs") == 0)
            add_revisions(scan, folder, repo, "snapshots");
    }
}

static void scan_hf_cache(struct foreign_scan *scan)
{
    AUTO_FREE char *root = hub_config_cache(scan->variables);
    if (foreign_has_store(scan, root))
        foreign_add_hub_cache(scan, root);
}

const struct foreign_program foreign_hf_cache = { "huggingface", "Hugging Face", scan_hf_cache };
