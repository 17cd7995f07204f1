/* results.c: pairs the results of tools with their calls. Most templates show no ids, so a model can pair them only by
 * their order, while clients that run tools in parallel append the results in any order. Ollama's clients send no ids.
 */
#include "base/fnv.h"
#include "text/chat/adapt/steps.h"
#include "text/message.h"

#include <inttypes.h>

enum { SHORT_ID = 9 };

struct pairing {
    struct probe_results takes;
    bool named_ids;      /* as Kimi K2 has them */
    uint64_t call_count; /* so far in the conversation */
    struct json_object *out;
};

/* Gives a call that has no id one of nine letters and digits, from its `place` in the conversation. With `shorten`, an
 * id of any other form is hashed to such a one. Either is the same in every turn. */
static void settle_id(struct json_object *call, uint64_t place, bool shorten)
{
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    struct str id = json_str(json_get(call, "id"));
    if (id.size > 0 && (!shorten || (id.size == SHORT_ID && strspn(id.at, digits) == SHORT_ID)))
        return;
    uint64_t hash =
        id.size > 0 ? fnv_add(FNV_OFFSET_BASIS, id.at, id.size) : fnv_add(FNV_OFFSET_BASIS, &place, sizeof place);
    char text[SHORT_ID + 1] = "";
    for (size_t i = 0; i < SHORT_ID; i++, hash /= sizeof digits - 1)
        text[i] = digits[hash % (sizeof digits - 1)];
    json_set_text(call, "id", text);
}

/* Kimi K2 names the tool only in a call's id, and numbers calls through the conversation. */
static void name_id(struct json_object *call, uint64_t number)
{
    AUTO_FREE char *id = xformat("functions.%s:%" PRIu64, json_text(json_get(call, "function"), "name", ""), number);
    json_set_text(call, "id", id);
}

/* A result belongs to the call with its id, else to the first of its name, else to the first that is left. */
enum match { BY_ID, BY_NAME, BY_PLACE, MATCH_COUNT };

static bool matches(const struct json_object *result, const struct json_object *call, enum match by)
{
    struct str own = json_str(json_get(result, by == BY_ID ? "tool_call_id" : "name"));
    struct str wanted = json_str(by == BY_ID ? json_get(call, "id") : json_get(json_get(call, "function"), "name"));
    return by == BY_PLACE || (own.size > 0 && str_equal(own, wanted));
}

/* Returns a list with each call's result, or null. Those results become null in `results`. */
static struct json_object *take_results(const struct json_object *calls, struct json_object *results)
{
    struct json_object *paired = json_object_new_array();
    for (enum match by = 0; by < MATCH_COUNT; by++) {
        for (size_t i = 0; i < MIN(json_length(calls), (size_t)MAX_CALLS); i++) {
            for (size_t j = 0; j < MIN(json_length(results), (size_t)MAX_CALLS) && !json_item(paired, i); j++) {
                if (!json_item(results, j) || !matches(json_item(results, j), json_item(calls, i), by))
                    continue;
                json_object_array_put_idx(paired, i, json_object_get(json_item(results, j)));
                json_object_array_put_idx(results, j, NULL);
            }
        }
    }
    return paired;
}

/* A medium may have been given the trusted text of its placeholder. */
static bool is_medium(const struct json_object *part)
{
    return !json_get(part, "text") || jinja_has_trusted_part(json_get(part, "text"));
}

/* Content is a list only if it has media. This moves them to `media`, and leaves the text as a string. */
static void take_media(struct json_object *result, struct json_object *media)
{
    struct json_object *parts = json_get(result, "content");
    AUTO_BUF struct buf text = { 0 };
    for (size_t i = 0; i < json_length(parts); i++) {
        if (is_medium(json_item(parts, i)))
            json_object_array_add(media, json_object_get(json_item(parts, i)));
        else
            buf_add(&text, json_str(json_get(json_item(parts, i), "text")));
    }
    if (json_length(parts) > 0)
        json_set(result, "content", json_from_str(buf_str(&text)));
}

/* Adds the results that follow a message to the output, in the order of its calls. Media are matched with their
 * placeholders by order, so those of several results are moved out before the results are. */
static void add_results(struct pairing *pairing, struct json_object *calls, struct json_object *results)
{
    AUTO(json_object) *media = json_object_new_array();
    size_t with_media = 0;
    for (size_t i = 0; i < json_length(results); i++)
        with_media += json_is_array(json_get(json_item(results, i), "content"));
    for (size_t i = 0; i < json_length(results) && (with_media > 1 || !pairing->takes.media); i++)
        take_media(json_item(results, i), media);

    AUTO(json_object) *paired = take_results(calls, results);
    for (size_t i = 0; i < json_length(calls); i++) {
        struct json_object *call = json_item(calls, i), *result = json_item(paired, i);
        uint64_t place = pairing->call_count++;
        if (pairing->named_ids)
            name_id(call, pairing->takes.own_id ? i : place);
        else
            settle_id(call, place, !pairing->takes.long_id);
        if (!result)
            continue;
        json_share(result, "tool_call_id", call, "id");
        if (!pairing->takes.no_name)
            json_share(result, "name", json_get(call, "function"), "name");
        json_object_array_add(pairing->out, json_object_get(result));
    }
    for (size_t i = 0; i < json_length(results); i++) {
        struct json_object *orphan = json_item(results, i);
        if (orphan && !pairing->takes.no_call)
            message_set_role(orphan, "user");
        if (orphan)
            json_object_array_add(pairing->out, json_object_get(orphan));
    }
    if (json_length(media) > 0)
        json_object_array_add(pairing->out, message_new("user", TAKE(media)));
}

void adapt_results(const struct chat_template *template, const struct probe *probe)
{
    struct pairing pairing = { probe_results(probe), chat_template_mentions(template, "<|tool_call_argument_begin|>"),
                               .out = json_object_new_array() };
    struct json_object *messages = json_get(probe->variables, "messages");
    for (size_t at = 0; at < json_length(messages);) {
        struct json_object *calls = NULL;
        if (!message_has_role(json_item(messages, at), "tool")) {
            calls = json_get(json_item(messages, at), "tool_calls");
            json_object_array_add(pairing.out, json_object_get(json_item(messages, at++)));
        }
        AUTO(json_object) *results = json_object_new_array();
        while (message_has_role(json_item(messages, at), "tool"))
            json_object_array_add(results, json_object_get(json_item(messages, at++)));
        add_results(&pairing, calls, results);
    }
    json_set(probe->variables, "messages", pairing.out);
}
