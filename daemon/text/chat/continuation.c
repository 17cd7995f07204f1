/* continuation.c: a prompt that ends inside the last message, so that the reply goes on with it. */
#include "text/chat/conversation.h"

#include "text/jinja/jinja.h"
#include "text/parse/scan.h"
#include "text/unicode.h"

/* A template that trims the message takes this space too, which is how to tell that it does. */
static const char TAG[] = "CONTINUE_FINAL_MESSAGE_TAG ";

/* The tag counts as the template's own text, so that a request which spells it is not cut there. */
static void add_tag(struct json_object *owner, const char *key)
{
    struct jinja_string tagged = { 0 };
    buf_add(&tagged.text, json_str(json_get(owner, key)));
    jinja_string_add_trusted(&tagged, str_of(TAG));
    json_set(owner, key, jinja_string_finish(&tagged));
}

static int refuse(const char *why, struct err *err)
{
    return err_param(err, ERR_INVALID_REQUEST, "continue_final_message", "cannot be obeyed, since %s", why);
}

static int tag_reasoning(struct json_object *message, enum continued *ret, struct err *err)
{
    struct json_object *content = json_get(message, "content"), *reasoning = json_get(message, "reasoning_content");
    if (!reasoning)
        return refuse("the last message has no text to continue; give it some", err);
    if (json_str(content).size > 0 || json_length(content) > 0)
        return refuse("content follows the last message's reasoning; continue that, or leave it out", err);
    *ret = is_blank(json_str(reasoning)) ? CONTINUED_NOTHING : CONTINUED_REASONING;
    add_tag(message, "reasoning_content");
    json_set(message, "thinking", json_object_get(json_get(message, "reasoning_content")));
    json_set(message, "reasoning", json_object_get(json_get(message, "reasoning_content")));
    return 0;
}

/* Clients that know nothing of reasoning_content begin a model's reasoning in the content. */
static bool is_open_reasoning(struct str content)
{
    return str_begins(after_spaces(content), "<think>") &&
           !memmem(content.at, content.size, "</think>", strlen("</think>"));
}

int continuation_tag(struct json_object *variables, enum continuation asked, enum continued *ret, struct err *err)
{
    struct json_object *messages = json_get(variables, "messages");
    struct json_object *message = json_item(messages, json_length(messages) - 1);
    struct json_object *content = json_get(message, "content");
    if (json_get(message, "tool_calls"))
        return refuse("the last message has tool calls; send their results", err);
    bool only_reasoning = json_str(json_get(message, "reasoning_content")).size > 0 && json_is_string(content) &&
                          json_str(content).size == 0;
    if (asked == CONTINUE_REASONING || !content || (asked == CONTINUE_AUTO && only_reasoning))
        return tag_reasoning(message, ret, err);

    /* Content is still a list only if it has media, which may have been given the trusted text of a placeholder. */
    struct json_object *part = json_item(content, json_length(content) - 1);
    if (part && (!json_get(part, "text") || jinja_has_trusted_part(json_get(part, "text"))))
        return refuse("the last message ends with media; end it with a text part", err);
    struct str text = json_str(part ? json_get(part, "text") : content);
    *ret = is_open_reasoning(text)   ? CONTINUED_REASONING
           : is_blank(text) && !part ? CONTINUED_NOTHING
                                     : CONTINUED_CONTENT;
    add_tag(part ?: message, part ? "text" : "content");
    return 0;
}

int continuation_cut(struct chat_prompt *prompt, struct err *err)
{
    struct str text = buf_str(&prompt->text), word = { TAG, strlen(TAG) - 1 };
    for (size_t end = text.size; end >= word.size; end--) {
        size_t at = end - word.size;
        if (prompt->literal.at[at] || !str_equal((struct str){ text.at + at, word.size }, word))
            continue;
        if (text.at[end] != ' ')
            at = unicode_skip_spaces_back(text, at, 0);
        prompt->text.size = prompt->literal.size = at;
        prompt->text.at[at] = prompt->literal.at[at] = 0;
        return 0;
    }
    return refuse("this model's chat template does not show that part of the last message", err);
}
