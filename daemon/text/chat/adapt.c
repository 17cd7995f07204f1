#include "text/chat/adapt.h"

#include "base/fnv.h"
#include "proto/util/mem.h"
#include "text/chat/probe.h"
#include "text/message.h"

static bool has_role(const struct json_object *message, const char *role)
{
    return strcmp(json_text(message, "role", ""), role) == 0;
}

static bool has_content(const struct json_object *message)
{
    return json_str(json_get(message, "content")).size > 0 || json_length(json_get(message, "content")) > 0;
}

static void set_role(struct json_object *message, const char *role)
{
    json_set(message, "role", jinja_trusted_string(str_of(role)));
}

static void set_default(struct json_object *variables, const char *name, bool value)
{
    if (!json_get(variables, name))
        json_set_flag(variables, name, value);
}

/* Qwen's templates refuse any effort but a few. The nearest that they take is used, and of two the higher. */
static void avoid_refused_effort(const struct probe *probe, const char *asked)
{
    static const char *const scale[] = { "none", "off", "minimal", "low", "medium", "high", "xhigh", "max" };
    size_t at = 0;
    while (at < COUNT(scale) && strcmp(scale[at], asked) != 0)
        at++;
    if (at == COUNT(scale) || probe_takes_effort(probe, asked))
        return;
    for (size_t step = 2; step < 2 * COUNT(scale); step++) {
        size_t other = step % 2 ? at - step / 2 : at + step / 2; /* wraps below 0 */
        if (other < COUNT(scale) && probe_takes_effort(probe, scale[other])) {
            json_set_text(probe->variables, "reasoning_effort", scale[other]);
            return;
        }
    }
}

/* Maps reasoning_effort to a value that the template knows, since OpenAI's scale is longer than any model's. */
static int adapt_effort(const struct chat_template *template, const struct probe *probe, struct err *err)
{
    static const struct {
        const char *asked, *nearest;
    } efforts[] = { { "none", "low" },  { "minimal", "low" }, { "low", "low" }, { "medium", "medium" },
                    { "high", "high" }, { "xhigh", "high" },  { "max", "high" } };
    struct json_object *variables = probe->variables;
    const char *asked = json_text(variables, "reasoning_effort", NULL), *nearest = NULL;
    if (!asked)
        return 0;
    for (size_t i = 0; i < COUNT(efforts); i++)
        if (strcmp(asked, efforts[i].asked) == 0)
            nearest = efforts[i].nearest;

    if (strcmp(asked, "none") == 0)
        set_default(variables, "enable_thinking", false);
    else if (nearest && strcmp(nearest, "high") != 0) /* Nemotron has one step down from its best, under either name */
        set_default(variables, chat_template_mentions(template, "low_effort") ? "low_effort" : "medium_effort", true);
    if (nearest && chat_template_mentions(template, "<|think|>")) /* Gemma 4 reasons only when it is asked to */
        set_default(variables, "enable_thinking", true);
    if (nearest && chat_template_mentions(template, "reasoning_strength") && !json_get(variables, "reasoning_strength"))
        json_set_text(variables, "reasoning_strength", nearest); /* Muse's name for it */
    if (!chat_template_is_harmony(template)) {
        if (chat_template_mentions(template, "reasoning_effort"))
            avoid_refused_effort(probe, asked);
        return 0;
    }
    if (!nearest)
        return err_set(err, ERR_INVALID_REQUEST, "this model's reasoning_effort is low, medium or high");
    json_set_text(variables, "reasoning_effort", nearest);
    return 0;
}

/* gpt-oss's template fails on a function with no description. */
static void fill_descriptions(struct json_object *tools)
{
    for (size_t i = 0; i < json_length(tools); i++) {
        struct json_object *function = json_get(json_item(tools, i), "function");
        if (json_get(function, "description"))
            continue;
        function = json_share_all(NULL, function);
        json_set_text(function, "description", "");
        json_set(json_item(tools, i), "function", function);
    }
}

