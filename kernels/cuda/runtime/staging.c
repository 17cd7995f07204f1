#include "kernels/cuda/runtime/staging.h"

#include <string.h>
#include <sys/param.h>

bool staging_pool_start(struct staging_pool *pool, struct fault *fault)
{
    *pool = (struct staging_pool){ fault, .lock = PTHREAD_MUTEX_INITIALIZER, .channel_free = PTHREAD_COND_INITIALIZER };
    for (struct channel *channel = pool->channels; channel < pool->channels + STAGING_CHANNELS; channel++)
        if (!CALL(fault, cudaStreamCreateWithFlags, &channel->stream, cudaStreamNonBlocking) ||
            !CALL(fault, cudaEventCreateWithFlags, &channel->done[0], cudaEventBlockingSync | cudaEventDisableTiming) ||
            !CALL(fault, cudaEventCreateWithFlags, &channel->done[1], cudaEventBlockingSync | cudaEventDisableTiming))
            return false;
    return CALL(fault, cudaMallocHost, (void **)&pool->buffers, STAGING_BYTES);
}

void staging_follow(struct staging_pool *pool, cudaEvent_t event)
{
    for (struct channel *channel = pool->channels; channel < pool->channels + STAGING_CHANNELS; channel++)
        (void)CALL(pool->fault, cudaStreamWaitEvent, channel->stream, event, 0);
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

/* Which of a channel's two buffers takes the piece of a copy that starts at this offset. */
static size_t side_of(size_t at)
{
    return at / STAGING_BUFFER_BYTES % 2;
}

static char *buffer_for(const struct staging_pool *pool, const struct channel *channel, size_t at)
{
    return pool->buffers + ((channel - pool->channels) * 2 + side_of(at)) * STAGING_BUFFER_BYTES;
}

/* Starts the piece at `at` of a copy of `size` bytes, if there is one. */
static bool start_piece(struct staging_pool *pool, const struct channel *channel, void *to, const void *from, size_t at,
                        size_t size, enum cudaMemcpyKind kind)
{
    return at >= size ||
           (CALL(pool->fault, cudaMemcpyAsync, to, from, MIN(size - at, STAGING_BUFFER_BYTES), kind, channel->stream) &&
            CALL(pool->fault, cudaEventRecord, channel->done[side_of(at)], channel->stream));
}

static bool await_piece(struct staging_pool *pool, const struct channel *channel, size_t at)
{
    return CALL(pool->fault, cudaEventSynchronize, channel->done[side_of(at)]);
}

/* After starting a piece it awaits the one before, whose buffer it fills next. The link is faster than memcpy(), so
 * that piece has mostly arrived, and only the wait for the last piece sleeps. */
void staging_upload(struct staging_pool *pool, void *to, const void *from, size_t size)
{
    struct channel *channel = take_channel(pool);
    bool going = size > 0;
    for (size_t at = 0; going && at < size; at += STAGING_BUFFER_BYTES) {
        char *buffer = buffer_for(pool, channel, at);
        memcpy(buffer, (const char *)from + at, MIN(size - at, STAGING_BUFFER_BYTES));
        bool last = size - at <= STAGING_BUFFER_BYTES;
        going = start_piece(pool, channel, (char *)to + at, buffer, at, size, cudaMemcpyHostToDevice) &&
                ((at == 0 && !last) || await_piece(pool, channel, last ? at : at + STAGING_BUFFER_BYTES));
    }
    release_channel(pool, channel);
}

void staging_download(struct staging_pool *pool, void *to, const void *from, size_t size)
{
    struct channel *channel = take_channel(pool);
    bool going = start_piece(pool, channel, buffer_for(pool, channel, 0), from, 0, size, cudaMemcpyDeviceToHost);
    for (size_t at = 0; going && at < size; at += STAGING_BUFFER_BYTES) {
        size_t next = at + STAGING_BUFFER_BYTES;
        going = start_piece(pool, channel, buffer_for(pool, channel, next), (const char *)from + next, next, size,
                            cudaMemcpyDeviceToHost) &&
                await_piece(pool, channel, at);
        memcpy((char *)to + at, buffer_for(pool, channel, at), MIN(size - at, STAGING_BUFFER_BYTES));
    }
    release_channel(pool, channel);
}
