/* The syntaxes of calls that are learnt from a template, or listed: how they are read, streamed and enforced. Each is
 * tried with its markers as special tokens, and as plain text. */
#include "tests/unit/support.h"

#include "tests/unit/own_formats.h"
#include "tests/unit/random.h"
#include "tests/unit/reply_trial.h"

#include "text/grammar/matcher.h"

enum { END_TOKEN = 256 };

static const char TOOLS[] =
    "[{'function': {'name': 'clock'}}, {'function': {'name': 'forecast', 'parameters': {'required': ['city', 'days'],"
    "'properties': {'city': {'type': 'string', 'maxLength': 16}, 'days': {'enum': [3]}, 'day': {'enum': ['1', 2]},"
    "'hours': {'type': 'array', 'maxItems': 2, 'items': {'type': ['integer', 'object'],"
    "'properties': {'a': {'type': 'boolean'}, 'b': {'enum': ['c']}}}}}}}}]";

static struct json_object *tools;

static struct model {
    const struct own_format *example;
    struct tokenizer *tokenizer;
    struct reply_rules rules;
} models[2 * COUNT(own_formats)];

static const struct model *model_named(const char *name, bool special)
{
    for (const struct model *model = models; model < models + COUNT(models); model++)
        if (text_equal(model->example->name, name))
            return model + special;
    abort();
}

static void assert_read(const struct model *model, bool streamed, bool cut, const char *reply, const char *outcome)
{
    struct reply_rules rules = model->rules;
    rules.streams_arguments = streamed;
    for (uint64_t seed = 0; seed < 4; seed++) {
        AUTO_FREE char *got = reply_trial(&rules, str_of(reply), cut, seed);
        if (strcmp(got, outcome) != 0)
            fail_msg("%s: %s\n  gave %s\n  not  %s", model->example->name, reply, got, outcome);
    }
}

TEST(each_syntax_is_read_whole_and_streamed)
{
    for (const struct model *model = models; model < models + COUNT(models); model++) {
        bool framed = chat_format_is_harmony(&model->rules.format) || text_equal(model->example->name, "kimi-k3");
        AUTO_FREE char *with_text = xformat("Wait.\n\n%s\nDone.", model->example->reply);
        for (int streamed = 0; streamed < 2; streamed++) {
            assert_read(model, streamed, false, model->example->reply, OWN_OUTCOME);
            if (!framed)
                assert_read(model, streamed, false, with_text, "Wait.\n\nDone." OWN_OUTCOME);
        }
    }
}

TEST(slips_are_mended_and_prose_is_left)
{
    static const struct {
        const char *model, *reply, *outcome;
    } examples[] = {
        { "gemma4", "<|tool_call>call:clock{<|\"|>a<|\"|>:<|\"|>\\n\"<tool_call|>\n<|\"|>, b c:'d'}",
          "[clock {\"a\": \"\\\\n\\\"<tool_call|>\\n\", \"b c\": \"d\"}]" },
        { "glm", "<tool_call>forecast<arg_key>city</arg_key><arg_value>50667</arg_value>",
          "[forecast {\"city\": \"50667\"}]" },
        { "glm", "<tool_call>{\"name\": \"clock\"}</tool_call>", "[clock {}]" },
        { "glm", "<tool_call>clock<arg_key>a</arg_key><arg_value></arg_value>b<tool_call></arg_value></tool_call>",
          "[clock {\"a\": \"</arg_value>b<tool_call>\"}]" },
        { "mistral-ids", "[TOOL_CALLS]clock[ARGS]{}[TOOL_CALLS]clock{\"a\": 1}", "[clock {}][clock {\"a\": 1}]" },
        { "deepseek-dsml",
          "<｜DSML｜invoke name=\"forecast\"><｜DSML｜parameter name=\"days\" "
          "string=\"true\">3</｜DSML｜parameter></｜DSML｜invoke>",
          "[forecast {\"days\": \"3\"}]" },
        { "lfm", "<|tool_call_start|>[clock(a='it\\'s )', b=True, c={'d': [None]},)]<|tool_call_end|>Note(e=1)",
          "Note(e=1)[clock {\"a\": \"it's )\", \"b\": true, \"c\": {\"d\": [null]}}]" },
        { "lfm", "<|tool_call_start|>[clock(a='sed '1,9p' f('x'), 'y', z', b=''), clock(c='d')]",
          "[clock {\"a\": \"sed '1,9p' f('x'), 'y', z\", \"b\": \"\"}][clock {\"c\": \"d\"}]" },
        { "kimi-k2", "<|tool_call_begin|> functions.clock:0 <|tool_call_argument_begin|> {}", "[clock {}]" },
        { "minicpm", "<function name=\"clock\"><param name=\"a\"><![CDATA[</param></function>\n]]></param></function>",
          "[clock {\"a\": \"</param></function>\\n\"}]" },
        { "minimax-m2", "Use <invoke> or <invoke name=x>.", "Use <invoke> or <invoke name=x>." },
    };
    for (size_t i = 0; i < COUNT(examples); i++)
        for (int choice = 0; choice < 4; choice++)
            assert_read(model_named(examples[i].model, choice & 1), choice & 2, false, examples[i].reply,
                        examples[i].outcome);
}

