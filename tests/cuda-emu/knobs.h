/* knobs.h: how a test sets up the emulated machine. README.md lists the variables. */
#pragma once

#include <stddef.h>

namespace emu
{

struct Knobs {
    size_t memory, context_bytes;
    int processors;
    int driver; /* the driver's version; 0 for none */
    bool no_device, no_context, integrated, unsupported_ptx, wrong_arithmetic, reversed, dry;
    const char *absent_file, *taken_file, *fault_file, *log_file;
};

const Knobs &knobs();

bool card_is_absent();
size_t taken_by_others();
bool fault_wanted(); /* true once for each time that the file is made */
void log_event(const char *word);

} // namespace emu
