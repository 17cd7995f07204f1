/* syntax.h: a parsed template. Nothing in it changes after parsing. */
#pragma once

#include "text/jinja/operator.h"

/* Beside each kind are the fields that it uses; those in brackets may be NULL. */
enum node_kind {
    NODE_CONSTANT,    /* constant */
    NODE_NAME,        /* name */
    NODE_LIST,        /* items */
    NODE_TUPLE,       /* items */
    NODE_DICT,        /* items: keys and values by turns */
    NODE_ATTRIBUTE,   /* subject.name */
    NODE_ITEM,        /* subject[value] */
    NODE_SLICE,       /* subject, items: start, stop and step */
    NODE_CALL,        /* subject(items) */
    NODE_FILTER,      /* subject | name(items), [builtin] */
    NODE_TEST,        /* subject is name(items), [builtin] */
    NODE_KEYWORD,     /* name = [value]: an argument, or a macro's parameter */
    NODE_NOT,         /* subject */
    NODE_SIGN,        /* op subject */
    NODE_AND,         /* subject and value */
    NODE_OR,          /* subject or value */
    NODE_BINARY,      /* subject op value */
    NODE_COMPARISON,  /* subject, items: binary nodes without subjects, since `a < b < c` is a chain */
    NODE_CONDITIONAL, /* value if test else [otherwise] */
    NODE_CAPTURE,     /* body: what it writes, as a string */

    NODE_OUTPUT, /* value */
    NODE_IF,     /* items: branches */
    NODE_BRANCH, /* [test], body */
    NODE_FOR,    /* for subject in value if [test], body, otherwise */
    NODE_SET,    /* subject = value */
    NODE_MACRO,  /* name(items), body */
    NODE_BREAK,
    NODE_CONTINUE,
};

struct node {
    enum node_kind kind;
    int line;
    struct node *next; /* in a body or among items */
    struct node *subject, *value, *test, *items, *body, *otherwise;
    struct str name;
    union {
        struct value constant;
        enum op op;
        const struct builtin *builtin;
    };
};
