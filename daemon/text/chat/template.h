/* template.h: a conversation to a prompt, through the model's own chat template, as transformers renders it.
 * A template is immutable once open, so threads may share one. */
#pragma once

#include "base/fileset.h"

#include <stdatomic.h>
#include <time.h>

struct chat_template;
struct tokenizer;

/* Finds the template and the special tokens that it may use. One that is missing or does not parse still opens, and
 * fails when rendered, since the model can complete text without it. */
MUST_USE int chat_template_open(const struct fileset *files, struct chat_template **ret, struct err *err);
bool chat_template_exists(const struct chat_template *template);

/* Parses a user's own template, with the special tokens of the `published` one, which may be NULL. */
MUST_USE int chat_template_replace(const struct chat_template *published, struct str source, struct chat_template **ret,
                                   struct err *err);

void chat_template_free(struct chat_template *template); /* accepts NULL */
DEFINE_AUTO(chat_template, chat_template_free);

/* Whether the source has this text, which is how to tell what a template can do. Accepts NULL. */
bool chat_template_mentions(const struct chat_template *template, const char *text);

/* Whether the template writes harmony, gpt-oss's format. */
static inline bool chat_template_is_harmony(const struct chat_template *template)
{
    return chat_template_mentions(template, "<|channel|>");
}

/* Renders variables that are made up to see what the template does, as they are and with its special tokens added. */
MUST_USE bool chat_template_probe(const struct chat_template *template, struct json_object *variables,
                                  struct buf *ret_text);

/* The part of the last message that the reply is asked to go on with. A message with no content has its reasoning.
 * CONTINUE_AUTO also takes an empty content for none, since a reply that was cut while reasoning has one. */
enum continuation { CONTINUE_NONE, CONTINUE_AUTO, CONTINUE_CONTENT, CONTINUE_REASONING };

/* The part that the rendered prompt leaves open. A blank part counts as nothing. */
enum continued { CONTINUED_NOTHING, CONTINUED_CONTENT, CONTINUED_REASONING };

/* All borrowed, and only `messages` is required. `messages` and `tools` have OpenAI's shapes, and are checked here. */
struct chat_input {
    struct json_object *messages, *tools, *documents;
    struct json_object *variables; /* chat_template_kwargs */
    const char *reasoning_effort;
    bool add_generation_prompt;
    enum continuation continuation;
    time_t now;
    const atomic_bool *cancelled;      /* another thread may stop the rendering */
    const struct media_parts *media;   /* NULL, or what the messages' media have turned out to be */
    const struct tokenizer *tokenizer; /* NULL, or the model's: it may have markers of calls that the template lacks */
};

struct chat_prompt {
    struct buf text;
    struct buf literal; /* a byte for each of the text's: non-zero where it came from the request, not the template */
    enum continued continued;
};

/* Fills a zeroed prompt. A conversation that is malformed, or that the template refuses, is an invalid_request. */
MUST_USE int chat_render(const struct chat_template *template, const struct chat_input *input, struct chat_prompt *ret,
                         struct err *err);
void chat_prompt_done(struct chat_prompt *prompt);
