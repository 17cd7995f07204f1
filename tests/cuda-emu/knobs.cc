/* knobs.cc: reads the environment, the command line and the files that they name. */
#include "knobs.h"

#include <ctype.h>
#include <cuda_runtime_api.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

namespace emu
{

static const char *vram_budget;

__attribute__((constructor)) static void find_vram_budget(int count, char **arguments)
{
    static const char joined[] = "--vram-budget=";
    for (int i = 1; i < count; i++) {
        if (strcmp(arguments[i], "--vram-budget") == 0)
            vram_budget = arguments[i + 1];
        else if (strncmp(arguments[i], joined, strlen(joined)) == 0)
            vram_budget = arguments[i] + strlen(joined);
    }
}

/* Reads a size as the daemon does: 512M and 1.5GiB count in 1024s, 20GB in 1000s. The daemon refuses a bad one. */
static size_t parse_size(const char *text)
{
    static const char units[] = "KMGT";
    char *rest;
    double size = strtod(text, &rest);
    rest += strspn(rest, " ");
    if (const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : nullptr)
        size *= pow(strcasecmp(rest + 1, "B") == 0 ? 1000 : 1024, (double)(unit - units + 1));
    return size >= 0 && size < 0x1p62 ? (size_t)size : 0;
}

static const char *variable(const char *name, const char *otherwise = nullptr)
{
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

static Knobs read_knobs()
{
    Knobs set = {};
    set.memory = parse_size(variable("CUDA_EMU_MEMORY", vram_budget ? vram_budget : "8G"));
    set.context_bytes = parse_size(variable("CUDA_EMU_CONTEXT_BYTES", "0"));
    set.processors = atoi(variable("CUDA_EMU_PROCESSORS", "4"));
    const char *driver = variable("CUDA_EMU_DRIVER");
    set.driver = driver ? atoi(driver) : CUDART_VERSION;
    set.no_device = variable("CUDA_EMU_NO_DEVICE");
    set.no_context = variable("CUDA_EMU_NO_CONTEXT");
    set.integrated = variable("CUDA_EMU_INTEGRATED");
    set.unsupported_ptx = variable("CUDA_EMU_UNSUPPORTED_PTX");
    set.wrong_arithmetic = variable("CUDA_EMU_WRONG_ARITHMETIC");
    set.reversed = strcmp(variable("CUDA_EMU_ORDER", "forward"), "reverse") == 0;
    set.dry = variable("CUDA_EMU_DRY");
    set.absent_file = variable("CUDA_EMU_ABSENT_FILE");
    set.taken_file = variable("CUDA_EMU_TAKEN_FILE");
    set.fault_file = variable("CUDA_EMU_FAULT_FILE");
    set.log_file = variable("CUDA_EMU_LOG_FILE");
    return set;
}

const Knobs &knobs()
{
    static const Knobs set = read_knobs();
    return set;
}

bool card_is_absent()
{
    return knobs().no_device || (knobs().absent_file && access(knobs().absent_file, F_OK) == 0);
}

size_t taken_by_others()
{
    FILE *file = knobs().taken_file ? fopen(knobs().taken_file, "re") : nullptr;
    if (!file)
        return 0;
    char text[64];
    size_t taken = fgets(text, sizeof text, file) ? parse_size(text) : 0;
    fclose(file);
    return taken;
}

bool fault_wanted()
{
    return knobs().fault_file && unlink(knobs().fault_file) == 0;
}

void log_event(const char *word)
{
    if (FILE *file = knobs().log_file ? fopen(knobs().log_file, "ae") : nullptr) {
        fprintf(file, "%s\n", word);
        fclose(file);
    }
}

} // namespace emu
