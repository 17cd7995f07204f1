/* own_formats.h: models with a syntax of calls of their own, for the tests and the fuzzer. Each has a small template,
 * and a reply with the same two calls, as llama.cpp's parser for that model takes them. */
#pragma once

#include "tests/unit/tokenizer_of_text.h"

#include "text/chat/format.h"

/* `f` is the function of the call `c`. */
#define OWN_TEMPLATE(open, call, separator, close)                                                                 \
    "{{ tools | tojson }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% if m.tool_calls %}{{ '' }}" open \
    "{% for c in m.tool_calls %}{% set f = c.function %}{{ '' }}" call "{% if not loop.last %}{{ '' }}" separator  \
    "{% endif %}{% endfor %}{{ '' }}" close "{% endif %}<|stop|>{% endfor %}"
#define OWN_PAIRS(pair) "{% for k, v in f.arguments.items() %}{{ '' }}" pair "{% endfor %}{{ '' }}"
#define OWN_BARE "{{ v if v is string else v | tojson }}"
#define OWN_JSON "{{ f.arguments | tojson }}"

#define OWN_CITY "Köln <b>, {x}"
#define OWN_HOURS "[1, {\"a\": true, \"b\": \"c\"}]"
#define OWN_ARGUMENTS "{\"city\": \"" OWN_CITY "\", \"days\": 3, \"hours\": " OWN_HOURS "}"
#define OWN_OUTCOME "[forecast " OWN_ARGUMENTS "][clock {}]"
#define OWN_TAGS(open, string, other, close) \
    open "city" string OWN_CITY close open "days" other "3" close open "hours" other OWN_HOURS close

struct own_format {
    const char *name, *template, *reply;
    const char *specials; /* the model's special tokens, with spaces between */
};

