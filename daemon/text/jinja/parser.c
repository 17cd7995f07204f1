#include "text/jinja/parser.h"

struct token parser_take(struct parser *parser)
{
    struct token taken = parser->token;
    parser->token = lexer_next(&parser->lexer);
    parser->run->line = parser->token.line;
    return taken;
}

bool parser_sees(const struct parser *parser, const char *text)
{
    const struct token *token = &parser->token;
    return (token->kind == TOKEN_WORD || token->kind == TOKEN_SYMBOL) && str_is(token->text, text);
}

bool parser_accept(struct parser *parser, const char *text)
{
    bool seen = parser_sees(parser, text);
    if (seen)
        parser_take(parser);
    return seen;
}

void parser_unexpected(struct parser *parser, const char *wanted)
{
    if (parser->token.kind == TOKEN_END)
        run_fail(parser->run, "expected %s, but the template ends", wanted);
    run_fail(parser->run, "expected %s, not `%.*s`", wanted, STR_ARGS(parser->token.text));
}

void parser_expect(struct parser *parser, const char *text)
{
    if (!parser_accept(parser, text))
        parser_unexpected(parser, text);
}

struct str parser_name(struct parser *parser)
{
    if (parser->token.kind != TOKEN_WORD)
        parser_unexpected(parser, "a name");
    return parser_take(parser).text;
}

struct node *parser_node(struct parser *parser, struct node node)
{
    struct node *copy = run_alloc(parser->run, 1, sizeof *copy);
    *copy = node;
    copy->line = parser->token.line;
    return copy;
}

static struct node *parse_statements(struct parser *parser);

/* From the end of a tag to the word of the one that ends its body. */
static struct node *parse_body(struct parser *parser)
{
    parser_accept(parser, ":");
    parser_expect(parser, "%}");
    run_enter(parser->run);
    struct node *body = parse_statements(parser);
    run_leave(parser->run);
    return body;
}

static struct node *parse_body_with(struct parser *parser, bool in_loop)
{
    bool before = parser->in_loop;
    parser->in_loop = in_loop;
    struct node *body = parse_body(parser);
    parser->in_loop = before;
    return body;
}

/* A body whose text becomes the value of `capture`. */
static void parse_captured(struct parser *parser, struct node *capture, const char *end)
{
    capture->body = parse_body_with(parser, false);
    parser_expect(parser, end);
}

static void parse_if(struct parser *parser, struct node *node)
{
    struct node **end = &node->items;
    do {
        struct node branch = { NODE_BRANCH, .test = parse_tuple(parser, parse_unconditional) };
        branch.body = parse_body(parser);
        end = node_link(end, parser_node(parser, branch));
    } while (parser_accept(parser, "elif"));
    if (parser_accept(parser, "else"))
        *end = parser_node(parser, (struct node){ NODE_BRANCH, .body = parse_body(parser) });
    parser_expect(parser, "endif");
}

static void check_target(struct parser *parser, const struct node *target)
{
    if (target->kind != NODE_NAME && target->kind != NODE_TUPLE)
        run_fail(parser->run, "only names can be assigned to");
    for (const struct node *item = target->items; item; item = item->next)
        check_target(parser, item);
}

static struct node *parse_target(struct parser *parser)
{
    struct node *target = parse_primary(parser);
    check_target(parser, target);
    return target;
}

static struct node *parse_target_or_member(struct parser *parser)
{
    struct node *target = parse_target(parser);
    if (target->kind != NODE_NAME || !parser_accept(parser, "."))
        return target;
    return parser_node(parser, (struct node){ NODE_ATTRIBUTE, .subject = target, .name = parser_name(parser) });
}

static void parse_for(struct parser *parser, struct node *node)
{
    node->subject = parse_tuple(parser, parse_target);
    parser_expect(parser, "in");
    node->value = parse_tuple(parser, parse_unconditional);
    if (parser_accept(parser, "if"))
        node->test = parse_expression(parser);
    if (parser_sees(parser, "recursive"))
        run_unsupported(parser->run, "a recursive loop");
    node->body = parse_body_with(parser, true);
    if (parser_accept(parser, "else"))
        node->otherwise = parse_body(parser);
    parser_expect(parser, "endfor");
}

static struct node *parse_more_filters(struct parser *parser, struct node *subject)
{
    while (parser_accept(parser, "|"))
        subject = parse_filter(parser, subject);
    return subject;
}

