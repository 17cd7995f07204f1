#include "text/tool_format.h"

#include "text/grammar/reply_grammar.h"

#define TOOL_CALL_TAGS (MARKER_BIT(MARKER_TOOL_CALL) | MARKER_BIT(MARKER_TOOL_CALL_END))

/* The names are those of vLLM's --tool-call-parser. A harmony call is a whole message, which parse/harmony.c reads. */
const struct tool_format tool_formats[] = {
    { "openai", .detect = HARMONY_MARKERS, .grammar = grammar_harmony_call },
    { "qwen3_coder", .detect = MARKER_BIT(MARKER_FUNCTION), .prefix = "<function=", .parse = xml_call_read,
      .grammar = grammar_xml_calls, .argument_tags = "</parameter>|<parameter=|</function>" },
    { "granite", .detect = MARKER_BIT(MARKER_GRANITE_CALL), .implies = TOOL_CALL_TAGS, /* Granite 3.1 writes either */
      .openers = MARKER_BIT(MARKER_GRANITE_CALL), .grammar = grammar_granite_calls },
    { "hermes", .detect = TOOL_CALL_TAGS, .implies = TOOL_CALL_TAGS, .openers = MARKER_BIT(MARKER_TOOL_CALL),
      .grammar = grammar_hermes_calls },
    { "llama3_json", .openers = MARKER_BIT(MARKER_LLAMA_CALL), .grammar = grammar_llama_call },
};
const size_t tool_format_count = COUNT(tool_formats);

const struct tool_format *tool_format_of(const struct chat_format *format)
{
    const struct tool_format *row = tool_formats;
    while (row->detect && !(row->detect & format->markers))
        row++;
    return row;
}
