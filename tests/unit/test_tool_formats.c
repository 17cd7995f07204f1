/* Each row of common_tool_formats: its grammar accepts what the model's own template writes, and its parser reads back
 * whatever the grammar allows. */
#include "tests/unit/support.h"

#include "tests/unit/grammar_trial.h"
#include "tests/unit/reply_trial.h"

#define ARGUMENTS "{\"city\": \"Bonn\", \"days\": 3}"
#define CALL "{\"name\": \"forecast\", \"arguments\": " ARGUMENTS "}"

static const char TOOLS[] = "[{'function': {'name': 'forecast', 'parameters': {'required': ['city', 'days'],"
                            "'properties': {'city': {'type': 'string', 'maxLength': 8}, 'days': {'enum': [3]}}}}}]";

static const struct {
    const char *name, *reply;
} examples[] = {
    { "openai", "<|channel|>commentary to=functions.forecast <|constrain|>json<|message|>" ARGUMENTS },
    { "qwen3_coder",
      "<function=forecast>\n<parameter=city>\nBonn\n</parameter>\n<parameter=days>\n3\n</parameter>\n</function>" },
    { "granite", "<|tool_call|>[" CALL "]" },
    { "hermes", "<tool_call>\n" CALL "\n</tool_call>" },
    { "llama3_json", "<|python_tag|>{\"name\": \"forecast\", \"parameters\": " ARGUMENTS "}" },
};

static struct reply_rules rules_for(const struct tool_format *row, struct json_object *tools)
{
    unsigned openers = row->detect ? 0 : row->openers;
    struct reply_rules rules = { { row->detect | row->implies | openers }, .tools = tools, .constrained = true };
    assert_ptr_equal(chat_format_calls(&rules.format), row);
    return rules;
}

static struct grammar *forced_call(const struct reply_rules *rules)
{
    struct constraints constraints = { .tool_choice = TOOL_CHOICE_NAMED, .function = "forecast" };
    struct grammar_ctx ctx = { trial_tokenizer(), rules->format, .tools = rules->tools };
    struct grammar *grammar = NULL;
    struct err err;
    assert_ok(grammar_compile(&constraints, &ctx, &grammar, &err), err);
    return grammar;
}

TEST(each_syntax_accepts_and_reads_its_own_example_alone)
{
    AUTO(json_object) *tools = json_tokener_parse(TOOLS);
    assert_int_equal(COMMON_FORMAT_COUNT, COUNT(examples));
    for (size_t i = 0; i < COUNT(examples); i++) {
        struct reply_rules rules = rules_for(&common_tool_formats[i], tools);
        AUTO(grammar) *grammar = forced_call(&rules);
        for (size_t other = 0; other < COUNT(examples); other++)
            assert_int_equal(trial_accepts(grammar, str_of(examples[other].reply)), other == i);
        AUTO_FREE char *parsed = reply_trial(&rules, str_of(examples[i].reply), false, 1);
        assert_string_equal(parsed, "[forecast " ARGUMENTS "]");
    }
}

TEST(whatever_a_grammar_writes_is_read_as_one_valid_call)
{
    AUTO(json_object) *tools = json_tokener_parse(TOOLS);
    for (size_t i = 0; i < COMMON_FORMAT_COUNT; i++) {
        struct reply_rules rules = rules_for(&common_tool_formats[i], tools);
        AUTO(grammar) *grammar = forced_call(&rules);
        int ended = 0;
        for (uint64_t seed = 1, walk = 0; walk < 40; walk++) {
            AUTO_BUF struct buf text = { 0 };
            if (!trial_walk(grammar, &seed, 600, &text))
                continue;
            AUTO_MESSAGE struct message message = { 0 };
            struct reply *reply = reply_new(&rules, &message);
            reply_add(reply, buf_str(&text));
            reply_finish(reply, false);
            reply_free(reply);
            if (message.call_count != 1 || message.content.size > 0)
                fail_msg("%s: %s", examples[i].name, text.at);
            AUTO(json_object) *arguments = json_tokener_parse(message.calls->arguments.at);
            assert_true(json_object_is_type(json_get(arguments, "city"), json_type_string));
            assert_int_equal(json_integer(arguments, "days", 0), 3);
            ended++;
        }
        if (ended < 5)
            fail_msg("%s: only %d walks ended", examples[i].name, ended);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_syntax_accepts_and_reads_its_own_example_alone),
        cmocka_unit_test(whatever_a_grammar_writes_is_read_as_one_valid_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
