#include "request/encoder_cache.h"

#include "base/mem.h"

#include <openssl/sha.h>
#include <pthread.h>

enum { KEPT_PART = 16 };

/* For the lists of all models. It is never held for long. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

struct percept *percept_new(enum medium medium, double fps, struct str file, uint64_t tenant)
{
    struct percept *percept = xcalloc(1, sizeof *percept);
    _Static_assert(sizeof percept->digest == SHA256_DIGEST_LENGTH, "it is one");
    uint64_t key[3 + SHA256_DIGEST_LENGTH / sizeof(uint64_t)] = { tenant, medium }; /* a file can be video and sound */
    memcpy(key + 2, &fps, sizeof fps);
    SHA256((const uint8_t *)file.at, file.size, (uint8_t *)(key + 3));
    SHA256((const uint8_t *)key, sizeof key, (uint8_t *)percept->digest);
    percept->holders = 1;
    return percept;
}

void percept_release(struct percept *percept)
{
    if (!percept || --percept->holders > 0)
        return;
    if (percept->rows)
        account_refund(percept->account, percept->bytes);
    free(percept->rows);
    stimulus_done(&percept->stimulus);
    free(percept);
}

int percept_reserve(struct percept *percept, struct account *account, int width, struct err *err)
{
    if (percept->rows)
        return 0;
    percept->account = account;
    percept->bytes = (size_t)percept->stimulus.rows * width * sizeof *percept->rows;
    if (account_charge(account, percept->bytes, "encoded media", err) < 0)
        return -1;
    if ((percept->rows = malloc(percept->bytes)))
        return 0;
    account_refund(account, percept->bytes);
    return err_set(err, ERR_OUT_OF_MEMORY, "the system refused %s for encoded media", size_text(percept->bytes).text);
}

void percept_prune(struct percept *percept, size_t width)
{
    stimulus_prune(&percept->stimulus, percept->rows, width);
    size_t bytes = percept->stimulus.kept * width * sizeof *percept->rows;
    percept->rows = xreallocarray(percept->rows, bytes, 1);
    account_refund(percept->account, percept->bytes - bytes);
    percept->bytes = bytes;
}

/* These two need the lock. */

static struct percept *take_out(struct percepts *percepts, int index)
{
    struct percept *percept = percepts->kept[index];
    memmove(percepts->kept + index, percepts->kept + index + 1, (--percepts->count - index) * sizeof *percepts->kept);
    return percept;
}

static void put_first(struct percepts *percepts, struct percept *percept)
{
    memmove(percepts->kept + 1, percepts->kept, percepts->count++ * sizeof *percepts->kept);
    percepts->kept[0] = percept;
}

bool percepts_recall(struct percepts *percepts, struct percept **percept)
{
    struct percept *found = NULL;
    pthread_mutex_lock(&lock);
    for (int i = 0; i < percepts->count && !found; i++)
        if (memcmp(percepts->kept[i]->digest, (*percept)->digest, sizeof found->digest) == 0)
            found = take_out(percepts, i);
    if (found) {
        found->holders++;
        put_first(percepts, found);
    }
    pthread_mutex_unlock(&lock);
    if (found) {
        percept_release(*percept);
        *percept = found;
    }
    return found;
}

void percepts_keep(struct percepts *percepts, struct percept *percept)
{
    uint64_t bytes = 0, most = percept->account->ledger->budget / KEPT_PART;
    pthread_mutex_lock(&lock);
    int fitting = 0;
    while (fitting < MIN(percepts->count, MOST_PERCEPTS - 1) && (bytes += percepts->kept[fitting]->bytes) <= most)
        fitting++;
    while (percepts->count > fitting)
        percept_release(take_out(percepts, fitting));
    percept->holders++;
    put_first(percepts, percept);
    pthread_mutex_unlock(&lock);
}

bool percepts_shrink(struct percepts *percepts)
{
    struct percept *idle = NULL;
    pthread_mutex_lock(&lock);
    for (int i = percepts->count - 1; i >= 0 && !idle; i--)
        if (percepts->kept[i]->holders == 1)
            idle = take_out(percepts, i);
    pthread_mutex_unlock(&lock);
    percept_release(idle);
    return idle;
}
