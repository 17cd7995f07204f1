/* sanitizer.h: what the emulator tells AddressSanitizer, if it is there. */
#pragma once

#include <stddef.h>

#ifdef EMU_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

namespace emu
{

inline void forbid([[maybe_unused]] const void *start, [[maybe_unused]] size_t size)
{
#ifdef EMU_ADDRESS_SANITIZER
    __asan_poison_memory_region(start, size);
#endif
}

inline void allow([[maybe_unused]] const void *start, [[maybe_unused]] size_t size)
{
#ifdef EMU_ADDRESS_SANITIZER
    __asan_unpoison_memory_region(start, size);
#endif
}

} // namespace emu
