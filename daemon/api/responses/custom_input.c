#include "api/responses/responses.h"

#include <ctype.h>

/* Returns the offset after `{"input": "`, or 0 if the arguments do not begin so. */
static size_t find_start(struct str arguments)
{
    static const char *const tokens[] = { "{", "\"input\"", ":", "\"" };
    size_t at = 0;
    for (size_t i = 0; i < COUNT(tokens); i++) {
        while (at < arguments.size && isspace((unsigned char)arguments.at[at]))
            at++;
        size_t size = strlen(tokens[i]);
        if (!str_is((struct str){ arguments.at + at, MIN(size, arguments.size - at) }, tokens[i]))
            return 0;
        at += size;
    }
    return at;
}

/* The bytes of the character or escape that begins a part of a JSON string. A pair of surrogates counts as one. */
static size_t measure(const char *at, size_t size)
{
    if (*at != '\\')
        return 1;
    if (size < 2 || at[1] != 'u')
        return 2;
    bool is_high_surrogate = size >= 6 && tolower((unsigned char)at[2]) == 'd' && strchr("89abAB", at[3]);
    return is_high_surrogate && (size == 6 || at[6] == '\\') && (size <= 7 || at[7] == 'u') ? 12 : 6;
}

static void read_more(struct custom_input *input, struct str arguments)
{
    size_t start = input->read ?: find_start(arguments), end = start;
    if (!start)
        return;
    while (end < arguments.size && arguments.at[end] != '"' &&
           measure(arguments.at + end, arguments.size - end) <= arguments.size - end)
        end += measure(arguments.at + end, arguments.size - end);
    AUTO_FREE char *quoted = xformat("\"%.*s\"", (int)(end - start), arguments.at + start);
    AUTO(json_object) *piece = NULL;
    struct err ignored;
    if (json_parse(str_of(quoted), &piece, &ignored) == 0)
        buf_add(&input->text, json_str(piece));
    input->read = end;
}

/* A model may write other parameters first, or no `input` at all. The tool then gets the arguments as they are, and can
 * say what is wrong with them. */
void custom_input_update(struct custom_input *input, struct str arguments, bool complete)
{
    read_more(input, arguments);
    if (input->read || !complete)
        return;
    AUTO(json_object) *parsed = NULL;
    struct err ignored;
    bool found = json_parse(arguments, &parsed, &ignored) == 0 && json_is_string(json_get(parsed, "input"));
    buf_add(&input->text, found ? json_str(json_get(parsed, "input")) : arguments);
}
