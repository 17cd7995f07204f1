#include "text/jinja/eval.h"

#include "text/jinja/member.h"
#include "text/jinja/scope.h"

/* Keeps the locals of one kind of node out of the frame that every level of recursion pays for. */
#define OWN_FRAME __attribute__((noinline))

enum { USUAL_ARGUMENTS = 4 };

OWN_FRAME static struct value eval_sequence(struct run *run, const struct node *node)
{
    struct list list = { 0 };
    for (const struct node *item = node->items; item; item = item->next)
        list_add(run, &list, eval(run, item));
    return value_list(node->kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE, list);
}

OWN_FRAME static struct value eval_dict(struct run *run, const struct node *node)
{
    struct dict dict = { 0 };
    for (const struct node *item = node->items; item; item = item->next->next) {
        struct value key = eval(run, item);
        dict_set(run, &dict, key, eval(run, item->next));
    }
    return value_dict(run, VALUE_DICT, dict);
}

OWN_FRAME static struct value eval_slice(struct run *run, const struct node *node)
{
    struct value owner = eval(run, node->subject);
    struct value start = eval(run, node->items);
    struct value stop = eval(run, node->items->next);
    return member_slice(run, owner, start, stop, eval(run, node->items->next->next));
}

/* `a.b(...)` is the usual way to use a method, and needs no memory to bind it to its owner. */
static struct value eval_callee(struct run *run, const struct node *node, struct value *owner)
{
    if (node->kind != NODE_ATTRIBUTE)
        return eval(run, node);
    *owner = eval(run, node->subject);
    const struct builtin *method = builtin_method(run, *owner, node->name);
    if (method)
        return (struct value){ VALUE_BUILTIN, .builtin = method, .owner = owner };
    struct value member = member_attribute(run, *owner, node->name);
    if (member.kind == VALUE_UNDEFINED && owner->kind != VALUE_NONE)
        run_unsupported(run, "the method `%.*s` of a %s", STR_ARGS(node->name), value_type(*owner));
    return member;
}

/* A call, a filter or a test. */
OWN_FRAME static struct value eval_call(struct run *run, const struct node *node)
{
    struct value room[USUAL_ARGUMENTS] = { 0 }, callee;
    struct call call = { .positional = { room, 0, COUNT(room) } };
    if (node->kind == NODE_CALL) {
        callee = eval_callee(run, node->subject, &call.subject);
    } else if (node->builtin) {
        callee = (struct value){ VALUE_BUILTIN, .builtin = node->builtin, .owner = NULL };
        call.subject = eval(run, node->subject);
    } else {
        builtin_refuse_unknown(run, node->kind == NODE_TEST, node->name);
    }

    for (const struct node *argument = node->items; argument; argument = argument->next) {
        if (argument->kind == NODE_KEYWORD)
            dict_set(run, &call.keywords, value_name(argument->name), eval(run, argument->value));
        else
            list_add(run, &call.positional, eval(run, argument));
    }
    if (callee.kind == VALUE_MACRO)
        return value_string(exec_macro(run, callee, &call));
    if (callee.kind != VALUE_BUILTIN)
        value_refuse(run, callee, "something to call");
    if (callee.owner)
        call.subject = *callee.owner;
    return builtin_call(run, callee.builtin, &call);
}

OWN_FRAME static struct value eval_sign(struct run *run, const struct node *node)
{
    struct value number = eval(run, node->subject);
    if (!value_is_number(number))
        value_refuse(run, number, "a number");
    return operator_apply(run, OP_MULTIPLY, value_int(node->op == OP_SUBTRACT ? -1 : 1), number);
}

OWN_FRAME static struct value eval_binary(struct run *run, const struct node *node)
{
    struct value left = eval(run, node->subject);
    if (node->kind == NODE_AND || node->kind == NODE_OR)
        return value_is_true(left) == (node->kind == NODE_OR) ? left : eval(run, node->value);
    struct value right = eval(run, node->value);
    return node->kind == NODE_ITEM ? member_item(run, left, right) : operator_apply(run, node->op, left, right);
}

OWN_FRAME static struct value eval_comparison(struct run *run, const struct node *node)
{
    struct value left = eval(run, node->subject);
    for (const struct node *link = node->items; link; link = link->next) {
        struct value right = eval(run, link->value);
        if (!value_is_true(operator_apply(run, link->op, left, right)))
            return value_bool(false);
        left = right;
    }
    return value_bool(true);
}

OWN_FRAME static struct value eval_conditional(struct run *run, const struct node *node)
{
    const struct node *chosen = value_is_true(eval(run, node->test)) ? node->value : node->otherwise;
    return chosen ? eval(run, chosen) : value_undefined(str_of(""));
}

static struct value eval_by_kind(struct run *run, const struct node *node)
{
    switch (node->kind) {
    case NODE_CONSTANT:
        return node->constant;
    case NODE_NAME:
        return scope_get(run, node->name);
    case NODE_LIST:
    case NODE_TUPLE:
        return eval_sequence(run, node);
    case NODE_DICT:
        return eval_dict(run, node);
    case NODE_ATTRIBUTE:
        return member_attribute(run, eval(run, node->subject), node->name);
    case NODE_SLICE:
        return eval_slice(run, node);
    case NODE_CALL:
    case NODE_FILTER:
    case NODE_TEST:
        return eval_call(run, node);
    case NODE_NOT:
        return value_bool(!value_is_true(eval(run, node->subject)));
    case NODE_SIGN:
        return eval_sign(run, node);
    case NODE_ITEM:
    case NODE_AND:
    case NODE_OR:
    case NODE_BINARY:
        return eval_binary(run, node);
    case NODE_COMPARISON:
        return eval_comparison(run, node);
    case NODE_CONDITIONAL:
        return eval_conditional(run, node);
    case NODE_CAPTURE:
        return value_string(exec_captured(run, node->body));
    default:
        abort(); /* the parser puts no statement here */
    }
}

struct value eval(struct run *run, const struct node *node)
{
    int line = run->line;
    run->line = node->line;
    run_enter(run);
    struct value value = eval_by_kind(run, node);
    run_leave(run);
    run->line = line;
    return value;
}
