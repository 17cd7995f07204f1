#include "kernels/cuda/runtime/staging.h"

#include <string.h>
#include <sys/param.h>

bool staging_pool_start(struct staging_pool *staging, struct fault *fault)
{
    *staging =
        (struct staging_pool){ fault, .lock = PTHREAD_MUTEX_INITIALIZER, .channel_free = PTHREAD_COND_INITIALIZER };
    for (struct channel *channel = staging->channels; channel < staging->channels + STAGING_CHANNELS; channel++)
        if (!CALL(fault, cudaStreamCreateWithFlags, &channel->stream, cudaStreamNonBlocking) ||
            !CALL(fault, cudaEventCreateWithFlags, &channel->done, cudaEventBlockingSync | cudaEventDisableTiming))
            return false;
    return CALL(fault, cudaMallocHost, (void **)&staging->buffers, STAGING_BYTES);
}

static struct channel *take_channel(struct staging_pool *staging)
{
    pthread_mutex_lock(&staging->lock);
    struct channel *channel = staging->channels;
    while (channel->taken) {
        if (++channel < staging->channels + STAGING_CHANNELS)
            continue;
        pthread_cond_wait(&staging->channel_free, &staging->lock);
        channel = staging->channels;
    }
    channel->taken = true;
    pthread_mutex_unlock(&staging->lock);
    return channel;
}

static void release_channel(struct staging_pool *staging, struct channel *channel)
{
    pthread_mutex_lock(&staging->lock);
    channel->taken = false;
    pthread_cond_signal(&staging->channel_free);
    pthread_mutex_unlock(&staging->lock);
}

/* The one for the piece that starts at this offset. */
static char *buffer_for(const struct staging_pool *staging, const struct channel *channel, size_t at)
{
    return staging->buffers +
           ((channel - staging->channels) * 2 + at / STAGING_BUFFER_BYTES % 2) * STAGING_BUFFER_BYTES;
}

static bool wait_for_copies(struct staging_pool *staging, const struct channel *channel)
{
    return CALL(staging->fault, cudaEventRecord, channel->done, channel->stream) &&
           CALL(staging->fault, cudaEventSynchronize, channel->done);
}

void staging_upload(struct staging_pool *staging, void *to, const void *from, size_t size)
{
    struct channel *channel = take_channel(staging);
    for (size_t at = 0; at < size; at += STAGING_BUFFER_BYTES) {
        size_t piece = MIN(size - at, STAGING_BUFFER_BYTES);
        void *buffer = memcpy(buffer_for(staging, channel, at), (const char *)from + at, piece);
        if ((at && !wait_for_copies(staging, channel)) || !CALL(staging->fault, cudaMemcpyAsync, (char *)to + at,
                                                                buffer, piece, cudaMemcpyHostToDevice, channel->stream))
            break;
    }
    wait_for_copies(staging, channel);
    release_channel(staging, channel);
}

static bool start_download(struct staging_pool *staging, const struct channel *channel, const char *from, size_t at,
                           size_t size)
{
    return at >= size || CALL(staging->fault, cudaMemcpyAsync, buffer_for(staging, channel, at), from + at,
                              MIN(size - at, STAGING_BUFFER_BYTES), cudaMemcpyDeviceToHost, channel->stream);
}

void staging_download(struct staging_pool *staging, void *to, const void *from, size_t size)
{
    struct channel *channel = take_channel(staging);
    bool going = start_download(staging, channel, from, 0, size);
    for (size_t at = 0; going && at < size; at += STAGING_BUFFER_BYTES) {
        going = wait_for_copies(staging, channel) &&
                start_download(staging, channel, from, at + STAGING_BUFFER_BYTES, size);
        memcpy((char *)to + at, buffer_for(staging, channel, at), MIN(size - at, STAGING_BUFFER_BYTES));
    }
    release_channel(staging, channel);
}
