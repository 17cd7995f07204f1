#include "client/chat/history.h"

#include "client/model_path.h"
#include "client/term/console.h"
#include "proto/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>

/* The file is rewritten for each line, so a pasted document stays out of it. */
enum { MAX_LINES = 1000, MAX_SAVED_BYTES = 8192 };

/* Returns NULL if no history is to be saved. */
static char *file_path(void)
{
    return getenv_nonempty("MOE_NOHISTORY") ? NULL : paths_xdg("XDG_STATE_HOME", ".local/state", "moe/history");
}

History *history_file_open(void)
{
    History *lines = must_exist(history_init());
    HistEvent event;
    history(lines, &event, H_SETSIZE, MAX_LINES);
    history(lines, &event, H_SETUNIQUE, 1);
    AUTO_FREE char *path = file_path();
    if (path)
        history(lines, &event, H_LOAD, path);
    return lines;
}

/* The file is written under another name first, so that a full disk costs no old lines. */
static bool save(History *lines, const char *path)
{
    AUTO_FREE char *folder = xstrdup(path);
    AUTO_FREE char *draft = xformat("%s.XXXXXX", path);
    int fd = path_make_folder(dirname(folder)) ? mkostemp(draft, O_CLOEXEC) : -1;
    if (fd < 0)
        return false;
    FILE *file = must_exist(fdopen(fd, "w"));
    HistEvent event;
    bool written = history(lines, &event, H_SAVE_FP, file) >= 0 && !ferror(file);
    if (fclose(file) == 0 && written && rename(draft, path) == 0)
        return true;
    unlink(draft);
    return false;
}

void history_file_add(History *lines, const char *line)
{
    static bool failed;
    HistEvent event;
    history(lines, &event, H_ENTER, line);
    AUTO_FREE char *path = file_path();
    if (!path || failed || strlen(line) > MAX_SAVED_BYTES)
        return;

    History *saved = history_file_open(); /* read again, since another chat may have added to it */
    history(saved, &event, H_ENTER, line);
    failed = !save(saved, path);
    if (failed)
        console_error("cannot save the history in %s: %s; MOE_NOHISTORY=1 turns it off", path, strerror(errno));
    history_end(saved);
}