TEST(a_quote_that_ordinary_tokens_spell_ends_no_string)
{
    AUTO_MESSAGE struct message message = { 0 };
    struct reply *reply = reply_new(&model_named("gemma4", true)->rules, &message);
    static const char *const tokens[] = { "<|tool_call>", "call:clock{a:", "<|\"|>", "<|\"|>}", "<|\"|>", "}" };
    for (size_t i = 0; i < COUNT(tokens); i++)
        (i % 2 ? reply_add : reply_add_special)(reply, str_of(tokens[i]));
    reply_finish(reply, false);
    reply_free(reply);
    assert_int_equal(message.call_count, 1);
    assert_string_equal(message.calls->arguments.at, "{\"a\": \"<|\\\"|>}\"}");
}

/* A reply that is cut holds just what had been streamed by then. */
TEST(a_string_streams_while_it_is_written)
{
    for (const struct model *model = models; model < models + COUNT(models); model++) {
        const char *reply = model->example->reply;
        AUTO_FREE char *start = xstrndup(reply, (size_t)(strstr(reply, "Köln") - reply) + strlen("Köln"));
        AUTO_FREE char *nested = xstrndup(reply, (size_t)(strstr(reply, "[1") - reply) + strlen("[1,"));
        assert_read(model, true, true, start, "[forecast {\"city\": \"Köln...]");
        assert_read(model, true, true, nested, "[forecast {\"city\": \"" OWN_CITY "\", \"days\": 3, \"hours\": [1...]");
    }
}

TEST(a_streamed_call_that_proves_unreadable_stays_incomplete)
{
    assert_read(
        model_named("nemotron-v2", false), true, false,
        "<TOOLCALL>[{\"name\": \"clock\"}, {\"name\": \"forecast\", \"arguments\": {\"city\": Bonn}}]</TOOLCALL>Hi",
        "Hi[clock {}][forecast {\"city\": ...]");
}

static struct grammar *required_call(const struct model *model, struct json_object *offered)
{
    struct grammar_ctx ctx = { model->tokenizer, model->rules.format, .tools = offered };
    struct grammar *grammar = NULL;
    struct err err;
    assert_ok(grammar_compile(&(struct constraints){ .tool_choice = TOOL_CHOICE_REQUIRED }, &ctx, &grammar, &err), err);
    return grammar;
}

static struct matcher *matcher_for(const struct model *model, const struct grammar *grammar)
{
    static int32_t end = END_TOKEN;
    static const struct tokens ends = { &end, 1 };
    return matcher_new(grammar, model->tokenizer, &ends);
}

static bool accepts(const struct model *model, const struct grammar *grammar, const char *text)
{
    AUTO(matcher) *matcher = matcher_for(model, grammar);
    for (const char *at = text, *end = at + strlen(at); at < end;) {
        size_t size = trial_special_at(&model->rules.format, at, end);
        if (!matcher_accept(matcher, size ? tokenizer_find(model->tokenizer, (struct str){ at, size }) : (uint8_t)*at))
            return false;
        at += MAX(size, 1);
    }
    return matcher_accept(matcher, END_TOKEN);
}

TEST(each_grammar_takes_its_reply_and_holds_it_to_the_schema)
{
    for (const struct model *model = models; model < models + COUNT(models); model++) {
        AUTO(grammar) *grammar = required_call(model, tools);
        AUTO_FREE char *reply = xstrdup(model->example->reply);
        if (!accepts(model, grammar, reply))
            fail_msg("%s", model->example->name);
        *strchr(strstr(reply, "days"), '3') = '4';
        assert_false(accepts(model, grammar, reply));
    }
}

TEST(a_grammar_lets_no_number_be_tagged_as_a_string)
{
    const struct model *model = model_named("kimi-k3", true);
    AUTO(grammar) *grammar = required_call(model, tools);
    AUTO_FREE char *reply = xstrdup(model->example->reply);
    memcpy(strstr(reply, "number"), "string", sizeof "string" - 1);
    assert_false(accepts(model, grammar, reply));
}

