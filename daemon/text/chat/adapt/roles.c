/* roles.c: which roles a template takes, and in what order. */
#include "text/chat/adapt/steps.h"

/* Each role that is not OpenAI's costs a probe. */
int adapt_check_roles(const struct probe *probe, struct err *err)
{
    enum { USUAL_ROLES = 5, MAX_OTHER_ROLES = 8 };
    const char *shown[USUAL_ROLES + MAX_OTHER_ROLES] = { "system", "developer", "user", "assistant", "tool" };
    struct json_object *messages = json_get(probe->variables, "messages");
    for (size_t i = 0, count = USUAL_ROLES; i < json_length(messages); i++) {
        struct str role = json_str(json_get(json_item(messages, i), "role"));
        if (str_is_any(role, shown, count))
            continue;
        AUTO_FREE char *param = xformat("messages[%zu].role", i);
        if (count == COUNT(shown))
            return err_param(err, ERR_INVALID_REQUEST, param, "is over the limit of %d roles of your own",
                             MAX_OTHER_ROLES);
        if (strlen(role.at) < role.size || !(i == 0 ? probe_takes_first : probe_shows_later)(probe, role.at))
            return err_param(err, ERR_INVALID_REQUEST, param,
                             "must be system, developer, user, assistant or tool, since this model's "
                             "chat template leaves out any other");
        shown[count++] = role.at;
    }
    return 0;
}

/* Makes one message of each run of those with this role, or if `leading` only of the run that the conversation opens
 * with. */
static void join_runs(struct json_object *variables, const char *role, bool leading)
{
    struct json_object *messages = json_get(variables, "messages"), *out = json_object_new_array();
    for (size_t first = 0, end; first < json_length(messages); first = end) {
        struct json_object *message = json_item(messages, first);
        bool joins = message_has_role(message, role) && (first == 0 || !leading);
        for (end = first + 1; joins && message_has_role(json_item(messages, end), role);)
            end++;
        if (end > first + 1)
            json_set(message, "content", messages_join_contents(messages, first, end));
        json_object_array_add(out, json_object_get(message));
    }
    json_set(variables, "messages", out);
}

/* A template that prints any role as it comes would show `developer` to a model that has never seen that word there. */
static void adapt_developer(const struct chat_template *template, const struct probe *probe)
{
    if (!messages_have_role(probe->variables, 0, "developer"))
        return;
    bool known = chat_template_mentions(template, "'developer'") || chat_template_mentions(template, "\"developer\"");
    if (!known || !probe_takes_first(probe, "developer") || !probe_takes_later(probe, "developer"))
        messages_replace_role(probe->variables, 0, SIZE_MAX, "developer", "system");
}

/* A system message that the template does not take where it stands becomes a user's. */
void adapt_instructions(const struct chat_template *template, const struct probe *probe)
{
    struct json_object *variables = probe->variables;
    adapt_developer(template, probe);
    if (messages_have_role(variables, 1, "system") && !probe_takes_later(probe, "system")) {
        join_runs(variables, "system", true);
        messages_replace_role(variables, 1, SIZE_MAX, "system", "user");
    }
    if (message_has_role(json_item(json_get(variables, "messages"), 0), "system") &&
        !probe_takes_first(probe, "system"))
        messages_replace_role(variables, 0, 1, "system", "user");
}

static bool is_user(const struct json_object *message)
{
    return message_has_role(message, "user");
}

static bool is_assistant(const struct json_object *message)
{
    return message_has_role(message, "assistant");
}

static bool is_answer(const struct json_object *message)
{
    return is_assistant(message) && !json_get(message, "tool_calls");
}

static bool is_call_or_result(const struct json_object *message)
{
    return json_get(message, "tool_calls") || message_has_role(message, "tool");
}

typedef bool message_test(const struct json_object *message);

static bool has_pair(struct json_object *variables, message_test *first, message_test *second)
{
    struct json_object *messages = json_get(variables, "messages");
    for (size_t i = 1; i < json_length(messages); i++)
        if (first(json_item(messages, i - 1)) && second(json_item(messages, i)))
            return true;
    return false;
}

