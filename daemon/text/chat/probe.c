#include "text/chat/probe.h"

/* Texts that no template has of its own. */
#define QUESTION "probe_question"
#define ANSWER "probe_answer"
#define SUBJECT "probe_subject"
#define NEXT_QUESTION "probe_sequel"
#define FUNCTION "probe_function"
#define ARGUMENT "probe_argument"
#define HIDDEN "probe_hidden"
#define CALL_ID "probe0001" /* Mistral's templates want nine characters */

struct turn {
    const char *role, *content;
};

static struct json_object *new_messages(const struct turn *turns, size_t count)
{
    struct json_object *messages = json_object_new_array();
    for (size_t i = 0; i < count; i++) {
        struct json_object *message = json_set_text(NULL, "role", turns[i].role);
        json_object_array_add(messages, json_set_text(message, "content", turns[i].content));
    }
    return messages;
}

/* Consumes the messages. */
static bool render(const struct probe *probe, struct json_object *messages, struct buf *ret_text)
{
    AUTO(json_object) *variables = json_share_all(NULL, probe->variables);
    json_set(variables, "messages", messages);
    for (size_t i = 0; i < json_length(messages) && probe->needs.reasoning; i++)
        if (!json_get(json_item(messages, i), "reasoning_content"))
            json_set_text(json_item(messages, i), "reasoning_content", "");
    return jinja_probe(probe->template, variables, ret_text);
}

/* Whether each turn's content comes out, and if `in_order` after that of the turn before. */
static bool shows(const struct probe *probe, const struct turn *turns, size_t count, bool in_order)
{
    AUTO_BUF struct buf text = { 0 };
    const char *at = render(probe, new_messages(turns, count), &text) ? buf_str(&text).at : NULL;
    for (size_t i = 0; i < count && at; i++)
        at = strstr(in_order ? at : buf_str(&text).at, turns[i].content);
    return at != NULL;
}

static bool is_opaque(const struct probe *probe)
{
    const struct turn turns[] = { { "user", QUESTION }, { "assistant", ANSWER }, { "user", NEXT_QUESTION } };
    return !shows(probe, turns, COUNT(turns), true);
}

bool probe_takes_first(const struct probe *probe, const char *role)
{
    const struct turn turns[] = { { role, SUBJECT }, { "user", QUESTION } };
    return shows(probe, turns, COUNT(turns), false) || is_opaque(probe);
}

/* Some templates show one system message wherever it stands, but no second one. Claude Code also sends one last. */
bool probe_takes_later(const struct probe *probe, const char *role)
{
    const struct turn turns[] = { { "system", "probe_instruction" }, { "user", QUESTION },
                                  { "assistant", ANSWER },           { role, SUBJECT },
                                  { "user", NEXT_QUESTION },         { role, "probe_reminder" } };
    size_t skipped = !probe_takes_first(probe, "system");
    return shows(probe, turns + skipped, COUNT(turns) - skipped, true) || is_opaque(probe);
}

bool probe_takes_users_in_a_row(const struct probe *probe)
{
    const struct turn turns[] = { { "user", QUESTION }, { "user", NEXT_QUESTION } };
    return shows(probe, turns, COUNT(turns), true) || is_opaque(probe);
}

bool probe_takes_answers_in_a_row(const struct probe *probe)
{
    const struct turn turns[] = {
        { "user", QUESTION }, { "assistant", ANSWER }, { "assistant", SUBJECT }, { "user", NEXT_QUESTION }
    };
    return shows(probe, turns, COUNT(turns), true) || is_opaque(probe);
}

bool probe_takes_no_question(const struct probe *probe)
{
    const struct turn turns[] = { { "system", SUBJECT }, { "assistant", ANSWER }, { "user", QUESTION } };
    size_t skipped = !probe_takes_first(probe, "system");
    for (size_t end = skipped + 1; end <= COUNT(turns); end++)
        if (!shows(probe, turns + skipped, end - skipped, false))
            return is_opaque(probe);
    return true;
}

bool probe_shows_later(const struct probe *probe, const char *role)
{
    const struct turn turns[] = { { "user", QUESTION }, { "assistant", ANSWER }, { role, SUBJECT } };
    AUTO_BUF struct buf text = { 0 };
    return !render(probe, new_messages(turns, COUNT(turns)), &text) || strstr(buf_str(&text).at, SUBJECT) ||
           is_opaque(probe);
}

