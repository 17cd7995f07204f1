/* runtime.h: the host's side of the emulator: one context, and the work that waits in it.
 *
 * `state_lock` guards all of it, and is let go while the card works. `card_lock` is held then, and is taken first. */
#pragma once

#include "card.h"

#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <sys/types.h>
#include <thread>
#include <vector>

namespace emu
{

/* Device memory or pinned memory. */
struct Allocation {
    char *start;
    size_t size;
};

using Allocations = std::map<const char *, std::shared_ptr<Allocation>>;
using Clock = std::chrono::steady_clock;

struct Stream;

/* The moment when a stream has finished a given number of tasks. */
struct Point {
    std::shared_ptr<Stream> stream;
    uint64_t tasks;
};

struct Task {
    Command command;
    std::vector<char> bytes;                     /* a kernel's argument, or what was staged from pageable memory */
    std::vector<std::weak_ptr<Allocation>> used; /* the allocations that a copy or a fill uses */
    Point awaited;                               /* if this has a stream, the task only waits */
    std::shared_ptr<Clock::time_point> stamp;    /* if set, it only notes the time */
};

using Tasks = std::vector<std::shared_ptr<const Task>>;

struct Capture {
    std::thread::id owner;
    Tasks tasks;
    bool invalidated;
};

struct Stream {
    std::deque<std::shared_ptr<const Task>> waiting;
    uint64_t queued, done; /* totals of tasks */
    std::unique_ptr<Capture> capture;
    bool destroyed;
};

struct Event {
    bool timed, captured;
    Point point;
    std::shared_ptr<Clock::time_point> stamp;
};

struct Context {
    pid_t card;
    int socket;
    Allocations device, pinned;
    size_t allocated;              /* bytes of the device */
    std::vector<Command> mappings; /* changes of mapping that have not been sent to the card yet */
    std::map<const void *, size_t> shared_limits;
    std::map<cudaStream_t, std::shared_ptr<Stream>> streams;
    std::map<cudaEvent_t, Event> events;
    std::map<cudaGraph_t, Tasks> graphs;
    std::map<cudaGraphExec_t, Tasks> instances;
};

using Lock = std::unique_lock<std::mutex>;

extern std::mutex state_lock, card_lock;
extern Context *context;
extern cudaError_t sticky_error;

/* context.cc */

cudaError_t enter(); /* makes the context if there is none */
cudaError_t remember(cudaError_t error);
cudaError_t refuse(cudaError_t error, const char *format, ...) __attribute__((format(printf, 2, 3)));
void *new_handle(); /* never the same twice, so that a stale handle is detected */

/* Wraps each call that needs a context. */
template <typename Body> cudaError_t call(Body body)
{
    Lock lock(state_lock);
    cudaError_t error = enter();
    return remember(error ? error : body(lock));
}

/* link.cc */

bool start_card(Context &fresh);
void stop_card(Context &ended);
cudaError_t reach(Lock &lock, const Point &point); /* runs what the point depends on, and no more */
void send_mappings(Lock &lock);                    /* unless the card is busy */

/* memory.cc */

std::shared_ptr<Allocation> find_allocation(const Allocations &all, const void *pointer);
void release_pinned(const Allocation &allocation);

/* streams.cc */

std::shared_ptr<Stream> find_stream(cudaStream_t handle); /* null, with a complaint, if there is none */
cudaError_t submit(cudaStream_t handle, Task task);

/* graphs.cc */

cudaError_t invalidate(Capture &capture, cudaError_t error, const char *what);
cudaError_t check_not_capturing(const char *what); /* for calls that a thread may not make while it captures */

} // namespace emu
