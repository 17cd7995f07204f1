/* lm_studio.c: finds the models of LM Studio, which keeps a Hub repository's files in PUBLISHER/MODEL/. */
#include "base/file.h"
#include "store/hub/config.h"
#include "store/import/foreign.h"

#include <ctype.h>

/* LM Studio's own folder, to be freed, or NULL. */
static char *find_home(struct json_object *variables)
{
    const char *home = json_text(variables, "HOME", NULL);
    if (!home || json_get(variables, "LMSTUDIO_HOME"))
        return hub_config_path(variables, "LMSTUDIO_HOME", NULL, NULL);
    AUTO_FREE char *pointer = xformat("%s/.lmstudio-home-pointer", home);
    AUTO_BUF struct buf text = { 0 };
    struct err absent;
    if (file_read(pointer, PATH_MAX, &text, &absent) == 0 && *buf_str(&text).at == '/') {
        while (isspace((unsigned char)text.at[text.size - 1]))
            text.size--;
        return xstrndup(text.at, text.size);
    }
    AUTO_FREE char *early = xformat("%s/.cache/lm-studio", home);
    return access(early, F_OK) == 0 ? TAKE(early) : xformat("%s/.lmstudio", home);
}

/* The folder that the user chose for models, by the settings in `folder`. To be freed, or NULL. */
static char *chosen_root(const char *folder, const char *leaf)
{
    AUTO_FREE char *path = folder ? xformat("%s/%s", folder, leaf) : NULL;
    AUTO(json_object) *settings = NULL;
    struct digest unused;
    struct err absent;
    if (!path || foreign_read_json(path, &settings, &unused, &absent) < 0)
        return NULL;
    const char *root = json_text(settings, "downloadsFolder", "");
    return *root == '/' ? xstrdup(root) : NULL;
}

static void scan_lm_studio(struct foreign_scan *scan)
{
    AUTO_FREE char *home = find_home(scan->variables);
    AUTO_FREE char *configs =
        hub_config_path(scan->variables, "XDG_CONFIG_HOME", json_text(scan->variables, "HOME", NULL), ".config");
    AUTO_FREE char *root = chosen_root(home, "settings.json") ?: chosen_root(configs, "LM Studio/settings.json");
    if (!root && home)
        root = xformat("%s/models", home);
    if (!foreign_has_store(scan, root))
        return;
    AUTO(json_object) *folders = foreign_glob(root, "*/*");
    for (size_t i = 0; i < json_length(folders); i++) {
        struct str place = json_str(json_item(folders, i));
        AUTO_FREE char *repo = xstrndup(place.at, place.size - 1);
        AUTO_FREE char *folder = xformat("%s/%s", root, repo);
        if (ends_with(place.at, "/"))
            foreign_add_repository(scan, repo, NULL, folder);
    }
}

const struct foreign_program foreign_lm_studio = { "lmstudio", "LM Studio", scan_lm_studio };
