/* card.cc: the card's process, its memory and its loop. */
#include "card.h"

#include "sanitizer.h"

#include <errno.h>
#include <map>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <thread>
#include <unistd.h>

namespace emu
{

const char origin = 0;

static void *map_fixed(void *start, size_t size, int protection, int flags)
{
    return mmap(start, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
}

bool reserve_device_addresses()
{
    void *start = (void *)DEVICE_START; // NOLINT(performance-no-int-to-ptr)
    return map_fixed(start, DEVICE_SPAN, PROT_NONE, 0) == start;
}

bool send_all(int socket, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = send(socket, (const char *)bytes + done, size - done, MSG_NOSIGNAL);
        if (count < 0 && errno != EINTR)
            return false;
        done += count < 0 ? 0 : count;
    }
    return true;
}

bool receive_all(int socket, void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = recv(socket, (char *)bytes + done, size - done, MSG_WAITALL);
        if (count == 0 || (count < 0 && errno != EINTR))
            return false;
        done += count < 0 ? 0 : count;
    }
    return true;
}

/* Not a number in any float format, and far out of range as an index or an address. */
constexpr uint16_t POISON = 0x7fff;

/* Both take whole, aligned pairs of bytes. */
__attribute__((no_sanitize("address", "undefined"))) void poison(void *start, size_t size)
{
    for (size_t i = 0; i < size / 2; i++)
        ((uint16_t *)start)[i] = POISON;
}

__attribute__((no_sanitize("address", "undefined"))) bool still_poisoned(const void *start, size_t size)
{
    uint16_t changed = 0;
    for (size_t i = 0; i < size / 2; i++)
        changed |= ((const uint16_t *)start)[i] ^ POISON;
    return !changed;
}

namespace
{

/* An allocation ends as near to unmapped pages as its alignment allows. The gap, and a few bytes before the allocation,
 * are checked for writes. */
class Memory
{
  public:
    void map(char *start, size_t size)
    {
        size_t before = (uintptr_t)start % GRANULE, whole = round_up(before + size, GRANULE);
        if (map_fixed(start - before, whole, PROT_READ | PROT_WRITE, MAP_FIXED) == MAP_FAILED)
            fault(cudaErrorLaunchFailure, "the host cannot map %zu bytes", size);
        madvise(start - before, whole, MADV_HUGEPAGE);
        poison(start - margin(start), whole - before + margin(start));
        forbid(start - before, before);
        forbid(start + size, whole - before - size);
        sizes[start] = size;
    }

    void unmap(char *start, size_t size)
    {
        size_t before = (uintptr_t)start % GRANULE, whole = round_up(before + size, GRANULE);
        check(start, size);
        allow(start - before, before);
        allow(start + size / 8 * 8, whole - before - size / 8 * 8);
        map_fixed(start - before, whole, PROT_NONE, MAP_FIXED);
        sizes.erase(start);
    }

    void check_all() const
    {
        for (const auto &[start, size] : sizes)
            check(start, size);
    }

  private:
    std::map<char *, size_t> sizes;

    static size_t margin(const char *start)
    {
        return (uintptr_t)start % GRANULE ? 64 : 0;
    }

    static void check(const char *start, size_t size)
    {
        size_t even = round_up(size, 2);
        if (!still_poisoned(start - margin(start), margin(start)) ||
            !still_poisoned(start + even, round_up(size, ALLOCATION_ALIGNMENT) - even))
            fault(cudaErrorIllegalAddress, "a write fell just outside the %zu bytes at %p", size, start);
    }
};

/* Returns false when the host has exited. */
bool execute(const Command &command, Memory &memory)
{
    alignas(128) static char argument[MAX_ARGUMENT];
    switch (command.verb) {
    case Verb::MAP:
        memory.map(command.to, command.size);
        break;
    case Verb::UNMAP:
        memory.unmap(command.to, command.size);
        break;
    case Verb::WRITE:
        return receive_all(CARD_SOCKET, command.to, command.size);
    case Verb::READ:
        return send_all(CARD_SOCKET, command.from, command.size);
    case Verb::COPY:
        memcpy(command.to, command.from, command.size);
        break;
    case Verb::FILL:
        memset(command.to, command.byte, command.size);
        break;
    case Verb::LAUNCH:
        if (!receive_all(CARD_SOCKET, argument, command.size))
            return false;
        run_grid(command, argument);
        break;
    case Verb::FAIL:
        fault(cudaErrorLaunchFailure, "CUDA_EMU_FAULT_FILE asked for a fault");
    case Verb::FINISH:
        memory.check_all();
        return send_all(CARD_SOCKET, "", 1);
    }
    return true;
}

/* Even a kernel that never ends must not outlive the host. */
void end_with_host()
{
    pollfd hangup = { CARD_SOCKET, POLLRDHUP, 0 };
    while (poll(&hangup, 1, -1) < 1)
        ;
    leave(0);
}

/* The C library passes constructors the arguments of main(), which the card never reaches. */
__attribute__((constructor)) void card_main(int count, char **arguments)
{
    if (count != 1 || strcmp(arguments[0], CARD_NAME) != 0)
        return;
    prctl(PR_SET_NAME, CARD_NAME);
    closefrom(CARD_SOCKET + 1);
    for (int meant_for_host : { SIGINT, SIGTERM, SIGHUP })
        signal(meant_for_host, SIG_IGN);
    std::thread(end_with_host).detach();
    catch_faults();
    if (!reserve_device_addresses())
        fault(cudaErrorLaunchFailure, "the card's addresses are taken");
    Memory memory;
    Command command;
    while (receive_all(CARD_SOCKET, &command, sizeof command) && execute(command, memory))
        ;
    leave(0);
}

} // namespace
} // namespace emu
