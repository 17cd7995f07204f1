/* Any text that parses as a name has a usual form that parses to itself. */
#include "proto/util/mem.h"
#include "store/name.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    struct name name, again;
    struct err err;
    if (name_parse(text, &name, &err) == 0 &&
        (name_parse(name.canonical, &again, &err) < 0 || strcmp(name.canonical, again.canonical) != 0))
        abort();
    return 0;
}
