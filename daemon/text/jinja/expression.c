/* Expressions, from the tightest binding to the loosest. */
#include "text/jinja/builtin.h"
#include "text/jinja/parser.h"

/* A constant is shared among threads, so it must be left without room to grow in place. */
static struct node *constant(struct parser *parser, struct value value)
{
    if (value.kind == VALUE_STRING)
        value = value_name(text_str(value.text));
    else if (value_has_list(value))
        value.list = list_slice(value.list, 0, value.list.count);
    return parser_node(parser, (struct node){ NODE_CONSTANT, .constant = value });
}

/* One of constants is made once, since `role in ['user', 'tool']` may run millions of times. */
static struct node *sequence(struct parser *parser, enum node_kind kind, struct node *items)
{
    struct list values = { 0 };
    for (const struct node *item = items; item; item = item->next) {
        if (item->kind != NODE_CONSTANT)
            return parser_node(parser, (struct node){ kind, .items = items });
        list_add(parser->run, &values, item->constant);
    }
    return constant(parser, value_list(kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE, values));
}

/* Takes the comma before an item or else the closing bracket, which a comma may precede. */
static bool has_item(struct parser *parser, const struct node *first, const char *closer)
{
    if (first && !parser_sees(parser, closer) && !parser_accept(parser, ","))
        parser_unexpected(parser, closer);
    return !parser_accept(parser, closer);
}

static struct node *parse_list(struct parser *parser)
{
    struct node *first = NULL, **end = &first;
    while (has_item(parser, first, "]"))
        end = node_link(end, parse_expression(parser));
    return sequence(parser, NODE_LIST, first);
}

static struct node *parse_dict(struct parser *parser)
{
    struct node *node = parser_node(parser, (struct node){ NODE_DICT }), **end = &node->items;
    while (has_item(parser, node->items, "}")) {
        end = node_link(end, parse_expression(parser));
        parser_expect(parser, ":");
        end = node_link(end, parse_expression(parser));
    }
    return node;
}

struct node *parse_tuple(struct parser *parser, struct node *(*parse_element)(struct parser *))
{
    struct node *first = parse_element(parser), **end = &first->next;
    if (!parser_sees(parser, ","))
        return first;
    while (parser_accept(parser, ",") && !parser_sees(parser, ")") && !parser_sees(parser, "}}") &&
           !parser_sees(parser, "%}"))
        end = node_link(end, parse_element(parser));
    return sequence(parser, NODE_TUPLE, first);
}

static bool sees_string(const struct parser *parser)
{
    return parser->token.kind == TOKEN_CONSTANT && parser->token.constant.kind == VALUE_STRING;
}

/* Jinja hands these to a macro that mentions them, unless it has a parameter of that name. */
static bool sees_implicit_parameter(const struct parser *parser)
{
    if (!parser->macro ||
        !(parser_sees(parser, "varargs") || parser_sees(parser, "kwargs") || parser_sees(parser, "caller")))
        return false;
    for (const struct node *parameter = parser->macro->items; parameter; parameter = parameter->next) {
        run_charge(parser->run, 1);
        if (str_equal(parameter->name, parser->token.text))
            return false;
    }
    return true;
}

static struct node *parse_word(struct parser *parser)
{
    if (parser_accept(parser, "true") || parser_accept(parser, "True"))
        return constant(parser, value_bool(true));
    if (parser_accept(parser, "false") || parser_accept(parser, "False"))
        return constant(parser, value_bool(false));
    if (parser_accept(parser, "none") || parser_accept(parser, "None"))
        return constant(parser, value_none());
    if (sees_implicit_parameter(parser))
        run_unsupported(parser->run, "`%.*s` in a macro", STR_ARGS(parser->token.text));
    struct node *node = parser_node(parser, (struct node){ NODE_NAME });
    node->name = parser_name(parser);
    return node;
}