#define QUOTED(text) "<|\"|>" text "<|\"|>"

TEST(unique_strings_stand_between_the_models_own_quotes)
{
    static const struct {
        const char *items;
        bool valid;
    } examples[] = {
        { QUOTED("a") "," QUOTED("") ", " QUOTED("ab"), true },
        { QUOTED("[\"\\") "," QUOTED("\\u0061") "," QUOTED("a") "," QUOTED(","), true },
        { QUOTED("a") "," QUOTED("[\"") ",\n" QUOTED("a"), false },
        { QUOTED("") "," QUOTED(""), false },
        { "\"a\"", false },
    };
    AUTO(json_object) *offered = json_tokener_parse(
        "[{'function': {'name': 'f', 'parameters': {'properties': {'a': {'type': 'string'}, 'b': {'uniqueItems': true,"
        "'items': {'type': 'string'}}}}}}]");
    for (size_t i = 0; i < 2 * COUNT(examples); i++) {
        const struct model *model = model_named("gemma4", i % 2);
        AUTO(grammar) *grammar = required_call(model, offered);
        AUTO_FREE char *reply =
            xformat("<|tool_call>call:f{a:" QUOTED("a") ",b:[%s]}<tool_call|><|tool_response>", examples[i / 2].items);
        if (accepts(model, grammar, reply) != examples[i / 2].valid)
            fail_msg("%s", reply);
    }
}

TEST(a_declared_keyword_need_not_be_an_identifier)
{
    AUTO(json_object) *offered = json_tokener_parse(
        "[{'function': {'name': 'f', 'parameters': {'properties': {'$top': {}, 'größe m': {}, 'a=b': {}},"
        "'required': ['$top'], 'additionalProperties': true}}}]");
    const struct model *model = model_named("lfm", true);
    AUTO(grammar) *grammar = required_call(model, offered);
    const char *reply = "<|tool_call_start|>[f($top=1, größe m=2, c=3)]<|tool_call_end|>";
    assert_true(accepts(model, grammar, reply));
    AUTO_FREE char *got =
        reply_trial(&(struct reply_rules){ model->rules.format, .tools = offered }, str_of(reply), false, 1);
    assert_string_equal(got, "[f {\"$top\": 1, \"größe m\": 2, \"c\": 3}]");
    assert_false(accepts(model, grammar, "<|tool_call_start|>[f($top=1, $c=3)]<|tool_call_end|>"));
    assert_false(accepts(model, grammar, "<|tool_call_start|>[f($top=1, a=b=3)]<|tool_call_end|>"));
}

/* Draws tokens by lot, with a leaning to those that end things, and parses them. Returns whether the reply ended. */
static bool walk(const struct model *model, const struct grammar *grammar, uint64_t *seed, struct reply *reply)
{
    static const int32_t closers[] = { '"', ']', '}', ',', '<', ')', END_TOKEN };
    AUTO(matcher) *matcher = matcher_for(model, grammar);
    for (int i = 0; i < 900; i++) {
        const struct tokens *allowed;
        struct err err;
        int32_t token = closers[random_below(seed, COUNT(closers))];
        if (!matcher_accept(matcher, token)) {
            assert_ok(matcher_allowed_tokens(matcher, tokenizer_size(model->tokenizer), &allowed, &err), err);
            token = allowed->ids[random_below(seed, allowed->count)];
            assert_true(matcher_accept(matcher, token));
        }
        if (token == END_TOKEN)
            return true;
        (token > END_TOKEN ? reply_add_special : reply_add)(reply, tokenizer_piece(model->tokenizer, token));
    }
    return false;
}

static bool meets_schema(const struct tool_call *call)
{
    AUTO(json_object) *arguments = json_tokener_parse(call->arguments.at);
    struct json_object *day = json_get(arguments, "day"), *hours = json_get(arguments, "hours");
    if (text_equal(call->name, "clock"))
        return text_equal(call->arguments.at, "{}");
    return json_is_string(json_get(arguments, "city")) && json_integer(arguments, "days", 0) == 3 &&
           (!day || str_is(json_str(day), "1") || json_as_integer(day, 0) == 2) && (!hours || json_is_array(hours));
}

