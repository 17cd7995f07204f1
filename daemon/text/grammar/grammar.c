#include "proto/util/mem.h"
#include "text/grammar/language.h"
#include "text/grammar/machine.h"
#include "text/grammar/reply_grammar.h"

/* A short schema can make a large grammar, and thousands of requests can be waiting. */
enum { MAX_BYTES_IN_ALL = 512 << 20 };
static atomic_size_t bytes_in_all;

static bool is_strict(const struct json_object *tool)
{
    return json_flag(json_get(tool, "function"), "strict", false);
}

static bool needs_grammar(const struct constraints *constraints, const struct grammar_ctx *ctx)
{
    bool strict = false;
    for (size_t i = 0; i < json_length(ctx->tools); i++)
        strict |= is_strict(json_item(ctx->tools, i));
    return strict || constraints->formatted || constraints->tool_choice != TOOL_CHOICE_AUTO;
}

/* The spellings that the reply's parser would obey even inside a string. Empty for none. */
static void write_banned(const struct grammar_ctx *ctx, struct buf *pattern)
{
    unsigned spelt = ctx->format.markers & ~ctx->format.special;
    if (json_length(ctx->tools) > 0)
        notation_write_banned(chat_format_calls(&ctx->format), pattern);
    if (spelt & MARKER_BIT(MARKER_RESPONSE_END))
        notation_ban(marker_spelling(&ctx->format, MARKER_RESPONSE_END).at, pattern);
    if (spelt & HARMONY_MARKERS)
        buf_format(pattern, "|<\\|");
}

static bool is_plain_name(struct str name)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:/";
    return name.size > 0 && name.size <= 128 && strspn(name.at, allowed) == name.size;
}

/* The arguments of a function that has no parameters. */
static int32_t empty_object(struct compiler *compiler)
{
    struct graph *machine = compiler->machine;
    int32_t rule = graph_state(machine), inside = terminals_space(&compiler->terminals, graph_text(machine, rule, "{"));
    graph_link(machine, graph_text(machine, inside, "}"), FINAL);
    return rule;
}

static int add_callee(struct compiler *compiler, const struct constraints *constraints, struct json_object *tool,
                      struct reply_grammar *reply, struct err *err)
{
    struct json_object *function = json_get(tool, "function");
    struct str name = json_str(json_get(function, "name"));
    if (constraints->tool_choice == TOOL_CHOICE_NAMED && !str_is(name, constraints->function))
        return 0;
    if (!is_plain_name(name))
        return err_set(err, ERR_INVALID_REQUEST, "a tool's name must be 1 to 128 letters, digits and _-.:/");
    if (tools_find(reply->ctx->tools, name) != function)
        return err_set(err, ERR_INVALID_REQUEST, "two tools are named %s", name.at);

    bool held = constraints->tool_choice != TOOL_CHOICE_AUTO || is_strict(tool),
         tags = tool_format_has_pairs(reply->tool_format);
    struct json_object *schema = held ? json_get(function, "parameters") : NULL;
    if (json_get(schema, "type") && !(kinds_named(json_get(schema, "type")) & KIND_OBJECT))
        return err_set(err, ERR_INVALID_REQUEST,
                       "the parameters of %s must be an object: give them \"type\": \"object\", "
                       "with this schema as one of its properties",
                       name.at);
    struct tool_rules *callee = &reply->callees[reply->callee_count++];
    *callee = (struct tool_rules){ name, tags ? FINAL : empty_object(compiler), FINAL };
    compiler->function = function;
    if (schema || !held) {
        callee->arguments =
            compile_schema(compiler, schema, (struct value_style){ tags ? FORM_TAGS : FORM_JSON, KIND_OBJECT });
        callee->lined = reply->tool_format->lined
                            ? compile_schema(compiler, schema, (struct value_style){ FORM_LINED_TAGS, KIND_OBJECT })
                            : FINAL;
    }
    if (budget_spend(compiler->machine->budget, 4 * json_length(reply->ctx->tools)))
        return 0;
    *err = compiler->machine->budget->fault;
    return err_wrap(err, "the parameters of %s", name.at);
}

static int add_values(struct compiler *compiler, const struct constraints *constraints, struct reply_grammar *reply,
                      struct err *err)
{
    struct value_style json = { FORM_JSON, constraints->schema ? ALL_KINDS : KIND_OBJECT };
    struct value_style text = { FORM_BARE, KIND_STRING, KIND_STRING };
    if (constraints->formatted && reply->may_answer)
        reply->value = compile_schema(compiler, constraints->schema, constraints->plain_text ? text : json);
    if (compiler->machine->budget->fault.code) {
        *err = compiler->machine->budget->fault;
        return err_wrap_param(err, "response_format");
    }
    compiler_use_format(compiler, reply->tool_format);
    for (size_t i = 0; i < json_length(reply->ctx->tools); i++)
        if (add_callee(compiler, constraints, json_item(reply->ctx->tools, i), reply, err) < 0)
            return -1;
    if (!reply->may_answer && reply->callee_count == 0)
        return err_param(err, ERR_INVALID_REQUEST, "tool_choice", "asks for a function that is not among the tools");
    return 0;
}

