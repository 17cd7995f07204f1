#include "kernels/cuda/runtime/staging.h"

#include <string.h>
#include <sys/param.h>

bool staging_pool_start(struct staging_pool *pool, struct fault *fault)
{
    *pool = (struct staging_pool){ fault, .lock = PTHREAD_MUTEX_INITIALIZER, .channel_free = PTHREAD_COND_INITIALIZER };
    for (struct channel *channel = pool->channels; channel < pool->channels + STAGING_CHANNELS; channel++)
        if (!CALL(fault, cudaStreamCreateWithFlags, &channel->stream, cudaStreamNonBlocking) ||
            !CALL(fault, cudaEventCreateWithFlags, &channel->done, cudaEventBlockingSync | cudaEventDisableTiming))
            return false;
    return CALL(fault, cudaMallocHost, (void **)&pool->buffers, STAGING_BYTES);
}

static struct channel *take_channel(struct staging_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    struct channel *channel = pool->channels;
    while (channel->taken) {
        if (++channel < pool->channels + STAGING_CHANNELS)
            continue;
        pthread_cond_wait(&pool->channel_free, &pool->lock);
        channel = pool->channels;
    }
    channel->taken = true;
    pthread_mutex_unlock(&pool->lock);
    return channel;
}

static void release_channel(struct staging_pool *pool, struct channel *channel)
{
    pthread_mutex_lock(&pool->lock);
    channel->taken = false;
    pthread_cond_signal(&pool->channel_free);
    pthread_mutex_unlock(&pool->lock);
}

/* The buffer for the piece of a copy that starts at this offset. */
static char *buffer_for(const struct staging_pool *pool, const struct channel *channel, size_t at)
{
    return pool->buffers + ((channel - pool->channels) * 2 + at / STAGING_BUFFER_BYTES % 2) * STAGING_BUFFER_BYTES;
}

static bool wait_for_copies(struct staging_pool *pool, const struct channel *channel)
{
    return CALL(pool->fault, cudaEventRecord, channel->done, channel->stream) &&
           CALL(pool->fault, cudaEventSynchronize, channel->done);
}

void staging_upload(struct staging_pool *pool, void *to, const void *from, size_t size)
{
    struct channel *channel = take_channel(pool);
    for (size_t at = 0; at < size; at += STAGING_BUFFER_BYTES) {
        size_t piece = MIN(size - at, STAGING_BUFFER_BYTES);
        void *buffer = memcpy(buffer_for(pool, channel, at), (const char *)from + at, piece);
        if ((at && !wait_for_copies(pool, channel)) || !CALL(pool->fault, cudaMemcpyAsync, (char *)to + at, buffer,
                                                             piece, cudaMemcpyHostToDevice, channel->stream))
            break;
    }
    wait_for_copies(pool, channel);
    release_channel(pool, channel);
}

static bool start_download(struct staging_pool *pool, const struct channel *channel, const char *from, size_t at,
                           size_t size)
{
    return at >= size || CALL(pool->fault, cudaMemcpyAsync, buffer_for(pool, channel, at), from + at,
                              MIN(size - at, STAGING_BUFFER_BYTES), cudaMemcpyDeviceToHost, channel->stream);
}

void staging_download(struct staging_pool *pool, void *to, const void *from, size_t size)
{
    struct channel *channel = take_channel(pool);
    bool going = start_download(pool, channel, from, 0, size);
    for (size_t at = 0; going && at < size; at += STAGING_BUFFER_BYTES) {
        going = wait_for_copies(pool, channel) && start_download(pool, channel, from, at + STAGING_BUFFER_BYTES, size);
        memcpy((char *)to + at, buffer_for(pool, channel, at), MIN(size - at, STAGING_BUFFER_BYTES));
    }
    release_channel(pool, channel);
}
