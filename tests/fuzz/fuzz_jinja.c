/* The input is a template. Whatever it renders must be UTF-8, with a mark for each byte. */
#include "text/jinja/jinja.h"

static const char conversation[] =
    "{'messages': [{'role': 'user', 'content': ' h\\u00e9 <b>\\n'}, {'role': 'assistant', 'tool_calls': [{'function': "
    "{'name': 'f', 'arguments': {'a': [1, 2.5, null, true, 18446744073709551615]}}}]}], 'tools': null}";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(jinja) *template = NULL;
    struct err err;
    if (jinja_parse((struct str){ (const char *)data, size }, &template, &err) < 0)
        return 0;

    AUTO(json_object) *variables = json_tokener_parse(conversation);
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf literal = { 0 };
    if (jinja_render(template, variables, 0, NULL, &text, &literal, &err) == 0 &&
        (literal.size != text.size || str_valid_utf8(buf_str(&text)) != text.size))
        abort();
    return 0;
}
