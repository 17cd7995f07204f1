/* Each reply is parsed whole, a byte at a time, and cut at random, and must give the same message each way.
 * To keep them legible, JSON here has ` for ". */
#include "proto/util/mem.h"
#include "tests/unit/repeated.h"
#include "tests/unit/reply_trial.h"
#include "tests/unit/support.h"

#define BONN "{`name`: `forecast`, `arguments`: {`city`: `Bonn`}}"
#define CALLED "[forecast {`city`: `Bonn`}]"
#define TAGGED(body) "<tool_call>" body "</tool_call>"
#define XML(parameters) TAGGED("<function=forecast>" parameters "</function>")
#define CITY "<parameter=city>Bonn</parameter>"
#define ANALYSIS "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
#define TO_FORECAST "<|channel|>commentary to=functions.forecast <|constrain|>json<|message|>"

/* The outcome is written (reasoning)content[name arguments], and then $ if the reply ended itself. */
struct example {
    const char *reply, *outcome;
};

static struct json_object *tools;

static char *with_quotes(const char *text)
{
    char *copy = xstrdup(text);
    for (char *at = copy; *at; at++)
        if (strncmp(at, "```", 3) == 0)
            at += 2;
        else if (*at == '`')
            *at = '"';
    return copy;
}

/* Streaming its arguments changes no reply whose calls are all whole. */
static void assert_streams_alike(struct reply_rules rules, const char *text, const char *wanted)
{
    rules.streams_arguments = true;
    AUTO_FREE char *got = reply_trial(&rules, str_of(text), false, 1);
    if (strcmp(got, wanted) != 0)
        fail_msg("%s\n  streamed %s\n  not      %s", text, got, wanted);
}

static void assert_outcome(const struct reply_rules *rules, bool cut, const char *reply, const char *outcome)
{
    AUTO_FREE char *text = with_quotes(reply);
    AUTO_FREE char *wanted = with_quotes(outcome);
    for (uint64_t seed = 0; seed < 12; seed++) {
        AUTO_FREE char *got = reply_trial(rules, str_of(text), cut, seed);
        if (strcmp(got, wanted) != 0)
            fail_msg("%s\n  gave %s\n  not  %s\n  with seed %d", text, got, wanted, (int)seed);
    }
    if (!cut && (strstr(wanted, "[forecast ") || strstr(wanted, "[clock ")))
        assert_streams_alike(*rules, text, wanted);
}

#define assert_examples(rules, cut, ...)                                           \
    do {                                                                           \
        static const struct example examples[] = { __VA_ARGS__ };                  \
        for (size_t i = 0; i < COUNT(examples); i++)                               \
            assert_outcome(&(rules), cut, examples[i].reply, examples[i].outcome); \
    } while (0)

static struct reply_rules tag_rules(struct json_object *offered)
{
    return (struct reply_rules){ TAG_FORMAT, .tools = offered };
}

static struct reply_rules harmony_rules(struct json_object *offered)
{
    return (struct reply_rules){ { HARMONY_MARKERS, HARMONY_MARKERS }, .tools = offered };
}