/* Renders a lone question, with one variable changed unless `name` is NULL. */
static bool render_question(const struct probe *probe, const char *name, struct json_object *value,
                            struct buf *ret_text)
{
    const struct turn turns[] = { { "user", QUESTION } };
    AUTO(json_object) *variables = json_share_all(NULL, probe->variables);
    if (name)
        json_set(variables, name, json_object_get(value));
    return render(&(struct probe){ probe->template, variables }, new_messages(turns, COUNT(turns)), ret_text);
}

bool probe_renders_question(const struct probe *probe)
{
    return probe_takes_value(probe, NULL, NULL);
}

bool probe_takes_value(const struct probe *probe, const char *name, struct json_object *value)
{
    AUTO_BUF struct buf text = { 0 };
    return render_question(probe, name, value, &text);
}

bool probe_tells_apart(const struct probe *probe, const char *name, struct json_object *one, struct json_object *other)
{
    AUTO_BUF struct buf first = { 0 };
    AUTO_BUF struct buf second = { 0 };
    return render_question(probe, name, one, &first) != render_question(probe, name, other, &second) ||
           !str_equal(buf_str(&first), buf_str(&second));
}

/* Renders a question and an answer with these members, which are given as JSON. */
static bool render_answer(const struct probe *probe, const char *members, struct buf *ret_text)
{
    const struct turn turns[] = { { "user", QUESTION } };
    struct json_object *messages = new_messages(turns, COUNT(turns));
    json_object_array_add(messages, json_set_text(json_tokener_parse(members), "role", "assistant"));
    return render(probe, messages, ret_text);
}

/* Whether such an answer shows SUBJECT. A template that merely prints a list of parts shows HIDDEN too. */
static bool answer_shows_subject(const struct probe *probe, const char *members)
{
    AUTO_BUF struct buf text = { 0 };
    return render_answer(probe, members, &text) && strstr(buf_str(&text).at, SUBJECT) &&
           !strstr(buf_str(&text).at, HIDDEN);
}

bool probe_wants_thinking_parts(const struct probe *probe)
{
    static const char as_part[] = "{'content': [{'type': 'thinking', 'thinking': '" SUBJECT "', 'id': '" HIDDEN "'},"
                                  " {'type': 'text', 'text': '" ANSWER "'}]}";
    static const char as_member[] =
        "{'content': '" ANSWER "', 'reasoning_content': '" SUBJECT "', 'thinking': '" SUBJECT "'}";
    return answer_shows_subject(probe, as_part) && !answer_shows_subject(probe, as_member);
}

bool probe_takes_text_parts(const struct probe *probe)
{
    return answer_shows_subject(probe, "{'content': [{'type': 'text', 'text': '" SUBJECT "', 'id': '" HIDDEN "'}]}");
}

bool probe_takes_empty_answer(const struct probe *probe)
{
    AUTO_BUF struct buf text = { 0 };
    return render_answer(probe, "{'content': ''}", &text) || is_opaque(probe);
}

/* Makes messages of the turns. The one at `at` makes a call with this id, and a tool's message after it is its result.
 */
static struct json_object *new_call(const struct probe *probe, const struct turn *turns, size_t count, size_t at,
                                    const char *id)
{
    struct json_object *messages = new_messages(turns, count);
    struct json_object *calls = json_tokener_parse("[{'type': 'function', 'function': {'name': '" FUNCTION
                                                   "', 'arguments': {'text': '" ARGUMENT "'}}}]");
    if (probe->needs.arguments_as_text)
        json_set_text(json_get(json_item(calls, 0), "function"), "arguments", "{\"text\": \"" ARGUMENT "\"}");
    json_set_text(json_item(calls, 0), "id", id);
    json_set(json_item(messages, at), "tool_calls", calls);
    if (at + 1 < count)
        json_set_text(json_set_text(json_item(messages, at + 1), "tool_call_id", id), "name", FUNCTION);
    return messages;
}

/* Whether the messages, which it consumes, render and show this text. */
static bool renders_with(const struct probe *probe, struct json_object *messages, const char *wanted)
{
    AUTO_BUF struct buf text = { 0 };
    return render(probe, messages, &text) && strstr(buf_str(&text).at, wanted);
}

static const struct turn CALL_AND_RESULT[] = {
    { "user", QUESTION }, { "assistant", ANSWER }, { "tool", SUBJECT }, { "user", NEXT_QUESTION }
};

/* The first `count` messages of CALL_AND_RESULT. */
static struct json_object *new_exchange(const struct probe *probe, size_t count)
{
    return new_call(probe, CALL_AND_RESULT, count, 1, CALL_ID);
}

