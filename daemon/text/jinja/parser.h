/* parser.h: tokens to a tree, by recursive descent over Jinja2's grammar. parser.c has the statements, and
 * expression.c the expressions. */
#pragma once

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

struct node *parse_template(struct run *run, struct str source);

struct parser {
    struct run *run;
    struct lexer lexer;
    struct token token; /* the next one */
    bool in_loop;
    const struct node *macro; /* the one being defined, or NULL */
};

struct token parser_take(struct parser *parser);

/* For a word or a symbol. */
bool parser_sees(const struct parser *parser, const char *text);
bool parser_accept(struct parser *parser, const char *text);
void parser_expect(struct parser *parser, const char *text);

struct str parser_name(struct parser *parser);
_Noreturn void parser_unexpected(struct parser *parser, const char *wanted);

/* A copy in the arena, on the line of the next token. */
struct node *parser_node(struct parser *parser, struct node node);

/* Links a node after the last, and returns where the one after it goes. */
static inline struct node **node_link(struct node **end, struct node *node)
{
    *end = node;
    return &node->next;
}

struct node *parse_expression(struct parser *parser);
struct node *parse_unconditional(struct parser *parser); /* stops at an `if` */
struct node *parse_primary(struct parser *parser);

/* One element, or several with commas between them. */
struct node *parse_tuple(struct parser *parser, struct node *(*parse_element)(struct parser *));

/* After the opening bracket of a call. */
struct node *parse_arguments(struct parser *parser);

/* After the bar. */
struct node *parse_filter(struct parser *parser, struct node *subject);