// clang-format off
TEST(reasoning_is_set_apart)
{
    struct reply_rules rules = tag_rules(NULL);
    assert_examples(rules, false,
        { "<think>\nHm,\n\nwell.\n</think>\n\nGrüß 👋\n", "(Hm,\n\nwell.)Grüß 👋\n" },
        { "<think>Hm.</think> Hi", "(Hm.)Hi" },
        { "\n<think>\n\n</think>\n\n    code", "    code" },
        { " Hi < there <thi", " Hi < there <thi" },
        { " \n", " \n" },
        { "Write <think> and </think>.", "Write <think> and </think>." },
        { "<think><think>Hm.</think></think>Hi", "(Hm.)Hi" },
        { "<think>One.</think><think>Two.</think>Hi", "(One.\nTwo.)Hi" },
        { "</think>\nHi", "Hi" },
        { "<think>Hm </thin", "(Hm </thin)" },
        { "<think>Hm.</think><response>Hi</response>", "(Hm.)Hi" },
        { "Close it with </response>", "Close it with </response>" },
        { "<think>\xf0\x9f</think>\xff", "(\xef\xbf\xbd)\xef\xbf\xbd" },
        { TAGGED(BONN), TAGGED(BONN) });
    rules.start = REPLY_IN_REASONING;
    assert_examples(rules, false,
        { "Hm.\n</think>\nHi", "(Hm.)Hi" },
        { "<think>\nHm.</think>Hi", "(Hm.)Hi" },
        { "Hm.", "(Hm.)" });
    rules = (struct reply_rules){ 0 };
    assert_examples(rules, false, { "<think>Hm.</think> Hi", "<think>Hm.</think> Hi" });
}

TEST(calls_in_json_are_read)
{
    struct reply_rules rules = tag_rules(tools);
    assert_examples(rules, false,
        { "<think>Hm.</think>\n\n" TAGGED("\n" BONN "\n") "\n" TAGGED("{`name`:`clock`}") "\n", "(Hm.)" CALLED "[clock {}]" },
        { "Wait.\n\n" TAGGED(BONN) "\nDone.\n", "Wait.\n\nDone.\n" CALLED },
        { "Wait.\n" TAGGED(BONN), "Wait." CALLED },
        { "<|tool_call|>[" BONN ", " BONN "]", CALLED CALLED },
        { "<|python_tag|>{`name`: `forecast`, `parameters`: {`city`: `Bonn`}}; " BONN, CALLED CALLED },
        { " " BONN, CALLED },
        { "[" BONN "]", CALLED },
        { "```json\n" BONN "\n```", CALLED },
        { "{`type`: `function`, `function`: " BONN "}", CALLED },
        { "[{`id`: `a1`, `type`: `function`, `function`: " BONN "}]", CALLED },
        { TAGGED("{`name`: `clock`, `id`: `a1`}"), "[clock {`id`: `a1`}]" },
        { TAGGED("{`name`: `unheard_of`, `arguments`: {}}"), "[unheard_of {}]" },
        { TAGGED("{`name`: `clock`, `arguments`: {`a`: `</tool_call></think><tool_call>`}}"),
          "[clock {`a`: `</tool_call></think><tool_call>`}]" },
        { TAGGED("{`name`:`clock`,`arguments`:{`a`:[123456789012345678901234567890,-1.50e+3,[],{},`\\u00e9\\``]}}"),
          "[clock {`a`: [123456789012345678901234567890, -1.50e+3, [], {}, `\\u00e9\\``]}]" });
}

TEST(slips_in_json_are_mended)
{
    struct reply_rules rules = tag_rules(tools);
    assert_examples(rules, false,
        { "<tool_call>" BONN, CALLED },
        { "<tool_call>" BONN "<tool_call>" BONN "<tool_call>", CALLED CALLED },
        { "<|tool_call|><tool_call>" TAGGED(BONN) "</tool_call>", CALLED },
        { TAGGED(BONN "}"), CALLED },
        { TAGGED("```json\n" BONN "\n```"), CALLED },
        { TAGGED("{`name`: `forecast`, `arguments`: {`city`: `Bonn`}\n"), CALLED },
        { "<|tool_call|>[{`name`: `forecast`, `arguments`: {`city`: `Bonn`}]", CALLED },
        { TAGGED("{`arguments`: `{\\`city\\`: \\`Bonn\\`}`, `name`: `functions.forecast`}"), CALLED },
        { TAGGED("{`name`: `forecast`, `city`: `Bonn`}"), CALLED },
        { TAGGED("{`name`: `clock`, `arguments`: null}"), "[clock {}]" },
        { TAGGED("{'name': 'clock', 'arguments': {a: [True, None,], 'b': 'it\\'s `\\d`\n\x01',}}"),
          "[clock {`a`: [true, null], `b`: `it's \\`\\\\d\\`\\n\\u0001`}]" });
}