/* gpt-oss's template refuses a call that has both content and thinking, and renders either as analysis. */
static void fold_content_into_thinking(struct json_object *message)
{
    struct str thinking = json_str(json_get(message, "thinking")), content = json_str(json_get(message, "content"));
    if (thinking.size == 0 || content.size == 0)
        return;
    AUTO_BUF struct buf both = { 0 };
    buf_add(&both, thinking);
    buf_add(&both, str_of("\n\n"));
    buf_add(&both, content);
    json_set(message, "thinking", json_from_str(buf_str(&both)));
    json_set_text(message, "content", "");
}

/* As Python's json.dumps() spells it, which is what models were tuned on. */
static void add_json(struct buf *out, struct json_object *value)
{
    const char *text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE);
    for (bool quoted = false; *text; text++) {
        size_t size = *text == '\\' ? 2 : 1;
        quoted ^= *text == '"';
        buf_add(out, (struct str){ text, size });
        if (!quoted && (*text == ',' || *text == ':'))
            buf_add(out, str_of(" "));
        text += size - 1;
    }
}

static void add_text_part(struct json_object *parts, struct json_object *text)
{
    json_object_array_add(parts, json_set(json_set_text(NULL, "type", "text"), "text", text));
}

/* For a template that knows no tool_calls: they follow the content as JSON, after a marker that may be empty. */
static void write_calls_as_content(struct json_object *message, const char *marker)
{
    AUTO(json_object) *list = json_object_new_array();
    struct json_object *calls = json_get(message, "tool_calls");
    for (size_t i = 0; i < json_length(calls); i++) {
        struct json_object *function = json_get(json_item(calls, i), "function"), *call = json_object_new_object();
        json_set(call, "name", json_object_get(json_get(function, "name")));
        json_set(call, "arguments", json_object_get(json_get(function, "arguments")));
        json_object_array_add(list, call);
    }
    AUTO_BUF struct buf text = { 0 };
    struct json_object *content = json_get(message, "content");
    buf_add(&text, json_str(content));
    if (!*marker && text.size > 0)
        buf_add(&text, str_of("\n"));
    size_t marker_at = text.size;
    buf_add(&text, str_of(marker));
    add_json(&text, list);
    struct json_object *written = jinja_partly_trusted_string(buf_str(&text), marker_at, marker_at + strlen(marker));
    if (json_length(content) > 0)
        add_text_part(content, written);
    else
        json_set(message, "content", written);
}

/* For a template that shows a message's calls or its content: the content becomes a message of its own, before them. */
static void give_content_a_turn(struct json_object *variables)
{
    struct json_object *messages = json_get(variables, "messages"), *out = json_object_new_array();
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *message = json_item(messages, i), *content = json_get(message, "content");
        if (json_get(message, "tool_calls") && has_content(message)) {
            struct json_object *turn = json_object_new_object();
            set_role(turn, "assistant");
            json_set(turn, "content", json_object_get(content));
            json_object_array_add(out, turn);
            json_set_text(message, "content", "");
        }
        json_object_array_add(out, json_object_get(message));
    }
    json_set(variables, "messages", out);
}

/* The index of the result of a call, among the messages from `first` to before `end`: by its id, else by its place. */
static size_t find_result(struct json_object *messages, size_t first, size_t end, struct json_object *call,
                          size_t place)
{
    const char *id = json_text(call, "id", "");
    for (size_t i = first; i < end && *id; i++)
        if (strcmp(json_text(json_item(messages, i), "tool_call_id", ""), id) == 0)
            return i;
    return first + place;
}

/* Most templates show no ids, so a model can pair results with calls only by their order. Clients that run tools in
 * parallel may append the results in any order. */
static void sort_results(struct json_object *messages, size_t at)
{
    struct json_object *calls = json_get(json_item(messages, at), "tool_calls");
    size_t next = at + 1, end = next;
    while (json_length(calls) > 1 && end - next < MAX_CALLS && has_role(json_item(messages, end), "tool"))
        end++;
    for (size_t i = 0; i < json_length(calls) && next < end; i++) {
        size_t found = find_result(messages, next, end, json_item(calls, i), end - next);
        if (found == end)
            continue;
        struct json_object *result = json_object_get(json_item(messages, found));
        for (; found > next; found--)
            json_object_array_put_idx(messages, found, json_object_get(json_item(messages, found - 1)));
        json_object_array_put_idx(messages, next++, result);
    }
}

