#include "text/tool_format.h"

#include "text/chat/format.h"

#define TOOL_CALL_TAGS (MARKER_BIT(MARKER_TOOL_CALL) | MARKER_BIT(MARKER_TOOL_CALL_END))

// clang-format off
const struct tool_format common_tool_formats[] = {
    /* The name is in the header of the message, which parse/harmony.c reads. */
    [FORMAT_HARMONY] = { CALL_JSON, .detect = HARMONY_MARKERS },
    [FORMAT_QWEN3_CODER] = { CALL_TAGS,
        { [CALL_OPEN] = "<function=", [NAME_CLOSE] = ">", [CALL_CLOSE] = "</function>",
          [KEY_OPEN] = "<parameter=", [KEY_CLOSE] = ">", [VALUE_CLOSE] = "</parameter>" },
        .lined = true, .detect = MARKER_BIT(MARKER_FUNCTION), .openers = MARKER_BIT(MARKER_TOOL_CALL) },
    [FORMAT_GRANITE] = { CALL_OBJECT, { [NAME_KEY] = "\"name\"" }, .listed = true,
        .detect = MARKER_BIT(MARKER_GRANITE_CALL), .implies = TOOL_CALL_TAGS, /* Granite 3.1 writes either */
        .openers = MARKER_BIT(MARKER_GRANITE_CALL) | MARKER_BIT(MARKER_TOOL_CALL) },
    [FORMAT_HERMES] = { CALL_OBJECT, { [NAME_KEY] = "\"name\"" },
        .detect = TOOL_CALL_TAGS, .implies = TOOL_CALL_TAGS, .openers = MARKER_BIT(MARKER_TOOL_CALL) },
    [FORMAT_LLAMA] = { CALL_OBJECT, { [NAME_KEY] = "\"name\"" }, .single = true,
        .openers = MARKER_BIT(MARKER_LLAMA_CALL) },
};

// NOLINTBEGIN(bugprone-suspicious-missing-comma): a wildcard is joined to the text around it
const struct listed_tool_format listed_tool_formats[] = {
    /* Muse: each call is a message of its own, so the text between two is a header. */
    { "<atem:invoke", { CALL_TAGS,
        { [SECTION_OPEN] = "<atem:function_calls>\n", [SECTION_CLOSE] = "\n</atem:function_calls>",
          [CALL_OPEN] = "<atem:invoke name=\"", [NAME_CLOSE] = "\">\n", [CALL_CLOSE] = "</atem:invoke>",
          [KEY_OPEN] = "<atem:parameter name=\"", [KEY_CLOSE] = "\">", [VALUE_CLOSE] = "</atem:parameter>\n" } } },
    /* Kimi K2: the name is part of the call's id, and most of its templates write only the id that they are given. */
    { "<|tool_call_argument_begin|>", { CALL_JSON,
        { [SECTION_OPEN] = "<|tool_calls_section_begin|>", [SECTION_CLOSE] = "<|tool_calls_section_end|>",
          [CALL_OPEN] = "<|tool_call_begin|>\nfunctions.", [CALL_CLOSE] = "<|tool_call_end|>",
          [NAME_CLOSE] = ":" ANY_NUMBER "\n<|tool_call_argument_begin|>" } } },
    /* Kimi K3: a tag is several tokens, and names the type of each value. */
    { "<|end_of_msg|>", { CALL_TAGS,
        { [SECTION_OPEN] = "<|open|>tools<|sep|>", [SECTION_CLOSE] = "<|close|>tools<|sep|>",
          [CALL_OPEN] = "<|open|>call tool=\"", [CALL_CLOSE] = "<|close|>call<|sep|>",
          [NAME_CLOSE] = "\" index=\"" ANY_NUMBER "\"<|sep|>",
          [KEY_OPEN] = "<|open|>argument key=\"", [VALUE_CLOSE] = "<|close|>argument<|sep|>",
          [KEY_CLOSE] = "\" type=\"" ANY_TYPE "\"<|sep|>", [STRING_KEY_CLOSE] = "\" type=\"string\"<|sep|>" } } },
    /* LFM2: its first templates leave calls to the content. */
    { "<|tool_call_start|>", { CALL_KEYWORDS,
        { [SECTION_OPEN] = "<|tool_call_start|>[", [SECTION_CLOSE] = "]<|tool_call_end|>", [CALL_SEPARATOR] = ", ",
          [NAME_CLOSE] = "(", [CALL_CLOSE] = ")", [KEY_CLOSE] = "=" } } },
    { 0 },
};
// NOLINTEND(bugprone-suspicious-missing-comma)
// clang-format on
