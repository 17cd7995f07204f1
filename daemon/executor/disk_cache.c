#include "executor/disk_cache.h"

#include "base/file.h"
#include "base/log.h"
#include "proto/util/mem.h"
#include "store/prompt_cache.h"

#include <time.h>

/* The cache leaves this much of the disk to others. */
static const uint64_t MIN_FREE_BYTES = 1 << 30;

int disk_cache_open(const char *home, uint64_t limit, struct disk_cache **ret, struct err *err)
{
    struct disk_thread *thread = disk_thread_start();
    if (!thread)
        return err_set(err, ERR_OUT_OF_MEMORY, "cannot start a thread");
    *ret = xcalloc(1, sizeof **ret);
    **ret = (struct disk_cache){ thread, xstrdup(home), limit };
    return 0;
}

void disk_cache_close(struct disk_cache *cache)
{
    if (!cache)
        return;
    disk_thread_stop(cache->thread);
    free(cache->home);
    free(cache);
}

/* Any other build may round differently or lay its pages out differently, whatever its version number says. */
static int hash_program(struct digest *ret, struct err *err)
{
    uint64_t size;
    AUTO_CLOSE int fd = file_open("/proc/self/exe", &size, err);
    AUTO(hasher) *hasher = hasher_new(DIGEST_SHA256, 0);
    while (fd >= 0 && hasher->done < size && hasher_step(hasher, fd, size, err) == 0)
        continue;
    if (fd < 0 || hasher->done < size)
        return err_wrap(err, "moed's own executable");
    *ret = hasher_end(hasher);
    return 0;
}

static struct digest next_key(const struct digest *key, const void *bytes, size_t size)
{
    AUTO(hasher) *hasher = hasher_new(DIGEST_SHA256, 0);
    hasher_add(hasher, str_of(key->hex));
    hasher_add(hasher, (struct str){ bytes, size });
    return hasher_end(hasher);
}

static struct prompt_file file_of(const struct disk_prompt *prompt, struct sequence_part part)
{
    int page = part.end / PAGE_POSITIONS, rest = part.end % PAGE_POSITIONS;
    struct prompt_file file = { part.end, part.snapshot, prompt->keys[page] };
    if (part.snapshot)
        file.key = next_key(&file.key, prompt->tokens + part.end - rest, rest * sizeof *prompt->tokens);
    return file;
}

/* A file is of no use without those before it, so the later ones of a prompt count as older and are deleted first. */
static uint64_t used_at(const struct disk_prompt *prompt, struct sequence_part part)
{
    return prompt->used_at - 2 * (uint64_t)part.end - part.snapshot;
}

static bool touch(const struct disk_prompt *prompt, struct sequence_part part)
{
    struct prompt_file file = file_of(prompt, part);
    return prompt_file_touch(prompt->folder, &file, used_at(prompt, part));
}

/* Of the snapshots on the way, only the latest and the system prompt's count as used, so earlier turns' age. */
static int find_snapshot(const struct disk_prompt *prompt)
{
    AUTO_FREE struct prompt_file *files = NULL;
    size_t count = prompt_cache_snapshots(prompt->folder, &files);
    int latest = 0, max = MIN(prompt->max_reused, prompt->pages_end + PAGE_POSITIONS - 1);
    for (size_t i = 0; i < count; i++) {
        struct sequence_part part = { files[i].end, true };
        if (part.end > max || strcmp(files[i].key.hex, file_of(prompt, part).key.hex) != 0)
            continue;
        latest = MAX(latest, part.end);
        if (part.end <= prompt->system_end)
            touch(prompt, part);
    }
    return latest && touch(prompt, (struct sequence_part){ latest, true }) ? latest : 0;
}