/* Gives the last of the messages from `first` to before `end` the content and the reasoning of them all. */
static void join_into_last(struct json_object *messages, size_t first, size_t end)
{
    struct json_object *last = json_item(messages, end - 1);
    AUTO(json_object) *thoughts = json_object_new_array();
    for (size_t i = first; i < end; i++) {
        struct json_object *reasoning = json_get(json_item(messages, i), "reasoning_content");
        if (reasoning)
            json_object_array_add(thoughts, message_new("assistant", json_object_get(reasoning)));
    }
    json_set(last, "content", messages_join_contents(messages, first, end));
    if (json_length(thoughts) == 0)
        return;
    json_set(last, "reasoning_content", messages_join_contents(thoughts, 0, json_length(thoughts)));
    json_share(last, "thinking", last, "reasoning_content");
}

void adapt_answers_in_a_row(const struct probe *probe)
{
    if (!has_pair(probe->variables, is_answer, is_assistant) || probe_takes_answers_in_a_row(probe))
        return;
    struct json_object *messages = json_get(probe->variables, "messages"), *out = json_object_new_array();
    for (size_t first = 0, end; first < json_length(messages); first = end) {
        for (end = first + 1; is_answer(json_item(messages, end - 1)) && is_assistant(json_item(messages, end));)
            end++;
        if (end > first + 1)
            join_into_last(messages, first, end);
        json_object_array_add(out, json_object_get(json_item(messages, end - 1)));
    }
    json_set(probe->variables, "messages", out);
}

/* An empty message of the user's opens a conversation that the assistant would open, or that has only instructions. */
static void open_with_user(const struct probe *probe)
{
    struct json_object *messages = json_get(probe->variables, "messages");
    size_t first = 0;
    while (message_has_role(json_item(messages, first), "system") ||
           message_has_role(json_item(messages, first), "developer"))
        first++;
    struct json_object *opening = json_item(messages, first);
    if ((opening && !is_assistant(opening) && !message_has_role(opening, "tool")) || probe_takes_no_question(probe))
        return;
    struct json_object *out = json_object_new_array();
    for (size_t i = 0; i <= json_length(messages); i++) {
        if (i == first)
            json_object_array_add(out, message_new("user", json_object_new_string("")));
        if (i < json_length(messages))
            json_object_array_add(out, json_object_get(json_item(messages, i)));
    }
    json_set(probe->variables, "messages", out);
}

/* Mistral's templates want an answer between a call and the user's next message. They get an empty one. */
static void answer_before_user(struct json_object *variables)
{
    struct json_object *messages = json_get(variables, "messages"), *out = json_object_new_array();
    for (size_t i = 0; i < json_length(messages); i++) {
        json_object_array_add(out, json_object_get(json_item(messages, i)));
        if (is_call_or_result(json_item(messages, i)) && is_user(json_item(messages, i + 1)))
            json_object_array_add(out, message_new("assistant", json_object_new_string("")));
    }
    json_set(variables, "messages", out);
}

/* For a template that shows no content beside a call, and takes no answer before one: that content opens the answer
 * that follows the calls. */
static void move_content_to_answer(struct json_object *messages)
{
    AUTO(json_object) *speakers = json_object_new_array();
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *message = json_item(messages, i);
        if (is_assistant(message))
            json_object_array_add(speakers, json_object_get(message));
        if (!is_answer(message))
            continue;
        json_set(message, "content", messages_join_contents(speakers, 0, json_length(speakers)));
        json_object_array_del_idx(speakers, 0, json_length(speakers));
    }
}

static bool speaks_beside_call(struct json_object *messages)
{
    for (size_t i = 0; i < json_length(messages); i++)
        if (json_get(json_item(messages, i), "tool_calls") && message_has_content(json_item(messages, i)))
            return true;
    return false;
}

void adapt_turns(const struct probe *probe)
{
    struct json_object *variables = probe->variables;
    open_with_user(probe);
    if (has_pair(variables, is_user, is_user) && !probe_takes_users_in_a_row(probe))
        join_runs(variables, "user", false);
    if (has_pair(variables, is_call_or_result, is_user) && !probe_takes_user_after_result(probe))
        answer_before_user(variables);
    if (speaks_beside_call(json_get(variables, "messages")) && !probe_takes_answer_before_call(probe) &&
        probe_call(probe).content_beside_call)
        move_content_to_answer(json_get(variables, "messages"));
}