TEST(what_is_no_call_is_content)
{
    static const char *const replies[] = {
        "Use <tool_call> tags, then </tool_call>.",
        TAGGED("{`name`: `forecast`, `arguments`: {`city`: Bonn}}"),
        TAGGED("{`name`: `forecast`, `arguments`: {`days`: NaN}}"),
        TAGGED("{`name`: `forecast`, `arguments`: {`days`: 03}}"),
        TAGGED("{`name`: `forecast`, `arguments`: [1]}"),
        TAGGED("{`name`: `forecast`, `arguments`: {`city`: `Bonn`}, `days`: 3}"),
        TAGGED("{`name`: `forecast`, `arguments`: {`city`: `Bonn}}"),
        TAGGED("{`name`: `two words`}"),
        TAGGED("{`arguments`: {}}"),
        TAGGED("[]"),
        TAGGED(""),
        XML("<parameter=city>Bonn</parameter> and so on"),
        "<tool_call><function=forecast><parameter=city>Bo",
        "{`name`: `Alice`}",
        "{`name`: `forecast`, `age`: 3}",
        "{`answer`: 42}",
        "[1] A footnote",
        "```c\nint a;\n```",
        ("Say " BONN),
    };
    struct reply_rules rules = tag_rules(tools);
    for (size_t i = 0; i < COUNT(replies); i++)
        assert_outcome(&rules, false, replies[i], replies[i]);
    assert_examples(rules, false,
        { TAGGED("{oops}") TAGGED(BONN), TAGGED("{oops}") CALLED },
        { "<|tool_call|>[" BONN ", 7]", "[" BONN ", 7]" });
}

TEST(values_in_xml_are_typed_by_the_schema)
{
    struct reply_rules rules = tag_rules(tools);
    assert_examples(rules, false,
        { XML("\n<parameter=city>\n50667\n</parameter>\n<parameter=days>\n3\n</parameter>\n<parameter=metric>\nTrue\n</parameter>\n"),
          "[forecast {`city`: `50667`, `days`: 3, `metric`: true}]" },
        { XML("\n<parameter=city>\n\n  a\n\n</parameter>\n"), "[forecast {`city`: `\\n  a\\n`}]" },
        { XML("<parameter=city>\n`a`\n</parameter>"), "[forecast {`city`: `\\n\\`a\\`\\n`}]" },
        { XML("\n<parameter=city>\n\n</parameter>"), "[forecast {`city`: ``}]" },
        { XML("<parameter=city>null</parameter><parameter=note>None</parameter>"), "[forecast {`city`: `null`, `note`: null}]" },
        { XML("<parameter=note>7</parameter><parameter=unit>1</parameter>"), "[forecast {`note`: `7`, `unit`: `1`}]" },
        { XML("<parameter=hours>[1, 'a']</parameter><parameter=loop>2</parameter>"), "[forecast {`hours`: [1, `a`], `loop`: 2}]" },
        { XML("<parameter=days>3 or 4</parameter><parameter=new>{`a`: 1}</parameter>"),
          "[forecast {`days`: `3 or 4`, `new`: {`a`: 1}}]" },
        { XML("<parameter=city>a</parameter>b</tool_call><function=c></function>d</parameter>"),
          "[forecast {`city`: `a</parameter>b</tool_call><function=c></function>d`}]" },
        { TAGGED("<function=clock>\n</function>"), "[clock {}]" });
}

