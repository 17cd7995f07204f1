#include "kernels/cuda/runtime/launch_list.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* A kernel gets this much shared memory without asking. A tape shorter than the least is not worth a graph. */
enum { PLAIN_SHARED_BYTES = 48 << 10, OPERATION_BYTES = 16 << 10, LEAST_GRAPH_LAUNCHES = 4 };

struct entry {
    struct launch launch;
    size_t words;
    uint64_t arguments[];
};

bool tape_has_room(const struct tape *tape)
{
    return tape->size + OPERATION_BYTES <= TAPE_BYTES;
}

static struct entry *entry_at(struct tape *tape, size_t offset)
{
    return (struct entry *)((char *)tape->words + offset);
}

static size_t entry_bytes(size_t words)
{
    return sizeof(struct entry) + words * sizeof(uint64_t);
}

static void allow_shared_memory(struct tape *tape, const struct kernel *kernel)
{
    for (int i = 0; i < tape->roomy_count; i++)
        if (tape->roomy[i] == kernel)
            return;
    if (CALL(tape->fault, cudaFuncSetAttribute, kernel->entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
             MAX_SHARED_BYTES) &&
        tape->roomy_count < MAX_ROOMY_KERNELS)
        tape->roomy[tape->roomy_count++] = kernel;
}

void tape_add(struct tape *tape, struct launch launch, const void *arguments, size_t size)
{
    if (launch.shared > PLAIN_SHARED_BYTES)
        allow_shared_memory(tape, launch.kernel);
    size_t words = howmany(size, sizeof(uint64_t));
    assert(tape->size + entry_bytes(words) <= TAPE_BYTES);
    struct entry *entry = memset(entry_at(tape, tape->size), 0, entry_bytes(words));
    *entry = (struct entry){ launch, words };
    memcpy(entry->arguments, arguments, size);
    tape->size += entry_bytes(words);
    tape->launches++;
}

static bool play_entry(struct tape *tape, struct entry *entry)
{
    const struct launch *launch = &entry->launch;
    dim3 grid = { launch->x, MAX(launch->y, 1), MAX(launch->z, 1) }, block = { launch->kernel->threads, 1, 1 };
    void *arguments[] = { entry->arguments };
    return fault_check(tape->fault,
                       cudaLaunchKernel(launch->kernel->entry, grid, block, arguments, launch->shared, tape->stream),
                       launch->kernel->name);
}

static void play(struct tape *tape)
{
    for (size_t at = 0; at < tape->size && !fault_text(tape->fault) && play_entry(tape, entry_at(tape, at));)
        at += entry_bytes(entry_at(tape, at)->words);
}

static void forget(struct tape *tape, struct graph *graph)
{
    if (graph->exec)
        fault_check(tape->fault, cudaGraphExecDestroy(graph->exec), "cudaGraphExecDestroy");
    free(graph->words);
    *graph = (struct graph){ 0 };
}

/* Without the memory for it there is none, and the tape is played as it is. Other threads go on using CUDA. */
static void build(struct tape *tape, struct graph *graph)
{
    cudaGraph_t captured = NULL;
    if (!CALL(tape->fault, cudaStreamBeginCapture, tape->stream, cudaStreamCaptureModeThreadLocal))
        return;
    play(tape);
    if (!fault_check_room(tape->fault, cudaStreamEndCapture(tape->stream, &captured), "cudaStreamEndCapture"))
        return;
    cudaGraphExec_t exec;
    if (CALL_FOR_ROOM(tape->fault, cudaGraphInstantiateWithFlags, &exec, captured, 0)) {
        graph->exec = exec;
        tape->counts->graphs++;
    }
    fault_check(tape->fault, cudaGraphDestroy(captured), "cudaGraphDestroy");
}

static uint64_t hash_of(const struct tape *tape)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < tape->size / sizeof *tape->words; i++)
        hash = (hash << 5 | hash >> 59) + tape->words[i];
    return hash;
}

/* NULL if the tape is new, and then it is remembered in place of the one that was sent longest ago. */
static struct graph *recognize(struct tape *tape)
{
    uint64_t hash = hash_of(tape);
    struct graph *oldest = tape->graphs;
    for (struct graph *graph = tape->graphs; graph < tape->graphs + MAX_GRAPHS; graph++) {
        if (graph->hash == hash && graph->size == tape->size && memcmp(graph->words, tape->words, tape->size) == 0) {
            graph->sent_at = ++tape->clock;
            return graph;
        }
        oldest = graph->sent_at < oldest->sent_at ? graph : oldest;
    }
    forget(tape, oldest);
    void *words = malloc(tape->size);
    if (words)
        *oldest = (struct graph){ hash, ++tape->clock, memcpy(words, tape->words, tape->size), tape->size };
    return NULL;
}

void tape_send(struct tape *tape)
{
    struct graph *graph = tape->launches >= LEAST_GRAPH_LAUNCHES ? recognize(tape) : NULL;
    if (graph && !graph->exec)
        build(tape, graph);
    if (graph && graph->exec)
        tape->counts->replays += CALL(tape->fault, cudaGraphLaunch, graph->exec, tape->stream);
    else
        play(tape);
    tape->counts->launches += tape->launches;
    tape->size = tape->launches = 0;
}

void tape_done(struct tape *tape)
{
    for (struct graph *graph = tape->graphs; graph < tape->graphs + MAX_GRAPHS; graph++)
        forget(tape, graph);
}