struct node *parse_primary(struct parser *parser)
{
    if (parser->token.kind == TOKEN_WORD)
        return parse_word(parser);
    if (parser->token.kind == TOKEN_CONSTANT) {
        struct value value = parser_take(parser).constant;
        while (value.kind == VALUE_STRING && sees_string(parser))
            text_add(parser->run, &value.text, parser_take(parser).constant.text);
        return constant(parser, value);
    }
    if (parser_accept(parser, "["))
        return parse_list(parser);
    if (parser_accept(parser, "{"))
        return parse_dict(parser);
    if (!parser_accept(parser, "("))
        parser_unexpected(parser, "an expression");
    struct node *inner =
        parser_sees(parser, ")") ? sequence(parser, NODE_TUPLE, NULL) : parse_tuple(parser, parse_expression);
    parser_expect(parser, ")");
    return inner;
}

struct node *parse_arguments(struct parser *parser)
{
    struct node *first = NULL, **end = &first;
    for (bool named = false; has_item(parser, first, ")");) {
        if (parser_sees(parser, "*") || parser_sees(parser, "**"))
            run_unsupported(parser->run, "unpacking arguments with * or **");
        struct node *argument = parse_expression(parser);
        if (argument->kind == NODE_NAME && parser_accept(parser, "=")) {
            argument->kind = NODE_KEYWORD;
            argument->value = parse_expression(parser);
            named = true;
        } else if (named) {
            run_fail(parser->run, "an argument without a name follows one with a name");
        }
        end = node_link(end, argument);
    }
    return first;
}

static struct node *parse_bound(struct parser *parser)
{
    return parser_sees(parser, ":") || parser_sees(parser, "]") ? constant(parser, value_none())
                                                                : parse_expression(parser);
}

static struct node *parse_subscript(struct parser *parser, struct node *subject)
{
    struct node *node = parser_node(parser, (struct node){ NODE_ITEM, .subject = subject });
    struct node *start = parser_sees(parser, ":") ? parse_bound(parser) : parse_tuple(parser, parse_expression);
    if (parser_accept(parser, ":")) {
        node->kind = NODE_SLICE;
        node->items = start;
        start->next = parse_bound(parser);
        start->next->next = parser_accept(parser, ":") ? parse_bound(parser) : constant(parser, value_none());
    } else {
        node->value = start;
    }
    parser_expect(parser, "]");
    return node;
}

static struct node *parse_dotted(struct parser *parser, struct node *subject)
{
    struct node *node = parser_node(parser, (struct node){ NODE_ATTRIBUTE, .subject = subject });
    if (parser->token.kind == TOKEN_CONSTANT && parser->token.constant.kind == VALUE_INT) {
        node->kind = NODE_ITEM;
        node->value = parse_primary(parser);
    } else {
        node->name = parser_name(parser);
    }
    return node;
}

static struct node *parse_call(struct parser *parser, struct node *subject)
{
    struct node *node = parser_node(parser, (struct node){ NODE_CALL, .subject = subject });
    node->items = parse_arguments(parser);
    return node;
}

static struct node *parse_postfix(struct parser *parser, struct node *node)
{
    for (;;) {
        if (parser_accept(parser, "."))
            node = parse_dotted(parser, node);
        else if (parser_accept(parser, "["))
            node = parse_subscript(parser, node);
        else if (parser_accept(parser, "("))
            node = parse_call(parser, node);
        else
            return node;
    }
}

/* An unknown filter or test fails only if it is reached, as it does in Jinja inside an `if`. */
struct node *parse_filter(struct parser *parser, struct node *subject)
{
    struct node *node = parser_node(parser, (struct node){ NODE_FILTER, .subject = subject });
    node->name = parser_name(parser);
    node->builtin = builtin_filter(parser->run, node->name);
    if (parser_accept(parser, "("))
        node->items = parse_arguments(parser);
    return node;
}

/* As in `n is divisibleby 3`. */
static bool sees_bare_argument(const struct parser *parser)
{
    if (parser->token.kind == TOKEN_WORD)
        return !parser_sees(parser, "else") && !parser_sees(parser, "or") && !parser_sees(parser, "and");
    return parser->token.kind == TOKEN_CONSTANT || parser_sees(parser, "[") || parser_sees(parser, "{");
}

