#include "kernels/cuda/runtime/state.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* The first holds the page tables of some 40,000 tokens. The second is as far as it grows to keep a step in one piece.
 */
enum { FIRST_REACH = 256 << 10, AMPLE_REACH = 8 << 20 };

/* Want of memory is a fault only if they are `needed`. Operations fill their notes even after a fault, so then the
 * sheets are of plain memory. */
static void widen_sheets(struct queue *queue, size_t reach, bool needed)
{
    struct fault *fault = queue->fault;
    void *notes = NULL, *sheets = NULL;
    if (!CALL_FOR_ROOM(fault, cudaMalloc, &notes, 2 * reach) ||
        !CALL_FOR_ROOM(fault, cudaMallocHost, &sheets, 4 * reach)) {
        if (!needed) {
            (void)(notes && CALL(fault, cudaFree, notes));
            return;
        }
        fault_check(fault, cudaErrorMemoryAllocation, "making room for notes");
        if (!(notes = sheets = queue->stand_in = realloc(queue->stand_in, 4 * reach)))
            abort();
    }
    if (queue->reach) {
        queue_drain(queue);
        (void)(CALL(fault, cudaFree, queue->notes) && CALL(fault, cudaFreeHost, queue->sheets));
    }
    queue->notes = notes;
    queue->sheets = sheets;
    queue->reach = reach;
}

bool queue_start(struct cuda *cuda)
{
    struct fault *fault = &cuda->fault;
    struct queue *queue = cuda->queue = calloc(1, sizeof *queue);
    if (!queue)
        abort();
    pthread_mutex_init(&queue->lock, NULL);
    queue->fault = queue->tape.fault = fault;
    queue->tape.counts = &cuda->counts;
    struct card *card = &queue->card;
    card->processors = cuda->processors;
    widen_sheets(queue, FIRST_REACH, true);
    return CALL(fault, cudaStreamCreateWithFlags, &queue->tape.stream, cudaStreamNonBlocking) &&
           CALL(fault, cudaEventCreateWithFlags, &queue->finished[0], cudaEventDisableTiming) &&
           CALL(fault, cudaEventCreateWithFlags, &queue->finished[1], cudaEventDisableTiming) &&
           CALL(fault, cudaMalloc, &card->workspace, WORKSPACE_BYTES) &&
           CALL(fault, cudaMalloc, (void **)&card->counters, COUNTERS * sizeof(unsigned)) &&
           CALL(fault, cudaMemsetAsync, card->counters, 0, COUNTERS * sizeof(unsigned), queue->tape.stream);
}

void queue_stop(struct cuda *cuda)
{
    queue_drain(cuda->queue);
    tape_done(&cuda->queue->tape);
    pthread_mutex_destroy(&cuda->queue->lock);
    free(cuda->queue->stand_in);
    free(cuda->queue);
    cuda->queue = NULL;
}

/* Where the notes that are this far from the middle lie. */
static struct note note_at(const struct queue *queue, ptrdiff_t offset)
{
    return (struct note){ queue->sheets + (2 * queue->sheet + 1) * queue->reach + offset,
                          queue->notes + queue->reach + offset };
}

/* It then waits for the tape before this one, whose sheet it needs. So the card is busy, and the host not far ahead. */
void queue_send(struct queue *queue)
{
    cudaStream_t stream = queue->tape.stream;
    struct note all = note_at(queue, -(ptrdiff_t)queue->below);
    size_t size = queue->below + queue->above;
    queue->below = queue->above = queue->work = 0;
    queue->list_end = NULL;
    if (queue->tape.launches == 0)
        return;
    if (size > 0)
        (void)CALL(queue->fault, cudaMemcpyAsync, all.device, all.host, size, cudaMemcpyHostToDevice, stream);
    tape_send(&queue->tape);
    (void)CALL(queue->fault, cudaEventRecord, queue->finished[queue->sheet], stream);
    queue->sheet ^= 1;
    (void)CALL(queue->fault, cudaEventSynchronize, queue->finished[queue->sheet]);
}

void queue_drain(struct queue *queue)
{
    queue_send(queue);
    queue->tape.counts->waits += CALL(queue->fault, cudaStreamSynchronize, queue->tape.stream);
}

struct queue *queue_begin(struct backend *backend, size_t note_bytes)
{
    struct queue *queue = cuda_of(backend)->queue;
    pthread_mutex_lock(&queue->lock);
    bool cramped = MAX(queue->below, queue->above) + note_bytes > queue->reach;
    if (cramped || !tape_has_room(&queue->tape))
        queue_send(queue);
    if (note_bytes > queue->reach || (cramped && queue->reach < AMPLE_REACH))
        widen_sheets(queue, MAX(2 * queue->reach, roundup(note_bytes, FIRST_REACH)), note_bytes > queue->reach);
    return queue;
}

void queue_end(struct queue *queue, uint64_t work)
{
    if ((queue->work += work) >= CUDA_STRIDE)
        queue_send(queue);
    pthread_mutex_unlock(&queue->lock);
}

const struct card *queue_card(const struct queue *queue)
{
    return &queue->card;
}

struct note queue_note(struct queue *queue, size_t size)
{
    queue->below += roundup(size, NOTE_ALIGNMENT);
    assert(queue->below <= queue->reach);
    return note_at(queue, -(ptrdiff_t)queue->below);
}

struct note queue_growing_note(struct queue *queue, size_t size)
{
    struct note note = note_at(queue, (ptrdiff_t)queue->above);
    queue->above += roundup(size, NOTE_ALIGNMENT);
    assert(queue->above <= queue->reach);
    return note;
}

const void *queue_note_of(struct queue *queue, const void *bytes, size_t size)
{
    struct note note = queue_note(queue, size);
    memcpy(note.host, bytes, size);
    return note.device;
}

void queue_launch(struct queue *queue, struct launch launch, const void *arguments, size_t size)
{
    tape_add(&queue->tape, launch, arguments, size);
    queue->list_end = NULL;
}