TEST(slips_in_xml_are_mended)
{
    struct reply_rules rules = tag_rules(tools);
    assert_examples(rules, false,
        { "Wait.\n<function=forecast>" CITY "</function>\n</tool_call>", "Wait." CALLED },
        { "<function=forecast>" CITY "</function><function=clock></function> Done.", "Done." CALLED "[clock {}]" },
        { TAGGED("<function=forecast>" CITY), CALLED },
        { XML("\n<parameter=city>\nBonn\n") XML(CITY), CALLED CALLED },
        { XML("<parameter=city>Bonn<parameter=days>3</parameter>"), "[forecast {`city`: `Bonn`, `days`: 3}]" },
        { TAGGED("<function=`forecast`><parameter= city >Bonn</parameter></function>"), CALLED },
        { XML("{`city`: `Bonn`}"), CALLED });
}

TEST(a_call_in_the_reasoning_counts_only_if_nothing_follows)
{
    struct reply_rules rules = tag_rules(tools);
    assert_examples(rules, false,
        { "<think>Hm.\n" XML(CITY) "\n" TAGGED(BONN) "\n", "(Hm.)" CALLED CALLED },
        { "<think>Hm." TAGGED(BONN) "</think>\n", "(Hm.)" CALLED },
        { "<think>So " TAGGED(BONN) " would do.</think>Hi", "(So " TAGGED(BONN) " would do.)Hi" },
        { "<think>So " TAGGED(BONN) "</think>" XML(CITY), "(So " TAGGED(BONN) ")" CALLED },
        { "<think>Use <tool_call> tags.</think>Hi", "(Use <tool_call> tags.)Hi" },
        { "<think><function=f><parameter=a>no</think>Hi", "(<function=f><parameter=a>no)Hi" });
}

TEST(a_call_that_was_cut_is_not_completed)
{
    struct reply_rules rules = tag_rules(tools);
    assert_examples(rules, true,
        { TAGGED(BONN) "<tool_call>{`name`: `forecast`, `arguments`: {`days`: 1",
          "<tool_call>{`name`: `forecast`, `arguments`: {`days`: 1" CALLED },
        { "<tool_call>" BONN, CALLED },
        { "<tool_call><function=forecast>" CITY, "<tool_call><function=forecast>" CITY },
        { "Hi <tool_ca", "Hi <tool_ca" },
        { "<think>So " TAGGED(BONN), "(So " TAGGED(BONN) ")" });
    rules = harmony_rules(tools);
    assert_examples(rules, true,
        { TO_FORECAST "{`days`: 1", "to=functions.forecast {`days`: 1" },
        { TO_FORECAST, "to=functions.forecast" },
        { ANALYSIS "<|channel|>fin", "(Hm.)" },
        { "<|channel|>final Hi", "Hi" },
        { "Hi", "Hi" });
}

TEST(a_streamed_call_stays_once_its_name_is_known)
{
    struct reply_rules rules = tag_rules(tools);
    rules.streams_arguments = true;
    assert_examples(rules, true,
        { "<tool_call>{`name`: `forecast`", "[forecast ...]" },
        { TAGGED(BONN) "<tool_call>{`name`: `forecast`, `arguments`: {`city`: `Bo\\u00", CALLED "[forecast {`city`: `Bo...]" },
        { "<function=forecast>\n<parameter=city>\nBo\nnn\n</param", "[forecast {`city`: `Bo\\nnn...]" },
        { "<function=forecast><parameter=new>nothing", "[forecast {`new`: `nothing...]" },
        { "<function=forecast><parameter=days>12", "[forecast {`days`: ...]" },
        { "{`name`: `forecast`, `parameters`: {`city`: `Bo", "[forecast {`city`: `Bo...]" },
        { "{`name`: `forecast`", "{`name`: `forecast`" },
        { "<think>So <tool_call>{`name`: `clock`", "(So <tool_call>{`name`: `clock`)" });
    assert_examples(rules, false,
        { TAGGED("{`name`: `forecast`, `arguments`: {`city`: Bonn}}") "Hi" TAGGED(BONN), "Hi[forecast {`city`: ...]" CALLED },
        { TAGGED("{`name`: `forecast`, `arguments`: {}, `days`: 3}"), "[forecast {...]" },
        { "{`name`: `forecast`, `age`: 3}", "{`name`: `forecast`, `age`: 3}" });
    rules.one_call = true;
    assert_examples(rules, false, { TAGGED("[" BONN ", {`name`: `clock`}]"), CALLED "$" });
    rules = harmony_rules(tools);
    rules.streams_arguments = true;
    assert_examples(rules, true,
        { TO_FORECAST, "[forecast ...]" },
        { TO_FORECAST "{`city`: `Bo", "[forecast {`city`: `Bo...]" },
        { "<|channel|>analysis to=python<|message|>print(1)", "to=python print(1)" });
}

