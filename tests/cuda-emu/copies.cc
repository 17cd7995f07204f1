/* copies.cc: cp.async, in its worst case: the target is poisoned at once, and filled only when the thread waits. */
#include "threads.h"

#include <vector>

namespace emu
{
namespace
{

constexpr size_t CHUNK = 16;

struct Copy {
    void *to;
    const void *from; /* null for zeros */
    size_t group;
};

struct Copies {
    std::vector<Copy> pending;
    size_t committed; /* groups */
};

Copies &own_copies()
{
    static Copies all[MAX_THREADS];
    return all[running->index.x];
}

} // namespace

void start_copy(void *to, const void *from, bool wanted)
{
    check_shared_chunk(to, "cp.async");
    if (!on_device(from))
        fault(cudaErrorIllegalAddress, "cp.async from %p, which is not the device's", from);
    if ((uintptr_t)from % CHUNK)
        fault(cudaErrorMisalignedAddress, "cp.async from misaligned address %p", from);
    (void)*(const volatile char *)from; /* the address must be valid even for zeros */
    poison(to, CHUNK);
    Copies &copies = own_copies();
    copies.pending.push_back({ to, wanted ? from : nullptr, copies.committed });
}

void commit_copies()
{
    own_copies().committed++;
}

void await_copies(size_t pending_groups)
{
    static const char zeros[CHUNK] = {};
    Copies &copies = own_copies();
    auto copy = copies.pending.begin();
    for (; copy != copies.pending.end() && copy->group + pending_groups < copies.committed; ++copy)
        memcpy(copy->to, copy->from ? copy->from : zeros, CHUNK);
    copies.pending.erase(copies.pending.begin(), copy);
}

void forget_copies()
{
    own_copies().pending.clear();
}

} // namespace emu