/* Moves the message at `at` to `out` as one for each call, each followed by its result. */
static void split_calls(struct json_object *messages, size_t at, struct json_object *out)
{
    struct json_object *message = json_item(messages, at), *calls = json_get(message, "tool_calls");
    size_t end = at + 1;
    while (has_role(json_item(messages, end), "tool"))
        end++;
    for (size_t i = 0; i < json_length(calls); i++) {
        struct json_object *turn = i == 0 ? json_share_all(NULL, message) : json_object_new_object();
        struct json_object *one = json_object_new_array();
        json_object_array_add(one, json_object_get(json_item(calls, i)));
        json_set(turn, "tool_calls", one);
        json_set(turn, "role", json_object_get(json_get(message, "role")));
        json_object_array_add(out, turn);

        size_t result = find_result(messages, at + 1, MIN(end, at + 1 + MAX_CALLS), json_item(calls, i), i);
        if (result < end && json_item(messages, result)) {
            json_object_array_add(out, json_object_get(json_item(messages, result)));
            json_object_array_put_idx(messages, result, NULL);
        }
    }
}

/* The templates of gpt-oss and Llama 3 take one call in a message, and drop or refuse the others. */
static void give_each_call_a_turn(struct json_object *variables)
{
    struct json_object *messages = json_get(variables, "messages"), *out = json_object_new_array();
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *message = json_item(messages, i);
        if (json_length(json_get(message, "tool_calls")) > 1)
            split_calls(messages, i, out);
        else if (message)
            json_object_array_add(out, json_object_get(message));
    }
    json_set(variables, "messages", out);
}

/* The contents of the messages from `first` to before `end`, with blank lines between. */
static struct json_object *join_contents(struct json_object *messages, size_t first, size_t end)
{
    AUTO(json_object) *parts = json_object_new_array();
    AUTO_BUF struct buf text = { 0 };
    size_t trusted_from = 0, trusted_to = 0;
    bool media = false;
    for (size_t i = first; i < end; i++) {
        struct json_object *content = json_get(json_item(messages, i), "content");
        if (i > first) {
            add_text_part(parts, json_object_new_string("\n\n"));
            buf_add(&text, str_of("\n\n"));
        }
        for (size_t j = 0; j < json_length(content); j++)
            json_object_array_add(parts, json_object_get(json_item(content, j)));
        if (json_length(content) == 0)
            add_text_part(parts, json_object_get(content));
        media |= json_length(content) > 0;
        if (jinja_trusted_span(content, &trusted_from, &trusted_to)) /* the tag of a continuation */
            trusted_from += text.size, trusted_to += text.size;
        buf_add(&text, json_str(content));
    }
    return media ? TAKE(parts) : jinja_partly_trusted_string(buf_str(&text), trusted_from, trusted_to);
}

/* Makes one message of each run of those with this role, or if `leading` only of the run that the conversation opens
 * with. */
static void join_runs(struct json_object *variables, const char *role, bool leading)
{
    struct json_object *messages = json_get(variables, "messages"), *out = json_object_new_array();
    for (size_t first = 0, end; first < json_length(messages); first = end) {
        struct json_object *message = json_item(messages, first);
        bool joins = has_role(message, role) && (first == 0 || !leading);
        for (end = first + 1; joins && has_role(json_item(messages, end), role);)
            end++;
        if (end > first + 1)
            json_set(message, "content", join_contents(messages, first, end));
        json_object_array_add(out, json_object_get(message));
    }
    json_set(variables, "messages", out);
}

static bool any_has_role(struct json_object *variables, size_t first, const char *role)
{
    struct json_object *messages = json_get(variables, "messages");
    for (size_t i = first; i < json_length(messages); i++)
        if (has_role(json_item(messages, i), role))
            return true;
    return false;
}

/* Replaces a role in the messages from `first` to before `end`. Returns whether any had it. */
static bool replace_role(struct json_object *variables, size_t first, size_t end, const char *role, const char *other)
{
    struct json_object *messages = json_get(variables, "messages");
    bool replaced = false;
    for (size_t i = first; i < MIN(end, json_length(messages)); i++) {
        if (has_role(json_item(messages, i), role)) {
            set_role(json_item(messages, i), other);
            replaced = true;
        }
    }
    return replaced;
}

