#include "proto/util/mem.h"
#include "tests/unit/marks.h"
#include "tests/unit/support.h"
#include "text/chat/template.h"

#include <sys/mman.h>

#define AUTO_PROMPT __attribute__((cleanup(chat_prompt_done))) struct chat_prompt

/* JSON in this file is in single quotes, which json-c takes when it is not strict. */
#define USER "{'role': 'user', 'content': 'a'}"
#define SAYING(content) "{'messages': [" USER ", {'role': 'user', 'content': " content "}]}"
#define CALLING(function) "{'messages': [{'role': 'assistant', 'tool_calls': [{'function': " function "}]}]}"
#define WITH(options) "{'messages': [" USER "], " options "}"

static struct json_object *json_of(const char *text)
{
    struct json_object *value = json_tokener_parse(text);
    assert_non_null(value);
    return value;
}

/* `contents` maps the name of each file to what is in it. */
static int open_files(struct json_object *contents, struct chat_template **ret, struct err *err)
{
    AUTO(fileset) *files = fileset_new();
    int fds[4], count = 0;
    json_object_object_foreach (contents, name, content) {
        int fd = fds[count++] = memfd_create("file", MFD_CLOEXEC);
        assert_int_equal(write(fd, json_str(content).at, json_str(content).size), json_str(content).size);
        AUTO_FREE char *path = xformat("/proc/self/fd/%d", fd);
        fileset_add(files, name, path);
    }
    int result = chat_template_open(files, ret, err);
    while (count > 0)
        close(fds[--count]);
    return result;
}

static struct chat_template *open_file(const char *name, const char *content)
{
    AUTO(json_object) *contents = json_object_new_object();
    json_set_text(contents, name, content);
    struct chat_template *template = NULL;
    struct err err;
    assert_ok(open_files(contents, &template, &err), err);
    return template;
}

static int render(const struct chat_template *template, const struct json_object *request, struct chat_prompt *ret,
                  struct err *err)
{
    struct chat_input input = {
        .messages = json_get(request, "messages"),
        .tools = json_get(request, "tools"),
        .variables = json_get(request, "variables"),
        .reasoning_effort = json_text(request, "reasoning_effort", NULL),
        .add_generation_prompt = json_flag(request, "add_generation_prompt", false),
        .continuation = json_flag(request, "continue_final_message", false) ? CONTINUE_AUTO
                        : json_get(request, "continue_final_message")       ? CONTINUE_REASONING
                                                                            : CONTINUE_NONE,
    };
    assert_non_null(template);
    return chat_render(template, &input, ret, err);
}

/* `wanted` is the prompt with its literal bytes between « and », or else "code: message". */
static void assert_file_gives(const char *name, const char *content, const char *request_text, const char *wanted)
{
    AUTO(chat_template) *template = open_file(name, content);
    AUTO(json_object) *request = json_of(request_text);
    AUTO(json_object) *untouched = json_of(request_text);
    AUTO_PROMPT prompt = { 0 };
    struct err err;
    AUTO_FREE char *got = render(template, request, &prompt, &err) < 0
                              ? xformat("%s: %s", err_code_name(err.code), err.msg)
                              : mark_literal(buf_str(&prompt.text), prompt.literal.at);
    assert_string_equal(got, wanted);
    assert_true(json_object_equal(request, untouched));
}

static void assert_gives(const char *source, const char *request, const char *wanted)
{
    assert_file_gives("chat_template.jinja", source, request, wanted);
}

TEST(renders_as_transformers_does)
{
    AUTO(json_object) *fixture = fixture_json("chat.json");
    struct json_object *cases = json_get(fixture, "cases");
    assert_true(json_length(cases) > 0);
    for (size_t i = 0; i < json_length(cases); i++) {
        AUTO(chat_template) *template = NULL;
        struct err err;
        assert_ok(open_files(json_get(json_item(cases, i), "files"), &template, &err), err);
        struct json_object *requests = json_get(json_item(cases, i), "requests");
        for (size_t j = 0; j < json_length(requests); j++) {
            AUTO_PROMPT prompt = { 0 };
            assert_ok(render(template, json_item(requests, j), &prompt, &err), err);
            assert_string_equal(prompt.text.at, json_text(json_item(requests, j), "text", ""));
        }
    }
}

TEST(finds_the_template_or_none)
{
    AUTO(chat_template) *absent = open_file("config.json", "{}");
    AUTO(chat_template) *null = open_file("tokenizer_config.json", "{\"chat_template\": null}");
    assert_false(chat_template_exists(absent) || chat_template_exists(null));
    assert_file_gives("chat_template.json", "\xef\xbb\xbf{\"chat_template\": \"a\"}\r\n", WITH(""), "a");
    assert_gives("\xef\xbb\xbf  {% if true %}\r\na\r\n{% endif %}b\r\n", WITH(""), "a\nb");
    assert_gives("  {% if true %}\na\n{% endif %}b", WITH(""), "a\nb");
    assert_gives("", WITH(""), "");
}

