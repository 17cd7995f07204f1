#include "kernels/cuda/runtime/launch_list.h"

#include "kernels/cuda/runtime/copy.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* A kernel gets PLAIN_SHARED_BYTES without opting in. Fewer launches than MIN_GRAPH_LAUNCHES are not worth a graph. */
enum { PLAIN_SHARED_BYTES = 48 << 10, OPERATION_BYTES = 16 << 10, MIN_GRAPH_LAUNCHES = 4 };

struct entry {
    struct launch launch;
    uint32_t words;
    uint32_t overlaps;
    uint64_t arguments[];
};

bool launch_list_has_room(const struct launch_list *list)
{
    return list->size + OPERATION_BYTES <= LAUNCH_LIST_BYTES;
}

static struct entry *entry_at(struct launch_list *list, size_t offset)
{
    return (struct entry *)((char *)list->words + offset);
}

static size_t entry_bytes(size_t words)
{
    return sizeof(struct entry) + words * sizeof(uint64_t);
}

static void allow_shared_memory(struct launch_list *list, const struct kernel *kernel)
{
    for (int i = 0; i < list->large_shared_count; i++)
        if (list->large_shared[i] == kernel)
            return;
    if (CALL(list->fault, cudaFuncSetAttribute, kernel->entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
             MAX_SHARED_BYTES) &&
        list->large_shared_count < MAX_LARGE_SHARED_KERNELS)
        list->large_shared[list->large_shared_count++] = kernel;
}

void launch_list_add(struct launch_list *list, struct launch launch, const void *arguments, size_t size)
{
    if (launch.shared > PLAIN_SHARED_BYTES)
        allow_shared_memory(list, launch.kernel);
    size_t words = howmany(size, sizeof(uint64_t));
    assert(list->size + entry_bytes(words) <= LAUNCH_LIST_BYTES);
    struct entry *entry = memset(entry_at(list, list->size), 0, entry_bytes(words));
    *entry = (struct entry){ launch, words, list->overlaps && list->launches > 0 && !list->last_copied };
    list->last_copied = launch.kernel == &copy_kernel || launch.kernel == &upload_kernel;
    memcpy(entry->arguments, arguments, size);
    list->size += entry_bytes(words);
    list->launches++;
}

static bool launch_entry(struct launch_list *list, struct entry *entry)
{
    const struct launch *launch = &entry->launch;
    cudaLaunchAttribute overlap = { .id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                    .val.programmaticStreamSerializationAllowed = 1 };
    cudaLaunchConfig_t config = {
        .gridDim = { launch->x, MAX(launch->y, 1), MAX(launch->z, 1) },
        .blockDim = { launch->kernel->threads, 1, 1 },
        .dynamicSmemBytes = launch->shared,
        .stream = list->stream,
        .attrs = &overlap,
        .numAttrs = entry->overlaps,
    };
    void *arguments[] = { entry->arguments };
    return fault_check(list->fault, cudaLaunchKernelExC(&config, launch->kernel->entry, arguments),
                       launch->kernel->name);
}

static void launch_all(struct launch_list *list)
{
    for (size_t at = 0; at < list->size && !fault_text(list->fault) && launch_entry(list, entry_at(list, at));)
        at += entry_bytes(entry_at(list, at)->words);
}

static void forget(struct launch_list *list, struct graph *graph)
{
    if (graph->exec)
        fault_check(list->fault, cudaGraphExecDestroy(graph->exec), "cudaGraphExecDestroy");
    free(graph->words);
    *graph = (struct graph){ 0 };
}

/* Captures the list as a graph, unless memory is short. The capture does not stop other threads from using CUDA. */
static void build(struct launch_list *list, struct graph *graph)
{
    cudaGraph_t captured = NULL;
    if (!CALL(list->fault, cudaStreamBeginCapture, list->stream, cudaStreamCaptureModeThreadLocal))
        return;
    launch_all(list);
    if (!fault_check_alloc(list->fault, cudaStreamEndCapture(list->stream, &captured), "cudaStreamEndCapture"))
        return;
    cudaGraphExec_t exec;
    if (CALL_ALLOC(list->fault, cudaGraphInstantiateWithFlags, &exec, captured, 0)) {
        graph->exec = exec;
        list->counts->graphs++;
    }
    fault_check(list->fault, cudaGraphDestroy(captured), "cudaGraphDestroy");
}

static uint64_t hash_of(const struct launch_list *list)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < list->size / sizeof *list->words; i++)
        hash = (hash << 5 | hash >> 59) + list->words[i];
    return hash;
}

/* Returns NULL if the list is new, and then remembers it in place of the least recently sent. */
static struct graph *find_graph(struct launch_list *list)
{
    uint64_t hash = hash_of(list);
    struct graph *oldest = list->graphs;
    for (struct graph *graph = list->graphs; graph < list->graphs + MAX_GRAPHS; graph++) {
        if (graph->hash == hash && graph->size == list->size && memcmp(graph->words, list->words, list->size) == 0) {
            graph->sent_at = ++list->clock;
            return graph;
        }
        oldest = graph->sent_at < oldest->sent_at ? graph : oldest;
    }
    forget(list, oldest);
    void *words = malloc(list->size);
    if (words)
        *oldest = (struct graph){ hash, ++list->clock, memcpy(words, list->words, list->size), list->size };
    return NULL;
}

void launch_list_send(struct launch_list *list)
{
    struct graph *graph = list->launches >= MIN_GRAPH_LAUNCHES ? find_graph(list) : NULL;
    if (graph && !graph->exec)
        build(list, graph);
    if (graph && graph->exec)
        list->counts->replays += CALL(list->fault, cudaGraphLaunch, graph->exec, list->stream);
    else
        launch_all(list);
    list->counts->launches += list->launches;
    list->size = list->launches = 0;
}

void launch_list_done(struct launch_list *list)
{
    for (struct graph *graph = list->graphs; graph < list->graphs + MAX_GRAPHS; graph++)
        forget(list, graph);
}
