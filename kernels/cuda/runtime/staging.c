#include "kernels/cuda/runtime/staging.h"

#include <string.h>
#include <sys/param.h>

bool courier_start(struct courier *courier, struct fault *fault)
{
    *courier = (struct courier){ fault, .lock = PTHREAD_MUTEX_INITIALIZER, .vacancy = PTHREAD_COND_INITIALIZER };
    for (struct lane *lane = courier->lanes; lane < courier->lanes + COURIER_LANES; lane++)
        if (!CALL(fault, cudaStreamCreateWithFlags, &lane->stream, cudaStreamNonBlocking) ||
            !CALL(fault, cudaEventCreateWithFlags, &lane->arrival, cudaEventBlockingSync | cudaEventDisableTiming))
            return false;
    return CALL(fault, cudaMallocHost, (void **)&courier->buffers, COURIER_BYTES);
}

static struct lane *take_lane(struct courier *courier)
{
    pthread_mutex_lock(&courier->lock);
    struct lane *lane = courier->lanes;
    while (lane->taken) {
        if (++lane < courier->lanes + COURIER_LANES)
            continue;
        pthread_cond_wait(&courier->vacancy, &courier->lock);
        lane = courier->lanes;
    }
    lane->taken = true;
    pthread_mutex_unlock(&courier->lock);
    return lane;
}

static void leave_lane(struct courier *courier, struct lane *lane)
{
    pthread_mutex_lock(&courier->lock);
    lane->taken = false;
    pthread_cond_signal(&courier->vacancy);
    pthread_mutex_unlock(&courier->lock);
}

/* The one for the piece that starts at this offset. */
static char *buffer_for(const struct courier *courier, const struct lane *lane, size_t at)
{
    return courier->buffers + ((lane - courier->lanes) * 2 + at / COURIER_BUFFER_BYTES % 2) * COURIER_BUFFER_BYTES;
}

static bool arrives(struct courier *courier, const struct lane *lane)
{
    return CALL(courier->fault, cudaEventRecord, lane->arrival, lane->stream) &&
           CALL(courier->fault, cudaEventSynchronize, lane->arrival);
}

void courier_deliver(struct courier *courier, void *to, const void *from, size_t size)
{
    struct lane *lane = take_lane(courier);
    for (size_t at = 0; at < size; at += COURIER_BUFFER_BYTES) {
        size_t piece = MIN(size - at, COURIER_BUFFER_BYTES);
        void *buffer = memcpy(buffer_for(courier, lane, at), (const char *)from + at, piece);
        if ((at && !arrives(courier, lane)) || !CALL(courier->fault, cudaMemcpyAsync, (char *)to + at, buffer, piece,
                                                     cudaMemcpyHostToDevice, lane->stream))
            break;
    }
    arrives(courier, lane);
    leave_lane(courier, lane);
}

static bool send_for(struct courier *courier, const struct lane *lane, const char *from, size_t at, size_t size)
{
    return at >= size || CALL(courier->fault, cudaMemcpyAsync, buffer_for(courier, lane, at), from + at,
                              MIN(size - at, COURIER_BUFFER_BYTES), cudaMemcpyDeviceToHost, lane->stream);
}

void courier_retrieve(struct courier *courier, void *to, const void *from, size_t size)
{
    struct lane *lane = take_lane(courier);
    bool going = send_for(courier, lane, from, 0, size);
    for (size_t at = 0; going && at < size; at += COURIER_BUFFER_BYTES) {
        going = arrives(courier, lane) && send_for(courier, lane, from, at + COURIER_BUFFER_BYTES, size);
        memcpy((char *)to + at, buffer_for(courier, lane, at), MIN(size - at, COURIER_BUFFER_BYTES));
    }
    leave_lane(courier, lane);
}