TEST(a_broken_template_opens_and_fails_when_rendered)
{
    assert_gives("\n{{", WITH(""),
                 "bad_checkpoint: chat_template.jinja: line 2: expected an expression, but the template ends");
    assert_gives("{% with %}", WITH(""), "unsupported: chat_template.jinja: line 1: the tag `with` is not supported");
    assert_file_gives("tokenizer_config.json", "{\"chat_template\": 1}", WITH(""),
                      "bad_checkpoint: the chat template in tokenizer_config.json is not a string");
    assert_file_gives("additional_chat_templates/tool_use.jinja", "a", WITH(""),
                      "invalid_request: the model's only chat template is for requests with tools");
    assert_gives("{{ raise_exception('No.') }}", WITH(""), "invalid_request: the chat template: line 1: No.");
}

TEST(a_broken_config_does_not_open)
{
    AUTO(json_object) *contents = json_of("{'tokenizer_config.json': '{'}");
    AUTO(chat_template) *template = NULL;
    struct err err;
    assert_int_equal(open_files(contents, &template, &err), -1);
    assert_true(starts_with(err.msg, "tokenizer_config.json: not valid JSON"));
}

TEST(only_the_request_is_literal)
{
    assert_gives("{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}",
                 "{'messages': [{'role': 'user', 'content': 'user'}, {'role': 'end', 'content': '<|end|>'}]}",
                 "<|user|>«user»<|«end»|>«<|end|>»");
    assert_gives("{{ tools[0].function }} {{ a }} {{ reasoning_effort }}",
                 WITH("'tools': [{'function': {'name': 'f'}}], 'variables': {'a': {'role': 'user'}}, "
                      "'reasoning_effort': 'low'"),
                 "{'«name»': '«f»'} {'«role»': '«user»'} «low»");
    assert_gives("{{ messages[0].tool_calls[0].function.arguments }}",
                 CALLING("{'name': 'f', 'arguments': '{\"a\": \"b\"}'}"), "{'«a»': '«b»'}");

    const char *config = "{\"chat_template\": \"{{ bos_token }}\", \"bos_token\": \"<s>\"}";
    assert_file_gives("tokenizer_config.json", config, WITH(""), "<s>");
    assert_file_gives("tokenizer_config.json", config, WITH("'variables': {'bos_token': '<s>'}"), "«<s>»");
}

TEST(takes_what_clients_send)
{
    assert_gives("{{ '>' + messages[1].content }}",
                 SAYING("[{'type': 'text', 'text': 'a'}, {'type': 'text', 'text': 'b'}]"), ">«ab»");
    assert_gives("{{ messages[1].content | tojson }}", SAYING("'a\\u0000b'"), "\"«a\\u0000b»\"");
    assert_gives("{{ '>' + messages[0].content }}", CALLING("{'name': 'f'}"), ">");
    assert_gives("{{ tools }} {{ 'tool_calls' in messages[0] }}",
                 "{'messages': [{'role': 'assistant', 'tool_calls': []}], 'tools': [], 'variables': []}", "None False");
    assert_gives("{{ tools | map(attribute='function.parameters') | list }}",
                 WITH("'tools': [{'function': {'name': 'f', 'parameters': []}}, "
                      "{'function': {'name': 'g', 'parameters': {'properties': []}}}]"),
                 "[{}, {'«properties»': {}}]");

    const char *arguments = "{{ messages[0].tool_calls[0].function.arguments }}";
    assert_gives(arguments, CALLING("{'name': 'f', 'arguments': ''}"), "{}");
    assert_gives(arguments, CALLING("{'name': 'f', 'arguments': []}"), "{}");
    assert_gives(arguments, CALLING("{'name': 'f', 'arguments': {'a': 1}}"), "{'«a»': 1}");
    assert_gives(arguments, CALLING("{'name': 'f', 'arguments': '{'}"), "{'«invalid_arguments»': '«{»'}");
    assert_gives(arguments, CALLING("{'name': 'f', 'arguments': '1'}"), "{'«invalid_arguments»': '«1»'}");
    assert_gives(arguments, CALLING("{'name': 'f', 'arguments': [1]}"), "{'«invalid_arguments»': [1]}");
}