void probe_learn_needs(struct probe *probe, bool calls)
{
    struct probe other = *probe;
    other.needs.reasoning = true;
    if (is_opaque(probe) && !is_opaque(&other))
        *probe = other;
    other = *probe;
    other.needs.arguments_as_text = true;
    if (calls && !renders_with(probe, new_exchange(probe, 3), "") && renders_with(&other, new_exchange(&other, 3), ""))
        *probe = other;
}

struct omissions probe_call(const struct probe *probe)
{
    AUTO_BUF struct buf text = { 0 };
    bool rendered = render(probe, new_exchange(probe, 3), &text) || render(probe, new_exchange(probe, 2), &text);
    const char *shown = buf_str(&text).at;
    struct omissions omits = { !strstr(shown, ARGUMENT) && !renders_with(probe, new_exchange(probe, 2), FUNCTION),
                               rendered && !strstr(shown, ANSWER), !strstr(shown, SUBJECT) };
    if (omits.call) /* the result will follow an answer that spells the call */
        omits.result = !shows(probe, CALL_AND_RESULT, 3, true);
    return (omits.call || omits.content_beside_call || omits.result) && !is_opaque(probe) ? omits
                                                                                          : (struct omissions){ 0 };
}

bool probe_takes_answer_before_call(const struct probe *probe)
{
    const struct turn turns[] = {
        { "user", QUESTION }, { "assistant", ANSWER }, { "assistant", "" }, { "tool", SUBJECT }, { "assistant", ANSWER }
    };
    return renders_with(probe, new_call(probe, turns, COUNT(turns), 2, CALL_ID), "");
}

bool probe_takes_user_after_result(const struct probe *probe)
{
    return renders_with(probe, new_exchange(probe, 4), NEXT_QUESTION) ||
           !renders_with(probe, new_exchange(probe, 3), "") || is_opaque(probe);
}

/* Renders a call whose result has this content, which is given as JSON. */
static bool render_result(const struct probe *probe, const char *content, struct buf *ret_text)
{
    struct json_object *messages = new_exchange(probe, 3);
    json_set(json_item(messages, 2), "content", json_tokener_parse(content));
    return render(probe, messages, ret_text);
}

/* A template that merely prints a list of parts shows HIDDEN, and one that skips the image gives what the text does. */
static bool takes_media_in_result(const struct probe *probe)
{
    AUTO_BUF struct buf with = { 0 };
    AUTO_BUF struct buf without = { 0 };
    return render_result(probe, "[{'type': 'text', 'text': '" SUBJECT "', 'id': '" HIDDEN "'}, {'type': 'image'}]",
                         &with) &&
           render_result(probe, "[{'type': 'text', 'text': '" SUBJECT "'}]", &without) &&
           strstr(buf_str(&with).at, SUBJECT) && !strstr(buf_str(&with).at, HIDDEN) &&
           !str_equal(buf_str(&with), buf_str(&without));
}

static bool takes_result_without_call(const struct probe *probe)
{
    const struct turn first[] = { { "tool", SUBJECT }, { "user", QUESTION } };
    const struct turn later[] = {
        { "user", QUESTION }, { "assistant", ANSWER }, { "tool", SUBJECT }, { "assistant", NEXT_QUESTION }
    };
    const struct turn surplus[] = {
        { "user", QUESTION }, { "assistant", ANSWER }, { "tool", NEXT_QUESTION }, { "tool", SUBJECT }
    };
    return (shows(probe, first, COUNT(first), true) && shows(probe, later, COUNT(later), true) &&
            renders_with(probe, new_call(probe, surplus, COUNT(surplus), 1, CALL_ID), SUBJECT)) ||
           is_opaque(probe);
}

struct probe_results probe_results(const struct probe *probe)
{
    bool takes_usual = renders_with(probe, new_exchange(probe, 3), "");
    struct json_object *unnamed = new_exchange(probe, 3);
    json_object_object_del(json_item(unnamed, 2), "name");
    return (struct probe_results){
        .long_id = renders_with(probe, new_call(probe, CALL_AND_RESULT, 3, 1, "call_" CALL_ID), "") || !takes_usual,
        .no_name = renders_with(probe, unnamed, "") || !takes_usual,
        .no_call = takes_result_without_call(probe),
        .media = takes_media_in_result(probe),
        .own_id = renders_with(probe, new_exchange(probe, 2), FUNCTION ":0"),
    };
}