TEST(reasoning_is_set_apart_in_each_dialect)
{
    const unsigned think = MARKER_BIT(MARKER_THINK) | MARKER_BIT(MARKER_THINK_END);
    struct reply_rules rules = { { think, think, DIALECT_GEMMA } };
    assert_examples(rules, false,
        { "<|channel>thought\nHm.\n<channel|>Hi", "(Hm.)Hi" },
        { "<|channel>thought\n<channel|>thought", "thought" },
        { "<|channel>though not<channel|>Hi", "(though not)Hi" },
        { "<|channel>the<channel|>Hi", "(the)Hi" },
        { "<|channel>tho<channel|>Hi", "(tho)Hi" },
        { "One.<|channel>thought\nHm.<channel|>Two.", "(Hm.)One.\nTwo." },
        { "<think>Hm.</think>", "<think>Hm.</think>" });
    assert_examples(rules, true, { "<|channel>tho", "" });
    rules.start = REPLY_IN_REASONING;
    assert_examples(rules, false, { "thought twice<channel|>Hi", "(thought twice)Hi" });

    rules = (struct reply_rules){ { think, think, DIALECT_MISTRAL } };
    assert_examples(rules, false, { "[THINK]thought[/THINK]Hi [1]", "(thought)Hi [1]" });

    rules = (struct reply_rules){ { MUSE_MARKERS, MUSE_MARKERS, DIALECT_MUSE }, .tools = tools };
    assert_examples(rules, false,
        { " to=self<|message|>Hm.<|eom|><|start|>assistant to=user<|message|>Hi<|eot|>", "(Hm.)Hi" },
        { "<|message|>Hi <|end|>", "Hi <|end|>" },
        { " to=clock<|message|><atem:function_calls>", "to=clock <atem:function_calls>" });
    assert_examples(rules, true,
        { " to", "" },
        { " to=se", "" },
        { " to=self<|message|>Hm.<|eom|><|start|>assistant to=us", "(Hm.)" },
        { " to=user<|message|>to", "to" });
}

TEST(harmony_channels_are_parts)
{
    struct reply_rules rules = harmony_rules(tools);
    assert_examples(rules, false,
        { ANALYSIS "<|channel|>final<|message|> Hi <think>\n<|return|>", "(Hm.) Hi <think>\n" },
        { ANALYSIS ANALYSIS TO_FORECAST "{`city`:`Bonn`}<|call|>", "(Hm.\nHm.)" CALLED },
        { " to=functions.forecast<|channel|>commentary json<|message|>{`city`: `Bonn`}", CALLED },
        { "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant" TO_FORECAST "{`city`: `Bonn`}", "Wait." CALLED },
        { "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant<|channel|>final<|message|>Hi", "Wait.\nHi" },
        { "<|channel|>analysis to=browser.open code<|message|>{`id`: 1}", "[browser.open {`id`: 1}]" },
        { "<|channel|>commentary to=functions.clock<|message|>", "[clock {}]" },
        { "<|channel|>final <|constrain|>JSON<|message|>" BONN, BONN });
    rules.tools = NULL;
    assert_examples(rules, false, { TO_FORECAST "{}", "to=functions.forecast {}" });
    rules.start = REPLY_IN_REASONING;
    assert_examples(rules, false, { "Hm.<|end|><|start|>assistant<|channel|>final<|message|>Hi", "(Hm.)Hi" });
}

