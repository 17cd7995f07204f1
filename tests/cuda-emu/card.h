/* card.h: the emulated card is a second process of the same program, which obeys commands from a socket.
 *
 * So neither side can touch the other's memory, at no cost to a launch, and a fault ends the card but not the host. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdint.h>

namespace emu
{

/* Both processes reserve these addresses, and only the card puts memory there. */
#ifdef EMU_THREAD_SANITIZER
constexpr uintptr_t DEVICE_START = 0x10'0000'0000; /* it leaves programs few */
#else
constexpr uintptr_t DEVICE_START = 0x2000'0000'0000;
#endif
constexpr size_t DEVICE_SPAN = size_t{ 384 } << 30;
constexpr size_t GRANULE = 64 << 10; /* whole pages on any host */
constexpr size_t ALLOCATION_ALIGNMENT = 256;

/* The limits of sm_86. */
constexpr unsigned MAX_THREADS = 1024;
constexpr size_t DEFAULT_SHARED = 48 << 10, MAX_SHARED = 99 << 10, MAX_ARGUMENT = 4096;

constexpr char CARD_NAME[] = "cuda-emu-card"; /* the argv[0] that makes a process the card */
constexpr int CARD_SOCKET = 3;
constexpr int EXIT_TO_ERROR = 600; /* added to the card's exit status, it gives the fault's code */

/* What KERNEL_ENTRY points to. */
struct Entry {
    static constexpr uint64_t MAGIC = 0x6c656e72656b;
    uint64_t magic;
    void (*invoke)(const void *argument);
    const char *(*signature)();
    size_t argument_size;
};

enum class Verb { MAP, UNMAP, WRITE, READ, COPY, FILL, LAUNCH, FAIL, FINISH };

/* WRITE and LAUNCH are followed by `size` bytes. READ is answered by as many, and FINISH by one. */
struct Command {
    Verb verb;
    char *to;
    const char *from;
    size_t size;
    int byte;
    ptrdiff_t entry; /* from `origin`, since the two processes are loaded at different addresses */
    dim3 grid;
    unsigned threads;
    size_t shared;
    bool overlaps; /* a programmatic dependent launch */
};

extern const char origin;

constexpr size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

inline bool on_device(const void *pointer)
{
    return (uintptr_t)pointer - DEVICE_START < DEVICE_SPAN;
}

/* For both sides. */
bool reserve_device_addresses();
bool send_all(int socket, const void *bytes, size_t size);
bool receive_all(int socket, void *bytes, size_t size);
void poison(void *start, size_t size);
bool still_poisoned(const void *start, size_t size);

/* For the card alone. */
void run_grid(const Command &launch, const void *argument);
void describe_place(char *text, size_t size); /* the kernel, block and thread that are running */
void catch_faults();
[[noreturn]] void leave(int status);
[[noreturn]] void fault(cudaError_t error, const char *format, ...) __attribute__((format(printf, 2, 3)));

} // namespace emu