TEST(whatever_a_grammar_writes_is_read_as_valid_calls)
{
    for (const struct model *model = models; model < models + COUNT(models); model++) {
        AUTO(grammar) *grammar = required_call(model, tools);
        int ended = 0;
        for (uint64_t seed = 1, round = 0; round < 12; round++) {
            struct reply_rules rules = model->rules;
            rules.constrained = true;
            rules.streams_arguments = round % 2;
            AUTO_MESSAGE struct message message = { 0 };
            struct reply *reply = reply_new(&rules, &message);
            bool whole = walk(model, grammar, &seed, reply);
            reply_finish(reply, false);
            reply_free(reply);
            ended += whole;
            if (whole && (message.call_count == 0 || message.content.size > 0))
                fail_msg("%s: content %s", model->example->name, buf_str(&message.content).at);
            for (size_t i = 0; whole && i < message.call_count; i++)
                if (message.calls[i].incomplete || !meets_schema(&message.calls[i]))
                    fail_msg("%s: %s", model->example->name, buf_str(&message.calls[i].arguments).at);
        }
        if (ended < 2)
            fail_msg("%s: only %d walks ended", model->example->name, ended);
    }
}

TEST(a_damaged_reply_gives_one_message_however_it_is_cut)
{
    uint64_t seed = 1;
    for (const struct model *model = models; model < models + COUNT(models); model++) {
        struct str reply = str_of(model->example->reply);
        for (int round = 0; round < 40; round++) {
            AUTO_BUF struct buf text = { 0 };
            size_t from = random_below(&seed, reply.size), to = random_below(&seed, reply.size);
            buf_format(&text, "%.*s%s", (int)from, reply.at, reply.at + to);
            struct reply_rules rules = model->rules;
            rules.streams_arguments = round & 1;
            AUTO_FREE char *whole = reply_trial(&rules, buf_str(&text), round & 2, 0);
            AUTO_FREE char *pieces = reply_trial(&rules, buf_str(&text), round & 2, seed);
            assert_string_equal(pieces, whole);
        }
    }
}

TEST(a_syntax_that_cannot_be_described_is_known_for_that)
{
    const struct tokenizer *plain = models->tokenizer;
    static const char *const unreadable[] = {
        OWN_TEMPLATE("", "<call>{{ f.name }}" OWN_PAIRS("<{{ k }}>{{ v }}</{{ k }}>") "</call>", "", ""),
        OWN_TEMPLATE("", "{{ f.name }}: " OWN_JSON, "\n", ""), /* nothing tells it from an answer */
        OWN_TEMPLATE("", "{{ '>>>' + f.name + f.arguments }}", "", ""),
    };
    for (size_t i = 0; i < COUNT(unreadable); i++)
        assert_int_equal(own_chat_format(unreadable[i], plain).calls, CALLS_UNREADABLE);
    const char *hermes = OWN_TEMPLATE("", "<tool_call>{{ f | tojson }}</tool_call>", "", "");
    assert_int_equal(own_chat_format(hermes, plain).calls, CALLS_COMMON);
}

TEST(calls_that_a_template_drops_are_written_in_the_models_syntax)
{
    static const struct {
        const char *sign, *specials, *text, *trusted;
    } examples[] = {
        { "", "",
          "Hm\n[{\"name\": \"f\", \"arguments\": {\"a\": \"<|x|>\", \"b\": true}}, {\"name\": \"g\", \"arguments\": "
          "{}}]",
          "" },
        { "<tool_call>", "",
          "Hm\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": \"<|x|>\", \"b\": true}}\n</tool_call>\n"
          "<tool_call>\n{\"name\": \"g\", \"arguments\": {}}\n</tool_call>",
          "<tool_call>\n\n</tool_call>\n<tool_call>\n\n</tool_call>" },
        { "", "<|tool_call_start|> <|tool_call_end|>",
          "Hm<|tool_call_start|>[f(a=\"<|x|>\", b=True), g()]<|tool_call_end|>",
          "<|tool_call_start|>[(), ()]<|tool_call_end|>" },
        { "<|tool_call_argument_begin|>", "",
          "Hm<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>"
          "{\"a\": \"<|x|>\", \"b\": true}<|tool_call_end|><|tool_call_begin|>functions.g:1<|tool_call_argument_begin|>"
          "{}<|tool_call_end|><|tool_calls_section_end|>",
          "<|tool_calls_section_begin|><|tool_call_begin|>functions.:0<|tool_call_argument_begin|>"
          "<|tool_call_end|><|tool_call_begin|>functions.:1<|tool_call_argument_begin|>"
          "<|tool_call_end|><|tool_calls_section_end|>" },
    };
    AUTO(json_object) *messages = json_tokener_parse(
        "[{'role': 'user', 'content': ''}, {'role': 'assistant', 'content': 'Hm', 'tool_calls': ["
        "{'function': {'name': 'f', 'arguments': {'a': '<|x|>', 'b': true}}}, {'function': {'name': 'g'}}]}]");
    for (size_t i = 0; i < COUNT(examples); i++) {
        AUTO_FREE char *source =
            xformat("{# %s #}{%% for m in messages %%}{{ m.content }}{%% endfor %%}", examples[i].sign);
        AUTO(chat_template) *template = NULL;
        AUTO_BUF struct buf trusted = { 0 };
        struct tokenizer *tokenizer = own_tokenizer(examples[i].specials);
        struct chat_prompt prompt = { 0 };
        struct err err;
        assert_ok(chat_template_replace(NULL, str_of(source), &template, &err), err);
        assert_ok(chat_render(template, &(struct chat_input){ messages, .tokenizer = tokenizer }, &prompt, &err), err);
        for (size_t at = 0; at < prompt.text.size; at++)
            buf_add(&trusted, (struct str){ prompt.text.at + at, !prompt.literal.at[at] });
        assert_string_equal(prompt.text.at, examples[i].text);
        assert_string_equal(buf_str(&trusted).at, examples[i].trusted);
        chat_prompt_done(&prompt);
        tokenizer_free(tokenizer);
    }
}