static int check_possible(const struct graph *machine, int32_t rule, struct err *err)
{
    if (machine->costs[rule] == UNREACHABLE && machine->budget->narrowed.code)
        return err_copy(err, &machine->budget->narrowed);
    if (machine->costs[rule] == UNREACHABLE)
        return err_set(err, ERR_INVALID_REQUEST,
                       "no value can be written that meets this schema; it contradicts itself");
    if (machine->costs[rule] > GRAMMAR_MAX_NESTING)
        return err_set(err, ERR_UNSUPPORTED, "every value of this schema is nested over %d deep", GRAMMAR_MAX_NESTING);
    return 0;
}

static int check_rules(const struct graph *machine, const struct reply_grammar *reply, struct err *err)
{
    if (machine->budget->fault.code) {
        *err = machine->budget->fault;
        return err_wrap(err, "the schema");
    }
    if (check_possible(machine, reply->value, err) < 0)
        return err_wrap_param(err, "response_format");
    for (size_t i = 0; i < reply->callee_count; i++)
        if (check_possible(machine, reply->callees[i].arguments, err) < 0)
            return err_wrap(err, "the parameters of %s", reply->callees[i].name.at);
    return 0;
}

static int build(struct grammar *grammar, const struct constraints *constraints, const struct grammar_ctx *ctx,
                 struct err *err)
{
    struct graph *machine = &grammar->machine;
    AUTO_BUF struct buf pattern = { 0 };
    write_banned(ctx, &pattern);
    AUTO_GRAPH struct graph banned = { 0 };
    __attribute__((cleanup(compiler_done))) struct compiler compiler;
    compiler_start(&compiler, machine, &grammar->properties);
    compiler.notation = (struct notation){ &compiler.terminals, ctx->tokenizer };
    if (pattern.size > 0) {
        banned = pattern_language(machine->budget, str_of(pattern.at + 1));
        compiler.banned = &banned;
    }

    AUTO_FREE struct tool_rules *callees = xcalloc(json_length(ctx->tools), sizeof *callees);
    struct reply_grammar reply = { .terminals = &compiler.terminals,
                                   .ctx = ctx,
                                   .tool_format = chat_format_calls(&ctx->format),
                                   .may_answer = constraints->tool_choice == TOOL_CHOICE_AUTO,
                                   .callees = callees,
                                   .one_call = constraints->one_call || constraints->tool_choice == TOOL_CHOICE_NAMED };
    reply.plain_text = grammar->plain_text = constraints->plain_text && reply.may_answer;
    if (add_values(&compiler, constraints, &reply, err) < 0)
        return -1;
    memcpy(grammar->own_quote, reply.tool_format->delimiters[STRING_QUOTE], DELIMITER_SIZE);
    grammar->answer = reply_grammar_build(&reply);
    graph_seal(machine, BY_NESTING);
    for (size_t i = 0; i < machine->count; i++)
        grammar->has_distinct |= machine->edges[i].kind == EDGE_IF_DISTINCT;
    for (const struct edge *edge = machine->edges; edge < machine->edges + machine->count; edge++)
        if (edge->kind == EDGE_TOKEN && !tokens_has(&grammar->markers, edge->low))
            tokens_add(&grammar->markers, edge->low);
    return check_rules(machine, &reply, err);
}

int grammar_compile(const struct constraints *constraints, const struct grammar_ctx *ctx, struct grammar **ret,
                    struct err *err)
{
    if (!needs_grammar(constraints, ctx)) {
        *ret = NULL;
        return 0;
    }
    struct compile_budget budget = { .cancelled = ctx->cancelled };
    AUTO(grammar) *grammar = xcalloc(1, sizeof *grammar);
    grammar->machine = graph_new(&budget);
    int result = build(grammar, constraints, ctx, err);
    grammar->machine.budget = NULL;
    if (result < 0)
        return -1;
    grammar->bytes = grammar->machine.count * sizeof(struct edge) + grammar->machine.states * sizeof(int32_t[2]) +
                     grammar->properties.capacity * sizeof(struct property);
    if (atomic_fetch_add(&bytes_in_all, grammar->bytes) + grammar->bytes > MAX_BYTES_IN_ALL)
        return err_set(err, ERR_BUSY, "the schemas of open requests take over %s; wait for some to end",
                       size_text(MAX_BYTES_IN_ALL).text);
    *ret = TAKE(grammar);
    return 0;
}

void grammar_free(struct grammar *grammar)
{
    if (!grammar)
        return;
    bytes_in_all -= grammar->bytes;
    graph_done(&grammar->machine);
    free(grammar->markers.ids);
    free(grammar->properties.at);
    free(grammar);
}
