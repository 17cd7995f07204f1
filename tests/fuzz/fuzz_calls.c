/* The input is a byte that chooses a model of own_formats.h, and then its reply, or if the high bit is set a template
 * to learn from. Its size chooses whether the reply is cut, and whether arguments stream. */
#include "tests/unit/own_formats.h"
#include "tests/unit/reply_trial.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct json_object *tools;
    static struct tokenizer *tokenizers[2 * COUNT(own_formats)];
    static struct chat_format formats[COUNT(tokenizers)];
    for (size_t i = 0; i < COUNT(formats) && !tools; i++) {
        tokenizers[i] = own_tokenizer(i % 2 ? own_formats[i / 2].specials : "");
        formats[i] = own_chat_format(own_formats[i / 2].template, tokenizers[i]);
    }
    if (!tools)
        tools = json_tokener_parse(TRIAL_TOOLS);
    if (size == 0)
        return 0;
    size_t model = (data[0] & 127u) % COUNT(formats);
    struct reply_rules rules = { formats[model], .tools = tools, .streams_arguments = size & 2 };
    struct str text = { (const char *)data + 1, size - 1 };
    AUTO(chat_template) *template = NULL;
    struct err err;
    if (data[0] & 128 && chat_template_replace(NULL, text, &template, &err) == 0) {
        rules.format = chat_format_of(template, tokenizers[model], true, NULL);
        text = str_of(own_formats[model / 2].reply);
    }
    AUTO_FREE char *whole = reply_trial(&rules, text, size & 1, 0);
    AUTO_FREE char *pieces = reply_trial(&rules, text, size & 1, size);
    assert(strcmp(whole, pieces) == 0);
    return 0;
}