#define REASONS(before, between, after)                                                              \
    "{% for m in messages %}{% if m.reasoning_content %}" before "{{ m.reasoning_content }}" between \
    "{% endif %}{{ m.content }}" after "{% endfor %}",                                               \
        before "Hm." between "Hi" after

TEST(reasoning_is_set_apart_by_the_tags_that_a_template_writes)
{
    static const struct {
        const char *template, *reply, *specials;
    } examples[] = {
        { REASONS("<seed:think>", "</seed:think>\n", ""), "<seed:think> </seed:think>" },
        { REASONS("<|START_THINKING|>", "<|END_THINKING|><|START_TEXT|>", "<|END_TEXT|>"),
          "<|START_THINKING|> <|END_THINKING|> <|START_TEXT|> <|END_TEXT|>" },
        { REASONS("<|think|>", "<|end|><|begin|>assistant<|content|>", ""), "<|think|> <|end|> <|begin|> <|content|>" },
        { REASONS("<|message_model|><|content_thinking|>", "<|end_message|><|message_model|><|content_text|>",
                  "<|end_message|>"),
          "<|message_model|> <|content_thinking|> <|end_message|> <|content_text|>" },
    };
    for (size_t i = 0; i < 2 * COUNT(examples); i++) {
        struct tokenizer *tokenizer = own_tokenizer(i % 2 ? examples[i / 2].specials : "");
        struct reply_rules rules = { own_chat_format(examples[i / 2].template, tokenizer) };
        AUTO_FREE char *got = reply_trial(&rules, str_of(examples[i / 2].reply), false, i);
        assert_string_equal(got, "(Hm.)Hi");
        tokenizer_free(tokenizer);
    }
}

int main(void)
{
    tools = json_tokener_parse(TOOLS);
    for (size_t i = 0; i < COUNT(models); i++) {
        const struct own_format *example = &own_formats[i / 2];
        struct tokenizer *tokenizer = own_tokenizer(i % 2 ? example->specials : "");
        models[i] =
            (struct model){ example, tokenizer, { own_chat_format(example->template, tokenizer), .tools = tools } };
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_syntax_is_read_whole_and_streamed),
        cmocka_unit_test(slips_are_mended_and_prose_is_left),
        cmocka_unit_test(a_quote_that_ordinary_tokens_spell_ends_no_string),
        cmocka_unit_test(a_string_streams_while_it_is_written),
        cmocka_unit_test(a_streamed_call_that_proves_unreadable_stays_incomplete),
        cmocka_unit_test(each_grammar_takes_its_reply_and_holds_it_to_the_schema),
        cmocka_unit_test(a_grammar_lets_no_number_be_tagged_as_a_string),
        cmocka_unit_test(unique_strings_stand_between_the_models_own_quotes),
        cmocka_unit_test(a_declared_keyword_need_not_be_an_identifier),
        cmocka_unit_test(whatever_a_grammar_writes_is_read_as_valid_calls),
        cmocka_unit_test(a_damaged_reply_gives_one_message_however_it_is_cut),
        cmocka_unit_test(a_syntax_that_cannot_be_described_is_known_for_that),
        cmocka_unit_test(calls_that_a_template_drops_are_written_in_the_models_syntax),
        cmocka_unit_test(reasoning_is_set_apart_by_the_tags_that_a_template_writes),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    for (const struct model *model = models; model < models + COUNT(models); model++)
        tokenizer_free(model->tokenizer);
    json_object_put(tools);
    return failed;
}