/* A template that prints any role as it comes would show `developer` to a model that has never seen that word there. */
static void adapt_developer(const struct chat_template *template, const struct probe *probe)
{
    if (!any_has_role(probe->variables, 0, "developer"))
        return;
    bool known = chat_template_mentions(template, "'developer'") || chat_template_mentions(template, "\"developer\"");
    if (!known || !probe_takes_first(probe, "developer") || !probe_takes_later(probe, "developer"))
        replace_role(probe->variables, 0, SIZE_MAX, "developer", "system");
}

/* A system message that the template does not take where it stands becomes a user's. Returns whether any did. */
static bool adapt_system(const struct probe *probe)
{
    struct json_object *variables = probe->variables;
    bool changed = false;
    if (any_has_role(variables, 1, "system") && !probe_takes_later(probe, "system")) {
        join_runs(variables, "system", true);
        changed = replace_role(variables, 1, SIZE_MAX, "system", "user");
    }
    if (has_role(json_item(json_get(variables, "messages"), 0), "system") && !probe_takes_first(probe, "system"))
        changed |= replace_role(variables, 0, 1, "system", "user");
    return changed;
}

/* Refuses a message whose role is not OpenAI's, unless the template shows it. Each such role costs a probe. */
static int check_roles(const struct probe *probe, struct err *err)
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

static bool has_calls(struct json_object *variables)
{
    struct json_object *messages = json_get(variables, "messages");
    for (size_t i = 0; i < json_length(messages); i++)
        if (json_get(json_item(messages, i), "tool_calls"))
            return true;
    return any_has_role(variables, 0, "tool");
}

/* Makes an id one of nine letters and digits, by FNV-1a, so that it is the same in every turn. `place` stands for an id
 * that is missing. */
static void shorten_id(struct json_object *owner, const char *key, uint64_t place)
{
    enum { SIZE = 9 };
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    struct str id = json_str(json_get(owner, key));
    if (id.size == SIZE && strspn(id.at, digits) == SIZE)
        return;
    uint64_t hash = fnv_add(FNV_OFFSET_BASIS ^ (id.size > 0 ? 0 : place), id.at, id.size);
    char text[SIZE + 1] = "";
    for (size_t i = 0; i < SIZE; i++, hash /= sizeof digits - 1)
        text[i] = digits[hash % (sizeof digits - 1)];
    json_set_text(owner, key, text);
}

/* Mistral's templates refuse ids of any other form. A result with no id gets that of the call in its place. */
static void shorten_ids(struct json_object *messages)
{
    struct json_object *calls = NULL;
    for (size_t i = 0, call_count = 0, result_count = 0; i < json_length(messages); i++) {
        struct json_object *message = json_item(messages, i);
        if (!has_role(message, "tool")) {
            calls = json_get(message, "tool_calls");
            result_count = 0;
            for (size_t j = 0; j < json_length(calls); j++)
                shorten_id(json_item(calls, j), "id", call_count++);
            continue;
        }
        struct json_object *call = json_item(calls, result_count++);
        if (json_str(json_get(message, "tool_call_id")).size == 0)
            json_share(message, "tool_call_id", call, "id");
        shorten_id(message, "tool_call_id", call_count);
    }
}

/* Returns whether the result of a call became a user's message. */
static bool adapt_calls(const struct chat_template *template, const struct probe *probe)
{
    struct json_object *variables = probe->variables;
    bool harmony = chat_template_is_harmony(template);
    bool granite = chat_template_mentions(template, "<|tool_call|>") && !chat_template_mentions(template, "tool_calls");
    bool own_roles = granite && chat_template_mentions(template, "assistant_tool_call"); /* Granite 3.0 */
    struct omissions omits = granite ? (struct omissions){ true, own_roles } : probe_call(probe);
    if (omits.content_beside_call && !harmony && (granite || probe_takes_answer_before_call(probe)))
        give_content_a_turn(variables);
    struct json_object *messages = json_get(variables, "messages");
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *message = json_item(messages, i);
        if (!json_get(message, "tool_calls"))
            continue;
        sort_results(messages, i);
        if (harmony)
            fold_content_into_thinking(message);
        if (omits.call)
            write_calls_as_content(message, granite && !own_roles ? "<|tool_call|>" : "");
        if (own_roles)
            set_role(message, "assistant_tool_call");
    }
    if (probe_wants_short_ids(probe))
        shorten_ids(messages);
    if (own_roles)
        replace_role(variables, 0, SIZE_MAX, "tool", "tool_response");
    if (chat_template_mentions(template, "tool_calls[0]"))
        give_each_call_a_turn(variables);
    return omits.result && replace_role(variables, 0, SIZE_MAX, "tool", "user");
}