TEST(names_the_place_of_a_fault)
{
    static const char *const cases[][2] = {
        { "{}", "messages must hold at least one message" },
        { "{'messages': []}", "messages must hold at least one message" },
        { "{'messages': 'a'}", "messages must be a list" },
        { "{'messages': [null]}", "messages[0] must be a map" },
        { "{'messages': [{'content': 'a'}]}", "messages[0].role must be a string" },
        { SAYING("null"), "messages[1].content must be a string or a list of parts" },
        { SAYING("['a']"), "messages[1].content[0] must be a map" },
        { SAYING("[{'type': 'text'}]"), "messages[1].content[0].text must be a string" },
        { SAYING("[{'type': 'txt'}]"),
          "messages[1].content[0].type must be text, image_url, video_url or input_audio" },
        { SAYING("'\xc3'"), "messages[1].content is not valid UTF-8" },
        { SAYING("'a', 'thinking': 1"), "messages[1].thinking must be a string" },
        { SAYING("'a', 'tool_calls': {}"), "messages[1].tool_calls must be a list" },
        { CALLING("{}"), "messages[0].tool_calls[0].function.name must be a string" },
        { WITH("'tools': [{'name': 'f'}]"), "tools[0].function must be a map" },
        { WITH("'tools': [{'function': {'name': 'f', 'parameters': 1}}]"),
          "tools[0].function.parameters must be a map" },
        { WITH("'tools': [{'\xff': 1}]"), "tools[0] has a key that is not valid UTF-8" },
        { WITH("'variables': [1]"), "chat_template_kwargs must be a map" },
        { WITH("'variables': {'a': ['\xed\xa0\x80']}"), "chat_template_kwargs.a[0] is not valid UTF-8" },
        { WITH("'variables': {'tools': []}"), "chat_template_kwargs.tools cannot be set; it is an option of its own" },
        { WITH("'reasoning_effort': '\xff'"), "reasoning_effort is not valid UTF-8" },
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_FREE char *wanted = xformat("invalid_request: %s", cases[i][1]);
        assert_gives("a", cases[i][0], wanted);
    }
    assert_gives("a", SAYING("[{'type': 'image_url'}]"),
                 "invalid_request: messages[1].content[0].image_url must be a map with either a url or data");
    assert_gives("a", WITH("'tools': [{'type': 'web_search'}]"), "unsupported: tools[0].type can only be \"function\"");
}

#define TURN "'<' + m.role + '>' + m.content + '.'"
#define GATHERED(start, step) "{% set s = namespace(all=" start ") %}{% for m in messages %}" step "{% endfor %}"

TEST(a_long_conversation_is_within_the_limits)
{
    enum { MESSAGES = 2000, SIZE = 8400 };
    static const char *const sources[] = {
        "{% for m in messages %}{% for later in messages[loop.index:] %}{% if later.role == 'tool' %}!{% endif %}"
        "{% endfor %}{{ " TURN " }}{% endfor %}",
        GATHERED("''", "{% set s.all = s.all + " TURN " %}") "{{ s.all }}",
        GATHERED("''", "{% set s.all = " TURN " + s.all %}") "{{ s.all }}",
        GATHERED("''", "{% set s.all = '<user>' + s.all + m.content + '.' %}") "{{ s.all | trim | replace('!', '') }}",
        GATHERED("[]", "{% set s.all = s.all + [" TURN "] %}") "{{ s.all | join }}",
        ("{% macro f(m) %}{{ '<user>' ~ (m.content | tojson)[1:-1] | lower }}.{% endmacro %}"
         "{% for m in messages %}{{ f(m) }}{% endfor %}"),
    };
    char content[SIZE + 1] = { 0 };
    memset(content, 'a', SIZE);
    AUTO(json_object) *request = json_of("{'messages': []}");
    for (int i = 0; i < MESSAGES; i++) {
        struct json_object *message = json_of(USER);
        json_set_text(message, "content", content);
        json_object_array_add(json_get(request, "messages"), message);
    }
    for (size_t i = 0; i < COUNT(sources); i++) {
        AUTO(chat_template) *template = open_file("chat_template.jinja", sources[i]);
        AUTO_PROMPT prompt = { 0 };
        struct err err;
        assert_ok(render(template, request, &prompt, &err), err);
        assert_int_equal(prompt.text.size, MESSAGES * (SIZE + strlen("<user>.")));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(renders_as_transformers_does),
        cmocka_unit_test(finds_the_template_or_none),
        cmocka_unit_test(a_broken_template_opens_and_fails_when_rendered),
        cmocka_unit_test(a_broken_config_does_not_open),
        cmocka_unit_test(only_the_request_is_literal),
        cmocka_unit_test(takes_what_clients_send),
        cmocka_unit_test(names_the_place_of_a_fault),
        cmocka_unit_test(a_long_conversation_is_within_the_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
