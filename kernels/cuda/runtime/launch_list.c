#include "kernels/cuda/runtime/launch_list.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* A kernel gets this much shared memory without asking. A tape shorter than the least is not worth a graph. */
enum { PLAIN_SHARED_BYTES = 48 << 10, OPERATION_BYTES = 16 << 10, MIN_GRAPH_LAUNCHES = 4 };

struct entry {
    struct launch launch;
    size_t words;
    uint64_t arguments[];
};

bool launch_list_has_room(const struct launch_list *launch_list)
{
    return launch_list->size + OPERATION_BYTES <= LAUNCH_LIST_BYTES;
}

static struct entry *entry_at(struct launch_list *launch_list, size_t offset)
{
    return (struct entry *)((char *)launch_list->words + offset);
}

static size_t entry_bytes(size_t words)
{
    return sizeof(struct entry) + words * sizeof(uint64_t);
}

static void allow_shared_memory(struct launch_list *launch_list, const struct kernel *kernel)
{
    for (int i = 0; i < launch_list->large_shared_count; i++)
        if (launch_list->large_shared[i] == kernel)
            return;
    if (CALL(launch_list->fault, cudaFuncSetAttribute, kernel->entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
             MAX_SHARED_BYTES) &&
        launch_list->large_shared_count < MAX_LARGE_SHARED_KERNELS)
        launch_list->large_shared[launch_list->large_shared_count++] = kernel;
}

void launch_list_add(struct launch_list *launch_list, struct launch launch, const void *arguments, size_t size)
{
    if (launch.shared > PLAIN_SHARED_BYTES)
        allow_shared_memory(launch_list, launch.kernel);
    size_t words = howmany(size, sizeof(uint64_t));
    assert(launch_list->size + entry_bytes(words) <= LAUNCH_LIST_BYTES);
    struct entry *entry = memset(entry_at(launch_list, launch_list->size), 0, entry_bytes(words));
    *entry = (struct entry){ launch, words };
    memcpy(entry->arguments, arguments, size);
    launch_list->size += entry_bytes(words);
    launch_list->launches++;
}

static bool launch_entry(struct launch_list *launch_list, struct entry *entry)
{
    const struct launch *launch = &entry->launch;
    dim3 grid = { launch->x, MAX(launch->y, 1), MAX(launch->z, 1) }, block = { launch->kernel->threads, 1, 1 };
    void *arguments[] = { entry->arguments };
    return fault_check(
        launch_list->fault,
        cudaLaunchKernel(launch->kernel->entry, grid, block, arguments, launch->shared, launch_list->stream),
        launch->kernel->name);
}

static void launch_all(struct launch_list *launch_list)
{
    for (size_t at = 0; at < launch_list->size && !fault_text(launch_list->fault) &&
                        launch_entry(launch_list, entry_at(launch_list, at));)
        at += entry_bytes(entry_at(launch_list, at)->words);
}

static void forget(struct launch_list *launch_list, struct graph *graph)
{
    if (graph->exec)
        fault_check(launch_list->fault, cudaGraphExecDestroy(graph->exec), "cudaGraphExecDestroy");
    free(graph->words);
    *graph = (struct graph){ 0 };
}

/* Without the memory for it there is none, and the tape is played as it is. Other threads go on using CUDA. */
static void build(struct launch_list *launch_list, struct graph *graph)
{
    cudaGraph_t captured = NULL;
    if (!CALL(launch_list->fault, cudaStreamBeginCapture, launch_list->stream, cudaStreamCaptureModeThreadLocal))
        return;
    launch_all(launch_list);
    if (!fault_check_alloc(launch_list->fault, cudaStreamEndCapture(launch_list->stream, &captured),
                           "cudaStreamEndCapture"))
        return;
    cudaGraphExec_t exec;
    if (CALL_ALLOC(launch_list->fault, cudaGraphInstantiateWithFlags, &exec, captured, 0)) {
        graph->exec = exec;
        launch_list->counts->graphs++;
    }
    fault_check(launch_list->fault, cudaGraphDestroy(captured), "cudaGraphDestroy");
}

static uint64_t hash_of(const struct launch_list *launch_list)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < launch_list->size / sizeof *launch_list->words; i++)
        hash = (hash << 5 | hash >> 59) + launch_list->words[i];
    return hash;
}

/* NULL if the tape is new, and then it is remembered in place of the one that was sent longest ago. */
static struct graph *find_graph(struct launch_list *launch_list)
{
    uint64_t hash = hash_of(launch_list);
    struct graph *oldest = launch_list->graphs;
    for (struct graph *graph = launch_list->graphs; graph < launch_list->graphs + MAX_GRAPHS; graph++) {
        if (graph->hash == hash && graph->size == launch_list->size &&
            memcmp(graph->words, launch_list->words, launch_list->size) == 0) {
            graph->sent_at = ++launch_list->clock;
            return graph;
        }
        oldest = graph->sent_at < oldest->sent_at ? graph : oldest;
    }
    forget(launch_list, oldest);
    void *words = malloc(launch_list->size);
    if (words)
        *oldest = (struct graph){ hash, ++launch_list->clock, memcpy(words, launch_list->words, launch_list->size),
                                  launch_list->size };
    return NULL;
}

void launch_list_send(struct launch_list *launch_list)
{
    struct graph *graph = launch_list->launches >= MIN_GRAPH_LAUNCHES ? find_graph(launch_list) : NULL;
    if (graph && !graph->exec)
        build(launch_list, graph);
    if (graph && graph->exec)
        launch_list->counts->replays += CALL(launch_list->fault, cudaGraphLaunch, graph->exec, launch_list->stream);
    else
        launch_all(launch_list);
    launch_list->counts->launches += launch_list->launches;
    launch_list->size = launch_list->launches = 0;
}

void launch_list_done(struct launch_list *launch_list)
{
    for (struct graph *graph = launch_list->graphs; graph < launch_list->graphs + MAX_GRAPHS; graph++)
        forget(launch_list, graph);
}