TEST(slips_in_harmony_are_mended)
{
    struct reply_rules rules = harmony_rules(tools);
    assert_examples(rules, false,
        { "<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>Hi", "(Hm.)Hi" },
        { "<|channel|>analysis<|message|>Hm.<|end|>assistant<|channel|>final<|message|>Hi", "(Hm.)Hi" },
        { "<|channel|>analysis<|message|>Hm.<|channel|>final<|message|>Hi", "(Hm.)Hi" },
        { "<|channel|>analysis<|message|>Hm.<|start|>final<|message|>Hi", "(Hm.)Hi" },
        { "<|channel|><|channel|>analysis<|channel|>final<|message|><|message|>Hi", "Hi" },
        { "<|channel|>?? chat<|message|>Hi", "Hi" },
        { ANALYSIS "<|channel|>final Hi there", "(Hm.)Hi there" },
        { "final answer: 4", "final answer: 4" },
        { "Well.<|channel|>final<|message|>Hi", "Well.\nHi" },
        { "<|channel|>commentary to=assistant<|message|>Hi", "Hi" },
        { "<|channel|>commentary to=functions.forecast<|channel|>commentary<|message|>{`city`: `Bonn`}", CALLED },
        { "<|channel|>commentary to=forecast<|constrain|>json{`city`: `Bonn`", CALLED },
        { "<|channel|>commentary <|constrain|>functions.forecast<|message|>{`city`: `Bonn`}}", CALLED },
        { "<|channel|>analysis to=python<|message|>print(1)", "to=python print(1)" },
        { TO_FORECAST "{`city`: `Bonn`}<|end|><|start|>functions.forecast to=assistant<|message|>rain", CALLED "$" },
        { "<|channel|>final<|message|>Hi<|end|><|start|>user<|message|>Thanks", "Hi$" });
    rules.endless = true;
    assert_examples(rules, false, { "<|channel|>final<|message|>Hi<|end|><|start|>user<|message|>Thanks", "Hi\nThanks" });
}

TEST(stop_strings_end_the_content_alone)
{
    const struct str stops[] = { str_of("Bonn"), str_of("</tool_call>"), str_of("<|end|>") };
    struct reply_rules rules = tag_rules(tools);
    rules.stops = stops;
    rules.stop_count = COUNT(stops);
    assert_examples(rules, false,
        { "<think>Bonn?</think>In Bonn. " TAGGED(BONN), "(Bonn?)In $" },
        { "<think>Hm.</think>Bon", "(Hm.)Bon" },
        { TAGGED(BONN) TAGGED(BONN), CALLED "$" });
    rules.format = harmony_rules(NULL).format;
    assert_examples(rules, false, { ANALYSIS "<|channel|>final<|message|>Hi", "(Hm.)$" });
}
// clang-format on

TEST(text_is_released_as_soon_as_it_cannot_be_a_call)
{
    static const char *const replies[] = { "{\"answer", "<tool_call> is", "<think>a</think>b", "[1" };
    struct reply_rules rules = tag_rules(tools);
    for (size_t i = 0; i < COUNT(replies); i++) {
        AUTO_MESSAGE struct message message = { 0 };
        struct reply *reply = reply_new(&rules, &message);
        reply_add(reply, str_of(replies[i]));
        assert_string_equal(buf_str(&message.content).at, i == 2 ? "b" : replies[i]);
        reply_free(reply);
    }
}

TEST(a_special_marker_that_other_tokens_spell_is_text)
{
    struct reply_rules rules = harmony_rules(NULL);
    AUTO_MESSAGE struct message message = { 0 };
    struct reply *reply = reply_new(&rules, &message);
    reply_add_special(reply, str_of("<|message|>"));
    reply_add(reply, str_of("Write <|end|>"));
    assert_string_equal(buf_str(&message.content).at, "Write <|end|>");
    reply_free(reply);
}

