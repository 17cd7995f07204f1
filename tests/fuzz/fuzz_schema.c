/* The input is a schema. If it compiles, as an answer or as a tool's parameters, a walk through it must be read back as
 * one value or one call. */
#include "tests/unit/grammar_trial.h"

#include "base/json.h"
#include "text/parse/loose_json.h"
#include "text/parse/reply.h"
#include "text/parse/scan.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void try_constraints(const struct constraints *constraints, const struct grammar_ctx *ctx, uint64_t seed)
{
    AUTO(grammar) *grammar = NULL;
    AUTO_BUF struct buf text = { 0 };
    struct err err;
    if (grammar_compile(constraints, ctx, &grammar, &err) < 0 || !trial_walk(grammar, &seed, 400, &text))
        return;
    assert(str_valid_utf8(buf_str(&text)) == text.size);

    AUTO_MESSAGE struct message message = { 0 };
    struct reply_rules rules = { ctx->format, .tools = ctx->tools, .constrained = true,
                                 .formatted = constraints->formatted };
    struct reply *reply = reply_new(&rules, &message);
    reply_add(reply, buf_str(&text));
    reply_finish(reply, false);
    reply_free(reply);

    AUTO_BUF struct buf json = { 0 };
    struct str rest = buf_str(&message.content);
    bool has_value = loose_json_read(&rest, &json);
    assert(has_value == constraints->formatted && is_blank(rest) && message.call_count == !constraints->formatted);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(json_object) *schema = NULL;
    struct err err;
    if (json_parse((struct str){ (const char *)data, size }, &schema, &err) < 0)
        return 0;
    try_constraints(&(struct constraints){ .formatted = true, schema }, &(struct grammar_ctx){ trial_tokenizer() },
                    size);

    AUTO(json_object) *tools = json_tokener_parse("[{\"function\": {\"name\": \"f\"}}]");
    json_set(json_get(json_item(tools, 0), "function"), "parameters", json_object_get(schema));
    unsigned markers = MARKER_BIT(MARKER_TOOL_CALL) | MARKER_BIT(MARKER_TOOL_CALL_END);
    markers |= size % 2 ? MARKER_BIT(MARKER_FUNCTION) : 0;
    try_constraints(&(struct constraints){ .tool_choice = TOOL_CHOICE_NAMED, "f" },
                    &(struct grammar_ctx){ trial_tokenizer(), { markers }, .tools = tools }, size);
    return 0;
}