static int look_up(struct disk_prompt *prompt, struct err *err)
{
    struct disk_cache *cache = prompt->cache;
    bool first = !*cache->program.hex;
    if (file_make_folders(prompt->folder, err) < 0 || (first && hash_program(&cache->program, err) < 0))
        return -1;
    if (first) /* the limit may have been lowered */
        cache->used = prompt_cache_trim(cache->home, cache->limit, UINT64_MAX);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    prompt->used_at = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;

    int pages = prompt->count / PAGE_POSITIONS;
    prompt->keys = xreallocarray(prompt->keys, pages + 1, sizeof *prompt->keys);
    prompt->keys[0] = next_key(&cache->program, prompt->identity, strlen(prompt->identity));
    for (size_t i = 0; i < (size_t)pages; i++)
        prompt->keys[i + 1] =
            next_key(&prompt->keys[i], prompt->tokens + i * PAGE_POSITIONS, PAGE_POSITIONS * sizeof *prompt->tokens);
    prompt->pages_end = prompt->has_pages ? 0 : pages * PAGE_POSITIONS;
    while (prompt->pages_end < pages * PAGE_POSITIONS &&
           touch(prompt, (struct sequence_part){ prompt->pages_end + PAGE_POSITIONS }))
        prompt->pages_end += PAGE_POSITIONS;
    prompt->snapshot_end = find_snapshot(prompt);
    return 0;
}

static int read_parts(struct disk_prompt *prompt, struct err *err)
{
    char *at = prompt->buffer;
    for (int i = 0; i < prompt->part_count; at += prompt->parts[i++].bytes) {
        struct prompt_file file = file_of(prompt, prompt->parts[i].part);
        if (prompt_file_read(prompt->folder, &file, at, prompt->parts[i].bytes, err) < 0)
            return -1;
    }
    return 0;
}

/* Deletes only files that were last used before that time, so a prompt that is too long keeps its start. */
static int make_room(struct disk_cache *cache, uint64_t bytes, uint64_t before, struct err *err)
{
    enum { SLACK_PART = 32 }; /* a little more is deleted, so that not every write has to list the files */
    if (bytes <= cache->limit && cache->used + bytes > cache->limit) {
        uint64_t rest = cache->limit - bytes;
        cache->used = prompt_cache_trim(cache->home, rest - rest / SLACK_PART, before);
    }
    if (cache->used + bytes > cache->limit)
        return err_set(err, ERR_NO_SPACE, "a prompt does not fit in %s; raise prompt-cache-disk",
                       size_text(cache->limit).text);
    if (file_free_bytes(cache->home) < bytes + MIN_FREE_BYTES)
        return err_set(err, ERR_NO_SPACE, "the disk is nearly full; free some of it");
    cache->used += bytes;
    return 0;
}

static int write_parts(struct disk_prompt *prompt, struct err *err)
{
    AUTO_FREE char *buffer = TAKE(prompt->buffer);
    const char *at = buffer;
    for (int i = 0; i < prompt->part_count; at += prompt->parts[i++].bytes) {
        struct sequence_part part = prompt->parts[i].part;
        struct prompt_file file = file_of(prompt, part);
        struct str state = { at, prompt->parts[i].bytes };
        if (!prompt->damaged && touch(prompt, part))
            continue;
        if (make_room(prompt->cache, prompt_file_bytes(state.size), used_at(prompt, part), err) < 0 ||
            prompt_file_write(prompt->folder, &file, state, used_at(prompt, part), err) < 0)
            return -1;
        prompt->cache->warned = false;
    }
    return 0;
}

static void run(struct disk_work *work)
{
    struct disk_prompt *prompt = CONTAINER_OF(work, struct disk_prompt, work);
    bool reads = prompt->op == DISK_READ;
    struct err err;
    prompt->failed = (reads ? read_parts : prompt->op == DISK_WRITE ? write_parts : look_up)(prompt, &err) < 0;
    if (prompt->failed && (reads || !prompt->cache->warned))
        log_warning("cannot %s the prompt cache: %s", reads ? "read" : "write", err.msg);
    prompt->cache->warned |= prompt->failed && !reads;
    prompt->damaged += prompt->failed && reads;
}

static void free_prompt(struct disk_work *work)
{
    struct disk_prompt *prompt = CONTAINER_OF(work, struct disk_prompt, work);
    free(prompt->folder);
    free(prompt->identity);
    free(prompt->tokens);
    free(prompt->keys);
    free(prompt->buffer);
    free(prompt);
}

struct disk_prompt *disk_prompt_new(struct disk_cache *cache)
{
    struct disk_prompt *prompt = xcalloc(1, sizeof *prompt);
    prompt->work = (struct disk_work){ run, free_prompt };
    prompt->cache = cache;
    return prompt;
}