TEST(what_passes_a_limit_is_content)
{
    struct reply_rules rules = tag_rules(tools);
    AUTO_BUF struct buf brackets = repeated("[", 5000);
    AUTO_FREE char *deep = xformat(TAGGED("{`name`: `clock`, `arguments`: {`a`: %s1"), brackets.at);
    assert_outcome(&rules, false, deep, deep);

    AUTO_BUF struct buf many = repeated(TAGGED(BONN), MAX_CALLS + 1);
    AUTO_BUF struct buf calls = repeated(CALLED, MAX_CALLS);
    AUTO_FREE char *outcome = xformat("<tool_call>" BONN "</tool_call>%s", calls.at);
    assert_outcome(&rules, false, many.at, outcome);

    rules = harmony_rules(NULL);
    AUTO_BUF struct buf headless = repeated("no header here. ", 50);
    assert_outcome(&rules, false, headless.at, headless.at);
}

TEST(any_jumble_gives_one_message_however_it_is_cut)
{
    // clang-format off
    static const char *const words[] = {
        (TAGGED(BONN)), (XML(CITY)), TO_FORECAST,
        BONN, CITY, "<function=forecast>", "</function>", "<parameter=days>", "</parameter>", "forecast>", "{", "}", "[",
        "]", "`", ":", ",", "`name`: `clock`", "7", " ", "\n", "<", "é", "\xf0\x9f", "Hi", "```", "\\", "analysis", "final",
        "assistant", "user", " to=functions.clock", "{}", "thought", "tho", " to=self", " to=user",
    };
    // clang-format on
    uint64_t seed = 1;
    int with_calls = 0;
    for (int round = 0; round < 6000; round++) {
        struct reply_rules rules = reply_trial_rules(random_below(&seed, 2048), tools);
        AUTO_BUF struct buf jumble = { 0 };
        for (size_t count = random_below(&seed, 14); count > 0; count--)
            buf_add(&jumble, random_below(&seed, 3)
                                 ? str_of(words[random_below(&seed, COUNT(words))])
                                 : marker_spelling(&rules.format, random_below(&seed, MARKER_COUNT)));
        AUTO_FREE char *text = with_quotes(buf_str(&jumble).at);
        AUTO_FREE char *whole = reply_trial(&rules, str_of(text), round % 2, 0);
        AUTO_FREE char *pieces = reply_trial(&rules, str_of(text), round % 2, round + 1);
        assert_string_equal(pieces, whole);
        with_calls += strstr(whole, "[forecast {") || strstr(whole, "[clock {");
    }
    assert_true(with_calls > 100);
}

int main(void)
{
    tools = json_tokener_parse(TRIAL_TOOLS);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reasoning_is_set_apart),
        cmocka_unit_test(calls_in_json_are_read),
        cmocka_unit_test(slips_in_json_are_mended),
        cmocka_unit_test(what_is_no_call_is_content),
        cmocka_unit_test(values_in_xml_are_typed_by_the_schema),
        cmocka_unit_test(slips_in_xml_are_mended),
        cmocka_unit_test(a_call_in_the_reasoning_counts_only_if_nothing_follows),
        cmocka_unit_test(a_call_that_was_cut_is_not_completed),
        cmocka_unit_test(a_streamed_call_stays_once_its_name_is_known),
        cmocka_unit_test(reasoning_is_set_apart_in_each_dialect),
        cmocka_unit_test(harmony_channels_are_parts),
        cmocka_unit_test(slips_in_harmony_are_mended),
        cmocka_unit_test(stop_strings_end_the_content_alone),
        cmocka_unit_test(text_is_released_as_soon_as_it_cannot_be_a_call),
        cmocka_unit_test(a_special_marker_that_other_tokens_spell_is_text),
        cmocka_unit_test(what_passes_a_limit_is_content),
        cmocka_unit_test(any_jumble_gives_one_message_however_it_is_cut),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    json_object_put(tools);
    return failed;
}
