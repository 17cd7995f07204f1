/* probe.h: finds out what a chat template shows of a conversation, by rendering small ones. */
#pragma once

#include "text/jinja/jinja.h"

/* Both are borrowed. A probe renders with the request's own variables, and with made-up messages. */
struct probe {
    const struct jinja *template;
    struct json_object *variables;
    struct {
        bool reasoning;         /* each message of the assistant's must have reasoning_content */
        bool arguments_as_text; /* a call's arguments must be JSON text */
    } needs;
};

/* Sets `needs`, which the made-up messages of all later probes then meet. It learns of calls only if `calls`. */
void probe_learn_needs(struct probe *probe, bool calls);

/* Whether the template renders a lone question: with the variables as they are, and with one of them changed. */
bool probe_renders_question(const struct probe *probe);
bool probe_takes_value(const struct probe *probe, const char *name, struct json_object *value);

/* Whether two values of a variable give different prompts for a lone question, or only one gives any. */
bool probe_tells_apart(const struct probe *probe, const char *name, struct json_object *one, struct json_object *other);

/* Each of these is true unless the template drops, moves or refuses such a message. All are true of a template that
 * does not show even a plain conversation, since nothing can be learnt from that one. */
bool probe_takes_first(const struct probe *probe, const char *role);
bool probe_takes_later(const struct probe *probe, const char *role);
bool probe_takes_users_in_a_row(const struct probe *probe);
bool probe_takes_answers_in_a_row(const struct probe *probe);
bool probe_takes_user_after_result(const struct probe *probe);
bool probe_takes_no_question(const struct probe *probe); /* the assistant speaks first, or nobody has spoken */

/* Whether the template shows a later message of this role anywhere. One that refuses it says so itself, and counts. */
bool probe_shows_later(const struct probe *probe, const char *role);

/* Whether the template shows an answer's reasoning only if that is a part of its content, of the type "thinking". */
bool probe_wants_thinking_parts(const struct probe *probe);

/* Whether the template reads an answer whose content is a list of text parts. */
bool probe_takes_text_parts(const struct probe *probe);

/* Whether the template renders an answer that has neither content nor calls. */
bool probe_takes_empty_answer(const struct probe *probe);

/* What a template leaves out of a tool call and its result. What it refuses counts as left out. */
struct omissions {
    bool call, content_beside_call, result;
};

struct omissions probe_call(const struct probe *probe);

/* Whether the template lets the assistant speak both before a call, in a message of its own, and after the result. */
bool probe_takes_answer_before_call(const struct probe *probe);

/* Which results of tools a template takes. */
struct probe_results {
    bool long_id; /* one whose id is as OpenAI's are, and not of nine letters and digits */
    bool no_name; /* one that does not name its tool */
    bool no_call; /* one that answers no call */
    bool media;   /* one with an image */
    bool own_id;  /* one whose id must be the template's own for the call: NAME:INDEX, by its place in its message */
};

struct probe_results probe_results(const struct probe *probe);