static struct node *parse_test(struct parser *parser, struct node *subject)
{
    bool negated = parser_accept(parser, "not");
    struct node *node = parser_node(parser, (struct node){ NODE_TEST, .subject = subject });
    node->name = parser_name(parser);
    node->builtin = builtin_test(parser->run, node->name);
    if (parser_accept(parser, "("))
        node->items = parse_arguments(parser);
    else if (sees_bare_argument(parser))
        node->items = parse_postfix(parser, parse_primary(parser));
    return negated ? parser_node(parser, (struct node){ NODE_NOT, .subject = node }) : node;
}

/* Takes one of a range of operators, and gives a binary node that still lacks its operands; else NULL. */
static struct node *accept_operator(struct parser *parser, enum op first, enum op last)
{
    for (enum op op = first; op <= last; op++) {
        if (!parser_sees(parser, operator_symbol(op)))
            continue;
        struct node *node = parser_node(parser, (struct node){ NODE_BINARY, .op = op });
        parser_take(parser);
        if (op == OP_NOT_IN)
            parser_expect(parser, "in");
        return node;
    }
    return NULL;
}

static struct node *parse_signed(struct parser *parser)
{
    struct node *node = accept_operator(parser, OP_ADD, OP_SUBTRACT);
    if (!node)
        return parse_postfix(parser, parse_primary(parser));
    run_enter(parser->run);
    node->kind = NODE_SIGN;
    node->subject = parse_signed(parser);
    run_leave(parser->run);
    return node;
}

static struct node *parse_filtered(struct parser *parser)
{
    for (struct node *node = parse_signed(parser);;) {
        if (parser_accept(parser, "|"))
            node = parse_filter(parser, node);
        else if (parser_accept(parser, "is"))
            node = parse_test(parser, node);
        else if (parser_accept(parser, "("))
            node = parse_call(parser, node);
        else
            return node;
    }
}

/* Every level groups from the left. Unlike Python's, even the power does. */
static struct node *parse_arithmetic(struct parser *parser, size_t level)
{
    static const struct {
        enum op first, last;
    } levels[] = {
        { OP_ADD, OP_SUBTRACT }, { OP_CONCAT, OP_CONCAT }, { OP_MULTIPLY, OP_MODULO }, { OP_POWER, OP_POWER }
    };
    if (level == COUNT(levels))
        return parse_filtered(parser);
    struct node *left = parse_arithmetic(parser, level + 1);
    for (struct node *node; (node = accept_operator(parser, levels[level].first, levels[level].last)); left = node) {
        node->subject = left;
        node->value = parse_arithmetic(parser, level + 1);
    }
    return left;
}

static struct node *parse_comparison(struct parser *parser)
{
    struct node *left = parse_arithmetic(parser, 0), *first = NULL, **end = &first;
    for (struct node *link; (link = accept_operator(parser, OP_EQUAL, OP_NOT_IN)); end = node_link(end, link))
        link->value = parse_arithmetic(parser, 0);
    return first ? parser_node(parser, (struct node){ NODE_COMPARISON, .subject = left, .items = first }) : left;
}

static struct node *parse_not(struct parser *parser)
{
    if (!parser_accept(parser, "not"))
        return parse_comparison(parser);
    run_enter(parser->run);
    struct node *node = parser_node(parser, (struct node){ NODE_NOT, .subject = parse_not(parser) });
    run_leave(parser->run);
    return node;
}

static struct node *parse_and(struct parser *parser)
{
    struct node *node = parse_not(parser);
    while (parser_accept(parser, "and"))
        node = parser_node(parser, (struct node){ NODE_AND, .subject = node, .value = parse_not(parser) });
    return node;
}

struct node *parse_unconditional(struct parser *parser)
{
    struct node *node = parse_and(parser);
    while (parser_accept(parser, "or"))
        node = parser_node(parser, (struct node){ NODE_OR, .subject = node, .value = parse_and(parser) });
    return node;
}

struct node *parse_expression(struct parser *parser)
{
    run_enter(parser->run);
    struct node *node = parse_unconditional(parser);
    while (parser_accept(parser, "if")) {
        node = parser_node(parser, (struct node){ NODE_CONDITIONAL, .value = node });
        node->test = parse_unconditional(parser);
        if (parser_accept(parser, "else"))
            node->otherwise = parse_expression(parser);
    }
    run_leave(parser->run);
    return node;
}
