#include "base/part_name.h"

#include "proto/util/mem.h"

#include <fnmatch.h>

#define FIVE_DIGITS "[0-9][0-9][0-9][0-9][0-9]"

struct part_name part_name_parse(const char *name)
{
    struct part_name whole = { str_of(name), 1, 1, "" };
    if (fnmatch("*-" FIVE_DIGITS "-of-" FIVE_DIGITS ".[gG][gG][uU][fF]", name, 0) != 0)
        return whole;
    const char *end = name + whole.stem.size, *numbers = end - strlen("-00001-of-00003.gguf");
    struct part_name part = { { name, (size_t)(numbers - name) },
                              (int)strtol(numbers + strlen("-"), NULL, 10),
                              (int)strtol(numbers + strlen("-00001-of-"), NULL, 10),
                              end - strlen(".gguf") };
    return part.number >= 1 && part.number <= part.count ? part : whole;
}

char *part_name_of(const struct part_name *part, int number)
{
    if (!*part->suffix)
        return xstrndup(part->stem.at, part->stem.size);
    return xformat("%.*s-%05d-of-%05d%s", STR_ARGS(part->stem), number, part->count, part->suffix);
}

bool part_name_is_auxiliary(const char *name)
{
    const char *base = basename(name);
    return *base == '.' || strcasestr(base, "mmproj") || starts_with_nocase(base, "imatrix") ||
           strcasestr(base, ".imatrix.");
}
