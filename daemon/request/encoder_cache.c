#include "request/encoder_cache.h"

#include "proto/util/mem.h"

#include <openssl/sha.h>
#include <pthread.h>

enum { KEPT_PART = 16 };

/* Guards the caches of all models. It is never held for long. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

struct mm_embedding *mm_embedding_new(enum medium medium, double fps, struct str file, uint64_t tenant)
{
    struct mm_embedding *embedding = xcalloc(1, sizeof *embedding);
    _Static_assert(sizeof embedding->digest == SHA256_DIGEST_LENGTH, "it is one");
    uint64_t key[3 + SHA256_DIGEST_LENGTH / sizeof(uint64_t)] = { tenant, medium }; /* a file can be video and sound */
    memcpy(key + 2, &fps, sizeof fps);
    SHA256((const uint8_t *)file.at, file.size, (uint8_t *)(key + 3));
    SHA256((const uint8_t *)key, sizeof key, (uint8_t *)embedding->digest);
    embedding->holders = 1;
    return embedding;
}

void mm_embedding_release(struct mm_embedding *embedding)
{
    if (!embedding || --embedding->holders > 0)
        return;
    if (embedding->rows)
        account_refund(embedding->account, embedding->bytes);
    free(embedding->rows);
    mm_input_done(&embedding->mm_input);
    free(embedding);
}

int mm_embedding_reserve(struct mm_embedding *embedding, struct account *account, int width, struct err *err)
{
    if (embedding->rows)
        return 0;
    embedding->account = account;
    embedding->bytes = (size_t)embedding->mm_input.rows * width * sizeof *embedding->rows;
    if (account_charge(account, embedding->bytes, "encoded media", err) < 0)
        return -1;
    if ((embedding->rows = malloc(embedding->bytes)))
        return 0;
    account_refund(account, embedding->bytes);
    return err_set(err, ERR_OUT_OF_MEMORY, "the system refused %s for encoded media", size_text(embedding->bytes).text);
}

void mm_embedding_prune(struct mm_embedding *embedding, size_t width)
{
    mm_input_prune(&embedding->mm_input, embedding->rows, width);
    size_t bytes = embedding->mm_input.kept * width * sizeof *embedding->rows;
    embedding->rows = xreallocarray(embedding->rows, bytes, 1);
    account_refund(embedding->account, embedding->bytes - bytes);
    embedding->bytes = bytes;
}

/* Call these two with the lock held. */

static struct mm_embedding *take_out(struct encoder_cache *encoder_cache, int index)
{
    struct mm_embedding *embedding = encoder_cache->kept[index];
    memmove(encoder_cache->kept + index, encoder_cache->kept + index + 1,
            (--encoder_cache->count - index) * sizeof *encoder_cache->kept);
    return embedding;
}

static void put_first(struct encoder_cache *encoder_cache, struct mm_embedding *embedding)
{
    memmove(encoder_cache->kept + 1, encoder_cache->kept, encoder_cache->count++ * sizeof *encoder_cache->kept);
    encoder_cache->kept[0] = embedding;
}

bool encoder_cache_find(struct encoder_cache *encoder_cache, struct mm_embedding **embedding)
{
    struct mm_embedding *found = NULL;
    pthread_mutex_lock(&lock);
    for (int i = 0; i < encoder_cache->count && !found; i++)
        if (memcmp(encoder_cache->kept[i]->digest, (*embedding)->digest, sizeof found->digest) == 0)
            found = take_out(encoder_cache, i);
    if (found) {
        found->holders++;
        put_first(encoder_cache, found);
    }
    pthread_mutex_unlock(&lock);
    if (found) {
        mm_embedding_release(*embedding);
        *embedding = found;
    }
    return found;
}

void encoder_cache_keep(struct encoder_cache *encoder_cache, struct mm_embedding *embedding)
{
    uint64_t bytes = 0, max = embedding->account->budget->limit / KEPT_PART;
    pthread_mutex_lock(&lock);
    int fitting = 0;
    while (fitting < MIN(encoder_cache->count, MAX_CACHED_EMBEDDINGS - 1) &&
           (bytes += encoder_cache->kept[fitting]->bytes) <= max)
        fitting++;
    while (encoder_cache->count > fitting)
        mm_embedding_release(take_out(encoder_cache, fitting));
    embedding->holders++;
    put_first(encoder_cache, embedding);
    pthread_mutex_unlock(&lock);
}

bool encoder_cache_shrink(struct encoder_cache *encoder_cache)
{
    struct mm_embedding *idle = NULL;
    pthread_mutex_lock(&lock);
    for (int i = encoder_cache->count - 1; i >= 0 && !idle; i--)
        if (encoder_cache->kept[i]->holders == 1)
            idle = take_out(encoder_cache, i);
    pthread_mutex_unlock(&lock);
    mm_embedding_release(idle);
    return idle;
}
