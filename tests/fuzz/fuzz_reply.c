/* The input is a byte that chooses the rules, and then the text of a reply. Its size chooses the dialect, and whether
 * arguments stream. */
#include "tests/unit/reply_trial.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct json_object *tools;
    if (!tools)
        tools = json_tokener_parse(TRIAL_TOOLS);
    if (size == 0)
        return 0;
    struct reply_rules rules = reply_trial_rules(data[0] | (size / 2 % 8) << 8, tools);
    struct str text = { (const char *)data + 1, size - 1 };
    AUTO_FREE char *whole = reply_trial(&rules, text, size % 2, 0);
    AUTO_FREE char *pieces = reply_trial(&rules, text, size % 2, size);
    assert(strcmp(whole, pieces) == 0);
    return 0;
}