// clang-format off
static const struct own_format own_formats[] = {
    { "gemma4",
      "{% macro show(v) %}{% if v is string %}<|\"|>{{ v }}<|\"|>{% elif v is mapping %}{{ '{' }}{% for k, w in v.items() %}"
      "{{ k }}:{{ show(w) }}{{ '' if loop.last else ',' }}{% endfor %}}{% elif v is iterable %}[{% for w in v %}{{ show(w) }}"
      "{{ '' if loop.last else ',' }}{% endfor %}]{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
      OWN_TEMPLATE("", "<|tool_call>call:{{ f.name }}{{ show(f.arguments) }}<tool_call|>", "", "<|tool_response>"),
      "<|tool_call>call:forecast{city:<|\"|>" OWN_CITY "<|\"|>,days:3,hours:[1,{a:true,b:<|\"|>c<|\"|>}]}<tool_call|>"
      "<|tool_call>call:clock{}<tool_call|><|tool_response>",
      "<|tool_call> <tool_call|> <|\"|> <|tool_response>" },
    { "glm",
      OWN_TEMPLATE("", "\n<tool_call>{{ f.name }}\n" OWN_PAIRS("<arg_key>{{ k }}</arg_key>\n<arg_value>" OWN_BARE "</arg_value>\n") "</tool_call>", "", ""),
      "<tool_call>forecast\n" OWN_TAGS("<arg_key>", "</arg_key>\n<arg_value>", "</arg_key><arg_value>", "</arg_value>\n") "</tool_call>\n<tool_call>clock</tool_call>",
      "<tool_call> </tool_call> <arg_key> </arg_key> <arg_value> </arg_value>" },
    { "mistral-list",
      OWN_TEMPLATE("[TOOL_CALLS][", "{\"name\": \"{{ f.name }}\", \"arguments\": " OWN_JSON ", \"id\": \"{{ c.id }}\"}", ", ", "]"),
      "[TOOL_CALLS][{\"name\": \"forecast\", \"arguments\": " OWN_ARGUMENTS ", \"id\": \"a1B2c3D4e\"}, {\"name\": \"clock\", \"arguments\": {}}]",
      "[TOOL_CALLS]" },
    { "mistral-ids",
      OWN_TEMPLATE("", "[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]" OWN_JSON, "", ""),
      "[TOOL_CALLS]forecast[CALL_ID]a1B2c3D4e[ARGS]" OWN_ARGUMENTS "[TOOL_CALLS]clock[CALL_ID]f5G6h7I8j[ARGS]{}",
      "[TOOL_CALLS] [CALL_ID] [ARGS]" },
    { "deepseek-r1",
      OWN_TEMPLATE("<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{{ f.name }}\n```json\n" OWN_JSON "\n```<｜tool▁call▁end｜>", "\n", "<｜tool▁calls▁end｜>"),
      "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>forecast\n```json\n" OWN_ARGUMENTS "\n```<｜tool▁call▁end｜>\n"
      "<｜tool▁call▁begin｜>function<｜tool▁sep｜>clock\n```json\n{}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
      "<｜tool▁calls▁begin｜> <｜tool▁call▁begin｜> <｜tool▁sep｜> <｜tool▁call▁end｜> <｜tool▁calls▁end｜>" },
    { "deepseek-v3.1",
      OWN_TEMPLATE("<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>{{ f.name }}<｜tool▁sep｜>" OWN_JSON "<｜tool▁call▁end｜>", "", "<｜tool▁calls▁end｜>"),
      "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>forecast<｜tool▁sep｜>" OWN_ARGUMENTS "<｜tool▁call▁end｜>"
      "<｜tool▁call▁begin｜>clock<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
      "<｜tool▁calls▁begin｜> <｜tool▁call▁begin｜> <｜tool▁sep｜> <｜tool▁call▁end｜> <｜tool▁calls▁end｜>" },
    { "deepseek-dsml",
      OWN_TEMPLATE("\n\n<｜DSML｜function_calls>\n", "<｜DSML｜invoke name=\"{{ f.name }}\">\n"
                   OWN_PAIRS("<｜DSML｜parameter name=\"{{ k }}\" string=\"{{ (v is string) | tojson }}\">" OWN_BARE "</｜DSML｜parameter>\n")
                   "</｜DSML｜invoke>\n", "", "</｜DSML｜function_calls>"),
      "<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"forecast\">\n"
      OWN_TAGS("<｜DSML｜parameter name=\"", "\" string=\"true\">", "\" string=\"false\">", "</｜DSML｜parameter>\n")
      "</｜DSML｜invoke>\n<｜DSML｜invoke name=\"clock\">\n</｜DSML｜invoke>\n</｜DSML｜function_calls>",
      "｜DSML｜" },
    { "minimax-m1",
      OWN_TEMPLATE("<tool_calls>\n", "{\"name\": \"{{ f.name }}\", \"arguments\": " OWN_JSON "}\n", "", "</tool_calls>"),
      "<tool_calls>\n{\"name\": \"forecast\", \"arguments\": " OWN_ARGUMENTS "}\n{\"name\": \"clock\", \"arguments\": {}}\n</tool_calls>",
      "<tool_calls> </tool_calls>" },
    { "minimax-m2",
      OWN_TEMPLATE("<minimax:tool_call>\n", "<invoke name=\"{{ f.name }}\">\n" OWN_PAIRS("<parameter name=\"{{ k }}\">" OWN_BARE "</parameter>\n") "</invoke>\n", "", "</minimax:tool_call>"),
      "<minimax:tool_call>\n<invoke name=\"forecast\">\n" OWN_TAGS("<parameter name=\"", "\">", "\">", "</parameter>\n")
      "</invoke>\n<invoke name=\"clock\">\n</invoke>\n</minimax:tool_call>",
      "<minimax:tool_call> </minimax:tool_call>" },
    { "nemotron-v2",
      OWN_TEMPLATE("<TOOLCALL>[", "{\"name\": \"{{ f.name }}\", \"arguments\": " OWN_JSON "}", ", ", "]</TOOLCALL>"),
      "<TOOLCALL>[{\"name\": \"forecast\", \"arguments\": " OWN_ARGUMENTS "}, {\"name\": \"clock\", \"arguments\": {}}]</TOOLCALL>",
      "<TOOLCALL> </TOOLCALL>" },
    { "cohere",
      OWN_TEMPLATE("<|START_ACTION|>[", "\n  {\"tool_call_id\": \"{{ loop.index0 }}\", \"tool_name\": \"{{ f.name }}\", \"parameters\": " OWN_JSON "}", ",", "\n]<|END_ACTION|>"),
      "<|START_ACTION|>[\n    {\"tool_call_id\": \"0\", \"tool_name\": \"forecast\", \"parameters\": " OWN_ARGUMENTS "},\n"
      "    {\"tool_call_id\": \"1\", \"tool_name\": \"clock\", \"parameters\": {}}\n]<|END_ACTION|>",
      "<|START_ACTION|> <|END_ACTION|>" },
    { "apertus",
      OWN_TEMPLATE("<|tools_prefix|>[", "{\"{{ f.name }}\": " OWN_JSON "}", ", ", "]<|tools_suffix|>"),
      "<|tools_prefix|>[{\"forecast\": " OWN_ARGUMENTS "}, {\"clock\": {}}]<|tools_suffix|>",
      "<|tools_prefix|> <|tools_suffix|>" },
    { "keywords",
      OWN_TEMPLATE("<|calls|>[", "{{ f.name }}(" OWN_PAIRS("{{ k }}={{ v | tojson }}{{ '' if loop.last else ', ' }}") ")", ", ", "]<|done|>"),
      "<|calls|>[forecast(city=\"" OWN_CITY "\", days=3, hours=" OWN_HOURS "), clock()]<|done|>",
      "<|calls|> <|done|>" },
    { "minicpm",
      "{# <![CDATA[ #}" OWN_TEMPLATE("", "<function name=\"{{ f.name }}\">" OWN_PAIRS("<param name=\"{{ k }}\">{{ v }}</param>") "</function>", "\n", ""),
      "<function name=\"forecast\">" OWN_TAGS("<param name=\"", "\">", "\">", "</param>") "</function>\n<function name=\"clock\"></function>",
      "<function </function> <param </param>" },
    /* The rest are listed in tool_format.c, so their templates need only the sign. */
    { "lfm", "<|tool_call_start|>",
      "<|tool_call_start|>[forecast(city=\"" OWN_CITY "\", days=3, hours=" OWN_HOURS "), clock()]<|tool_call_end|>",
      "<|tool_call_start|> <|tool_call_end|>" },
    { "kimi-k2", "<|tool_call_argument_begin|>",
      "<|tool_calls_section_begin|><|tool_call_begin|>functions.forecast:0<|tool_call_argument_begin|>" OWN_ARGUMENTS "<|tool_call_end|>"
      "<|tool_call_begin|>functions.clock:11<|tool_call_argument_begin|>{}<|tool_call_end|><|tool_calls_section_end|>",
      "<|tool_calls_section_begin|> <|tool_call_begin|> <|tool_call_argument_begin|> <|tool_call_end|> <|tool_calls_section_end|>" },
    { "kimi-k3", "<|end_of_msg|> <|close|>think<|sep|> <|open|>response<|sep|>",
      "<|open|>response<|sep|><|close|>response<|sep|><|open|>tools<|sep|><|open|>call tool=\"forecast\" index=\"1\"<|sep|>"
      OWN_TAGS("<|open|>argument key=\"", "\" type=\"string\"<|sep|>", "\" type=\"number\"<|sep|>", "<|close|>argument<|sep|>")
      "<|close|>call<|sep|><|open|>call tool=\"clock\" index=\"2\"<|sep|><|close|>call<|sep|><|close|>tools<|sep|><|close|>message<|sep|>",
      "<|open|> <|close|> <|sep|>" },
    { "muse", "to=self <|eom|> <atem:invoke",
      " to=forecast<|message|><atem:function_calls>\n<atem:invoke name=\"forecast\">\n"
      OWN_TAGS("<atem:parameter name=\"", "\">", "\">", "</atem:parameter>\n") "</atem:invoke>\n</atem:function_calls><|eom|>"
      "<|start|>assistant to=clock<|message|><atem:function_calls>\n<atem:invoke name=\"clock\">\n</atem:invoke>\n</atem:function_calls>",
      "<|message|> <|eom|> <|start|>" },
};
// clang-format on

