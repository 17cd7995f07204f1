/* A file of the prompt cache: its name, a newline, and its contents. A name is taken only as it would be written, a
 * file is read only if it is what would be written, and any other is deleted. */
#include "base/file.h"
#include "proto/util/mem.h"
#include "store/prompt_cache.h"

#include <fcntl.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char folder[] = "/tmp/fuzz-prompt-cache-XXXXXX";

static void remove_folder(void)
{
    rmdir(folder);
}

static void require(bool condition)
{
    if (!condition)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static bool started;
    require(started || (mkdtemp(folder) && atexit(remove_folder) == 0));
    started = true;
    const uint8_t *newline = memchr(data, '\n', size);
    if (!newline)
        return 0;
    AUTO_FREE char *name = xstrndup((const char *)data, (size_t)(newline - data));
    struct str contents = { (const char *)newline + 1, size - (size_t)(newline + 1 - data) };
    struct prompt_file file;
    if (!prompt_file_parse_name(name, &file))
        return 0;

    struct err err;
    struct str state = { contents.at, contents.size - MIN(contents.size, prompt_file_bytes(0)) };
    AUTO_FREE char *path = xformat("%s/%s", folder, name);
    AUTO_FREE char *into = xcalloc(state.size + 1, 1);
    AUTO_BUF struct buf good = { 0 };
    require(prompt_file_write(folder, &file, state, 1, &err) == 0 && file_read(path, SIZE_MAX, &good, &err) == 0);
    require(prompt_file_read(folder, &file, into, state.size, &err) == 0 && memcmp(into, state.at, state.size) == 0);

    AUTO_CLOSE int fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
    require(file_write_at(fd, contents, 0, &err) == 0);
    bool same = good.size == contents.size && memcmp(good.at, contents.at, good.size) == 0;
    require((prompt_file_read(folder, &file, into, state.size, &err) == 0) == same);
    require((unlink(path) == 0) == same);
    return 0;
}
