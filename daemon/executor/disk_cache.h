/* disk_cache.h: finds, reads and writes the files of one prompt, on the disk's thread, and keeps all the files within
 * their limit. disk_prefix.h decides when.
 *
 * There is a file for each PAGE_POSITIONS tokens, whose key is a hash of those tokens and of the key before it. So
 * prompts share the files of their common prefix, and a turn adds only its own. The first key covers the program, the
 * weights, the devices and the tenant. */
#pragma once

#include "engine/sequence.h"
#include "executor/disk_thread.h"
#include "store/digest.h"

struct disk_cache {
    struct disk_thread *thread;
    char *home;
    uint64_t limit;

    /* These belong to the thread. */
    struct digest program; /* of moed's own executable; empty until the first lookup */
    uint64_t used;         /* at least the bytes of all the files */
    bool warned;           /* the last write failed, and the log says so */
};

MUST_USE int disk_cache_open(const char *home, uint64_t limit, struct disk_cache **ret, struct err *err);
void disk_cache_close(struct disk_cache *cache); /* finishes the writes that are under way; accepts NULL */

enum { MAX_TRANSFER_PARTS = 64 };

enum disk_op { DISK_LOOK_UP, DISK_READ, DISK_WRITE };

/* A prompt, and one operation on its files. It belongs to the thread while `work` is busy. */
struct disk_prompt {
    struct disk_work work;
    struct disk_cache *cache;
    char *folder, *identity; /* owned. The second is all that the state depends on, but the program and the tokens */
    int32_t *tokens;         /* owned */
    int count;
    int max_reused, system_end; /* in tokens */
    bool has_pages;             /* some block of the model keeps all its KV pages */
    bool forgets;               /* some block does not, so a prefix can be restored only at a snapshot */

    enum disk_op op;
    bool failed;
    int damaged; /* how many reads have failed. After one, the later files are written again even if they exist */

    /* A lookup finds these, in tokens. */
    int pages_end;    /* every page before this has a file */
    int snapshot_end; /* the latest snapshot that can be restored, or 0 */

    /* What is to be read or written. The states lie one after another in `buffer`, which a write frees. */
    struct transfer_part {
        struct sequence_part part;
        size_t bytes;
    } parts[MAX_TRANSFER_PARTS];
    int part_count;
    char *buffer;

    struct digest *keys; /* by page, of the tokens before it */
    uint64_t used_at;    /* the time of the lookup, in nanoseconds since the epoch */
};

/* The caller fills in the prompt, and frees it by disk_thread_release(). */
struct disk_prompt *disk_prompt_new(struct disk_cache *cache);