/* A token for each byte, whose id is the byte; then one that ends a reply; and then the special ones. */
static inline struct tokenizer *own_tokenizer(const char *specials)
{
    AUTO(json_object) *file =
        json_tokener_parse("{'decoder': {'type': 'ByteFallback'}, 'model': {'type': 'BPE', 'merges': []}}");
    struct json_object *vocabulary = json_add_object(json_get(file, "model"), "vocab");
    struct json_object *added = json_add_array(file, "added_tokens");
    int id = 0;
    for (; id <= 256; id++) {
        AUTO_FREE char *spelling = id < 256 ? xformat("<0x%02X>", id) : xstrdup("<end>");
        json_set_integer(vocabulary, spelling, id);
    }
    for (size_t size; (size = strcspn(specials, " ")) > 0; specials += size + (specials[size] == ' ')) {
        struct json_object *token = json_set(NULL, "content", json_from_str((struct str){ specials, size }));
        json_object_array_add(added, json_set_flag(json_set_integer(token, "id", id++), "special", true));
    }
    struct tokenizer *tokenizer;
    struct err err;
    if (tokenizer_of_text(str_of(json_as_text(file)), &tokenizer, &err) < 0)
        abort();
    return tokenizer;
}

static inline struct chat_format own_chat_format(const char *source, const struct tokenizer *tokenizer)
{
    AUTO(chat_template) *template = NULL;
    struct err err;
    if (chat_template_replace(NULL, str_of(source), &template, &err) < 0)
        abort();
    return chat_format_of(template, tokenizer, true, NULL);
}