static bool has_reasoning(const struct json_object *message)
{
    return has_role(message, "assistant") && json_str(json_get(message, "reasoning_content")).size > 0;
}

static bool is_empty_answer(const struct json_object *message)
{
    return has_role(message, "assistant") && !has_content(message) && !json_get(message, "tool_calls");
}

static void move_reasoning_into_content(struct json_object *message)
{
    struct json_object *content = json_get(message, "content"), *parts = json_object_new_array();
    struct json_object *reasoning = json_object_get(json_get(message, "reasoning_content"));
    json_object_array_add(parts, json_set(json_set_text(NULL, "type", "thinking"), "thinking", reasoning));
    for (size_t i = 0; i < json_length(content); i++)
        json_object_array_add(parts, json_object_get(json_item(content, i)));
    if (json_str(content).size > 0)
        add_text_part(parts, json_object_get(content));
    json_set(message, "content", parts);
}

static bool any_message(struct json_object *messages, bool (*matches)(const struct json_object *message))
{
    for (size_t i = 0; i < json_length(messages); i++)
        if (matches(json_item(messages, i)))
            return true;
    return false;
}

/* Mistral's templates read reasoning only from the content's parts. */
static void adapt_reasoning(const struct probe *probe)
{
    struct json_object *messages = json_get(probe->variables, "messages");
    if (!any_message(messages, has_reasoning) || !probe_wants_thinking_parts(probe))
        return;
    for (size_t i = 0; i < json_length(messages); i++)
        if (has_reasoning(json_item(messages, i)))
            move_reasoning_into_content(json_item(messages, i));
}

/* A reply may be empty, and some templates refuse that. They get an empty text part, or failing that a space. */
static void adapt_empty_answers(const struct probe *probe)
{
    struct json_object *messages = json_get(probe->variables, "messages");
    if (!any_message(messages, is_empty_answer) || probe_takes_empty_answer(probe))
        return;
    bool as_part = probe_takes_text_parts(probe);
    for (size_t i = 0; i < json_length(messages); i++) {
        if (!is_empty_answer(json_item(messages, i)))
            continue;
        struct json_object *content = as_part ? json_object_new_array() : json_object_new_string(" ");
        if (as_part)
            add_text_part(content, json_object_new_string(""));
        json_set(json_item(messages, i), "content", content);
    }
}

int adapt_variables(const struct chat_template *template, const struct jinja *parsed, struct json_object *variables,
                    struct err *err)
{
    const struct probe probe = { parsed, variables };
    if (chat_template_is_harmony(template))
        fill_descriptions(json_get(variables, "tools"));
    if (adapt_effort(template, &probe, err) < 0 || check_roles(&probe, err) < 0)
        return -1;
    adapt_developer(template, &probe);
    bool more_users = adapt_system(&probe);
    if (has_calls(variables))
        more_users |= adapt_calls(template, &probe);
    if (more_users && !probe_takes_users_in_a_row(&probe))
        join_runs(variables, "user", false);
    adapt_reasoning(&probe);
    adapt_empty_answers(&probe);
    return 0;
}

struct json_object *adapt_for_remote(struct json_object *messages)
{
    struct json_object *out = json_object_new_array();
    for (size_t i = 0; i < json_length(messages); i++) {
        struct json_object *given = json_item(messages, i);
        bool developer = has_role(given, "developer");
        json_object_array_add(out, developer ? json_share_all(NULL, given) : json_object_get(given));
        if (developer)
            json_set_text(json_item(out, i), "role", "system");
    }
    return out;
}
