/* link.cc: starts and stops the card's process, and gives it the work that someone waits for. */
#include "knobs.h"
#include "runtime.h"

#include <algorithm>
#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace emu
{

static struct sigaction earlier_action;

/* As with a real card this ends the program: the access is tried again, under the earlier handler. */
static void on_host_fault(int number, siginfo_t *info, void * /* context */)
{
    static const char line[] = "cuda-emu: the host touched device memory\n";
    if (on_device(info->si_addr))
        (void)!write(STDERR_FILENO, line, sizeof line - 1);
    sigaction(number, &earlier_action, nullptr);
    if (info->si_code <= 0) /* the signal was sent by a process, so it will not recur by itself */
        raise(number);
}

static bool fence_off_device()
{
    struct sigaction action = {};
    action.sa_sigaction = on_host_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    return reserve_device_addresses() && sigaction(SIGSEGV, &action, &earlier_action) == 0;
}

static const char *own_program()
{
    const char *link = "/proc/self/exe";
    return access(link, X_OK) == 0 ? link : (const char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
}

bool start_card(Context &fresh)
{
    static const bool fenced = fence_off_device();
    if (knobs().dry)
        return fenced;
    int ends[2];
    if (!fenced || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], CARD_SOCKET);
    char *arguments[] = { const_cast<char *>(CARD_NAME), nullptr };
    int error = posix_spawn(&fresh.card, own_program(), &actions, nullptr, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error)
        close(ends[0]);
    fresh.socket = ends[0];
    return !error;
}

/* Returns the process's status, as waitpid() gives it. */
static int end_card(Context &ended)
{
    int status = 0;
    close(ended.socket);
    while (waitpid(ended.card, &status, 0) < 0 && errno == EINTR)
        ;
    ended.card = 0;
    return status;
}

void stop_card(Context &ended)
{
    if (ended.card)
        end_card(ended);
}

static cudaError_t cause_of_death()
{
    int status = end_card(*context), code = WIFEXITED(status) ? WEXITSTATUS(status) + EXIT_TO_ERROR : 0;
    if (code == cudaErrorIllegalAddress || code == cudaErrorMisalignedAddress || code == cudaErrorLaunchFailure)
        return (cudaError_t)code;
    return refuse(cudaErrorLaunchFailure, "the card ended with status %#x, or a copy's host memory is gone", status);
}

static bool send_command(int socket, const Command &command)
{
    return send_all(socket, &command, sizeof command);
}

static bool finish(int socket)
{
    char reply;
    return send_command(socket, { Verb::FINISH }) && receive_all(socket, &reply, 1);
}

static bool perform(int socket, const Task &task)
{
    const Command &command = task.command;
    if (task.stamp) {
        bool alive = finish(socket);
        *task.stamp = Clock::now();
        return alive;
    }
    if (command.verb == Verb::LAUNCH && fault_wanted())
        return send_command(socket, { Verb::FAIL });
    if (!send_command(socket, command))
        return false;
    if (command.verb == Verb::READ)
        return receive_all(socket, command.to, command.size);
    if (command.verb == Verb::WRITE && task.bytes.empty())
        return send_all(socket, command.from, command.size);
    return send_all(socket, task.bytes.data(), task.bytes.size());
}

/* The caller holds both locks. `state_lock` is released while the card works. */
static void perform_all(Lock &lock, const Tasks &tasks)
{
    std::vector<Command> mappings;
    mappings.swap(context->mappings);
    if (knobs().dry)
        return;
    int socket = context->socket;
    lock.unlock();
    bool alive = std::all_of(mappings.begin(), mappings.end(), [&](auto &one) { return send_command(socket, one); }) &&
                 std::all_of(tasks.begin(), tasks.end(), [&](auto &task) { return perform(socket, *task); }) &&
                 finish(socket);
    lock.lock();
    if (!alive)
        sticky_error = cause_of_death();
}

/* Moves to `tasks` all that comes before the point, in an order that the waits allow. */
static void gather(const Point &point, Tasks &tasks)
{
    Stream &stream = *point.stream;
    while (stream.queued - stream.waiting.size() < point.tasks) {
        std::shared_ptr<const Task> task = std::move(stream.waiting.front());
        stream.waiting.pop_front();
        if (task->awaited.stream)
            gather(task->awaited, tasks);
        else
            tasks.push_back(std::move(task));
    }
}

static bool uses_freed_memory(const std::shared_ptr<const Task> &task)
{
    return std::any_of(task->used.begin(), task->used.end(), [](auto &allocation) { return allocation.expired(); });
}

cudaError_t reach(Lock &lock, const Point &point)
{
    if (!point.stream || point.stream->done >= point.tasks)
        return cudaSuccess;
    lock.unlock();
    Lock card(card_lock);
    lock.lock();
    if (sticky_error)
        return sticky_error;
    if (!context)
        return refuse(cudaErrorIllegalState, "the device was reset while another thread waited for it");

    Tasks tasks;
    gather(point, tasks);
    if (std::any_of(tasks.begin(), tasks.end(), uses_freed_memory))
        return sticky_error = refuse(cudaErrorIllegalAddress, "memory was freed before a copy or fill of it had run");
    perform_all(lock, tasks);
    for (auto entry = context->streams.begin(); entry != context->streams.end();) {
        Stream &stream = *entry->second;
        stream.done = stream.queued - stream.waiting.size();
        entry = stream.destroyed && stream.waiting.empty() ? context->streams.erase(entry) : std::next(entry);
    }
    return sticky_error;
}

void send_mappings(Lock &lock)
{
    if (Lock card(card_lock, std::try_to_lock); card)
        perform_all(lock, {});
}

} // namespace emu
