#include "text/chat/turns.h"

#include "proto/util/mem.h"
#include "text/chat/adapt/messages.h"
#include "text/unicode.h"

/* Bytes of the prompt. Both are 0 for none. */
struct byte_range {
    size_t begin, end;
};

/* Adds a message's text. Where media break it up, that is its first run of text parts. */
static void add_text(struct buf *text, const struct json_object *message)
{
    struct json_object *content = json_get(message, "content");
    buf_add(text, json_str(content));
    for (size_t i = 0; i < json_length(content); i++) {
        struct json_object *part = json_get(json_item(content, i), "text");
        if (!part && text->size > 0)
            return;
        buf_add(text, json_str(part));
    }
}

/* The first run of literal bytes at or after `from`. It is empty if there is none. */
static struct byte_range next_literal_run(const struct chat_prompt *prompt, size_t from)
{
    const char *literal = prompt->literal.at;
    size_t size = prompt->literal.size;
    while (from < size && !literal[from])
        from++;
    const char *end = memchr(literal + from, 0, size - from);
    return (struct byte_range){ from, end ? (size_t)(end - literal) : size };
}

/* Finds the first or the last place where the prompt shows a message's text, trimmed or not. That is the whole of a
 * literal run, or its last words if messages were joined. */
static struct byte_range find_message(const struct chat_prompt *prompt, const struct json_object *message, bool last)
{
    AUTO_BUF struct buf given = { 0 };
    add_text(&given, message);
    struct str text = buf_str(&prompt->text), wanted = buf_str(&given);
    size_t skipped = unicode_skip_spaces(wanted, 0);
    wanted = (struct str){ wanted.at + skipped, unicode_skip_spaces_back(wanted, wanted.size, skipped) - skipped };

    struct byte_range found = { 0 }, run = { 0 };
    while (wanted.size > 0 && (last || !found.end) && (run = next_literal_run(prompt, run.end)).begin < text.size) {
        size_t end = unicode_skip_spaces_back(text, run.end, run.begin), begin = end - wanted.size;
        if (end - run.begin < wanted.size || memcmp(text.at + begin, wanted.at, wanted.size) != 0)
            continue;
        size_t spaces = unicode_skip_spaces_back(text, begin, run.begin);
        if (spaces == run.begin || spaces < begin)
            found = (struct byte_range){ spaces, end };
    }
    return found;
}

static void add_message(struct json_object *messages, const char *role, const char *content)
{
    json_object_array_add(messages, json_set_text(json_set_text(NULL, "role", role), "content", content));
}

/* How many bytes of the generation prompt are gone once another turn follows, such as Qwen 3.5's empty think block.
 * Two turns of a made-up conversation show that. */
static size_t rewritten_bytes(const struct chat_template *template, struct chat_input input)
{
    if (!input.add_generation_prompt || input.continuation)
        return 0;
    AUTO(json_object) *messages = input.messages = json_object_new_array();
    input.tools = input.documents = NULL;
    struct chat_prompt first = { 0 }, second = { 0 };
    struct err ignored;
    add_message(messages, "user", "Ask");
    bool rendered = chat_render(template, &input, &first, &ignored) == 0;
    add_message(messages, "assistant", "Reply");
    add_message(messages, "user", "More");
    rendered = rendered && chat_render(template, &input, &second, &ignored) == 0;

    size_t same = 0, size = rendered ? first.text.size : 0;
    while (same < MIN(size, second.text.size) && first.text.at[same] == second.text.at[same])
        same++;
    bool only_ending = same < size && next_literal_run(&first, same).begin == size;
    chat_prompt_done(&first);
    chat_prompt_done(&second);
    return only_ending ? size - same : 0;
}

/* Where the template's next spelling of a special token ends, or SIZE_MAX. */
static size_t skip_special(const struct chat_prompt *prompt, size_t from, struct str spelling)
{
    struct str text = buf_str(&prompt->text);
    for (const char *at;
         spelling.size > 0 && (at = memmem(text.at + from, text.size - from, spelling.at, spelling.size));) {
        from = (size_t)(at - text.at) + 1;
        if (!prompt->literal.at[from - 1])
            return from - 1 + spelling.size;
    }
    return SIZE_MAX;
}

/* Sets each of `positions` to the number of tokens that end by that byte offset. A normalizer may make tokens spell
 * more or fewer bytes than they came from, so the count of bytes is put right at each special token. */
static void count_tokens(const struct chat_prompt *prompt, const struct tokenizer *tokenizer,
                         const struct tokens *tokens, const size_t *offsets, int *positions, size_t count)
{
    size_t end = 0, anchor = 0;
    for (size_t i = 0; i < tokens->count; i++) {
        struct str piece = tokenizer_piece(tokenizer, tokens->ids[i]);
        bool repeated = i > 0 && tokens->ids[i] == tokens->ids[i - 1];
        if (!tokenizer_is_special(tokenizer, tokens->ids[i]))
            end += piece.size;
        else if (!repeated ||
                 strncmp(prompt->text.at + anchor, piece.at, piece.size) == 0) /* or it is a medium's row */
            end = anchor = skip_special(prompt, anchor, piece);
        if (anchor == SIZE_MAX)
            return;
        for (size_t j = 0; j < count; j++)
            positions[j] += end <= offsets[j];
    }
}

/* A message's first characters may merge with the token before them, so that one is left out. */
static int before_text(struct byte_range text, int position)
{
    return text.end ? MAX(position - 1, 1) : 0;
}

struct chat_turns chat_turns_find(const struct chat_template *template, const struct chat_input *input,
                                  const struct chat_prompt *prompt, const struct tokenizer *tokenizer,
                                  const struct tokens *tokens)
{
    const struct json_object *messages = input->messages;
    size_t first = 0, last = json_length(messages);
    while (message_has_role(json_item(messages, first), "system") ||
           message_has_role(json_item(messages, first), "developer"))
        first++;
    for (size_t i = first; i < json_length(messages); i++)
        if (message_has_role(json_item(messages, i), "user"))
            last = i;
    struct byte_range user = find_message(prompt, json_item(messages, last), true);
    struct byte_range opening = first == last ? user : find_message(prompt, json_item(messages, first), false);
    size_t rewritten = rewritten_bytes(template, *input);

    size_t offsets[] = { opening.begin, user.begin, user.end, prompt->text.size - MIN(rewritten, prompt->text.size) };
    int positions[COUNT(offsets)] = { 0 };
    count_tokens(prompt, tokenizer, tokens, offsets, positions, COUNT(offsets));
    /* After a tool's result, some templates write no generation prompt. */
    bool rewrites = rewritten > 0 && next_literal_run(prompt, offsets[3]).begin == prompt->text.size;
    return (struct chat_turns){ before_text(opening, positions[0]), before_text(user, positions[1]), positions[2],
                                rewrites ? positions[3] : 0 };
}