static void parse_set(struct parser *parser, struct node *node)
{
    node->subject = parse_tuple(parser, parse_target_or_member);
    if (parser_accept(parser, "=")) {
        node->value = parse_tuple(parser, parse_expression);
        return;
    }
    struct node *capture = parser_node(parser, (struct node){ NODE_CAPTURE });
    node->value = parse_more_filters(parser, capture);
    parse_captured(parser, capture, "endset");
}

static void parse_filter_block(struct parser *parser, struct node *node)
{
    struct node *capture = parser_node(parser, (struct node){ NODE_CAPTURE });
    node->value = parse_more_filters(parser, parse_filter(parser, capture));
    parse_captured(parser, capture, "endfilter");
}

/* transformers marks the assistant's turns with this for training. Here it only gives its body a scope. */
static void parse_generation(struct parser *parser, struct node *node)
{
    node->value = parser_node(parser, (struct node){ NODE_CAPTURE });
    parse_captured(parser, node->value, "endgeneration");
}

static void parse_macro(struct parser *parser, struct node *node)
{
    node->name = parser_name(parser);
    parser_expect(parser, "(");
    const struct node *outer = TAKE(parser->macro);
    node->items = parse_arguments(parser);
    for (struct node *parameter = node->items; parameter; parameter = parameter->next) {
        if (parameter->kind != NODE_NAME && parameter->kind != NODE_KEYWORD)
            run_fail(parser->run, "a macro's parameter must be a name");
        parameter->kind = NODE_KEYWORD;
    }
    parser->macro = node;
    node->body = parse_body_with(parser, false);
    parser->macro = outer;
    parser_expect(parser, "endmacro");
}

static void parse_loop_control(struct parser *parser, struct node *node)
{
    if (!parser->in_loop)
        run_unsupported(parser->run, "`%s` outside the body of a loop",
                        node->kind == NODE_BREAK ? "break" : "continue");
}

/* From its first word to the end of its last tag. */
static struct node *parse_block(struct parser *parser)
{
    static const struct {
        const char *word;
        enum node_kind kind;
        void (*parse)(struct parser *, struct node *);
    } blocks[] = {
        { "if", NODE_IF, parse_if },
        { "for", NODE_FOR, parse_for },
        { "set", NODE_SET, parse_set },
        { "macro", NODE_MACRO, parse_macro },
        { "filter", NODE_OUTPUT, parse_filter_block },
        { "generation", NODE_OUTPUT, parse_generation },
        { "break", NODE_BREAK, parse_loop_control },
        { "continue", NODE_CONTINUE, parse_loop_control },
    };
    for (size_t i = 0; i < COUNT(blocks); i++) {
        if (!parser_accept(parser, blocks[i].word))
            continue;
        struct node *node = parser_node(parser, (struct node){ blocks[i].kind });
        blocks[i].parse(parser, node);
        parser_expect(parser, "%}");
        return node;
    }
    struct str word = parser_name(parser);
    run_unsupported(parser->run, "the tag `%.*s`", STR_ARGS(word));
}

static struct node *parse_output(struct parser *parser)
{
    struct node *node = parser_node(parser, (struct node){ NODE_OUTPUT });
    if (parser->token.kind == TOKEN_DATA) {
        node->value = parser_node(parser, (struct node){ NODE_CONSTANT, .constant = value_name(parser->token.text) });
        parser_take(parser);
    } else {
        parser_expect(parser, "{{");
        node->value = parse_tuple(parser, parse_expression);
        parser_expect(parser, "}}");
    }
    return node;
}

static bool sees_end_of_body(const struct parser *parser)
{
    return parser_sees(parser, "elif") || parser_sees(parser, "else") ||
           (parser->token.kind == TOKEN_WORD && starts_with(parser->token.text.at, "end"));
}

static struct node *parse_statements(struct parser *parser)
{
    struct node *first = NULL, **end = &first;
    while (parser->token.kind != TOKEN_END) {
        if (parser->token.kind == TOKEN_DATA && parser->token.text.size == 0) { /* white space that a tag has taken */
            parser_take(parser);
            continue;
        }
        bool is_block = parser_accept(parser, "{%");
        if (is_block && sees_end_of_body(parser))
            break;
        end = node_link(end, is_block ? parse_block(parser) : parse_output(parser));
    }
    return first;
}

struct node *parse_template(struct run *run, struct str source)
{
    struct parser parser = { .run = run, .lexer = lexer_start(run, source) };
    parser_take(&parser);
    struct node *body = parse_statements(&parser);
    if (parser.token.kind != TOKEN_END)
        run_fail(run, "`%.*s` is outside any block", STR_ARGS(parser.token.text));
    return body;
}
