#include "text/jinja/eval.h"
#include "text/jinja/loop.h"
#include "text/jinja/print.h"
#include "text/jinja/scope.h"
#include "text/jinja/search.h"

enum flow { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE };

static enum flow exec_body(struct run *run, const struct node *body);

static void write_text(struct run *run, struct text text)
{
    if (run->capture) {
        *run->capture = text_concat(run, *run->capture, text);
        return;
    }
    if (text.size > JINJA_MAX_OUTPUT - run->output.size)
        run_fail(run, "it writes more than the limit of %s", size_text(JINJA_MAX_OUTPUT).text);
    text_export(text, &run->output, &run->literal);
}

static enum flow exec_if(struct run *run, const struct node *node)
{
    for (const struct node *branch = node->items; branch; branch = branch->next)
        if (!branch->test || value_is_true(eval(run, branch->test)))
            return exec_body(run, branch->body);
    return FLOW_ON;
}

static enum flow exec_for(struct run *run, const struct node *node)
{
    struct list items = value_items(run, eval(run, node->value));
    if (search_run(run, node, items))
        return FLOW_ON;
    struct loop *loop = loop_start(run, node, items);
    enum flow flow = FLOW_ON;
    bool completed_a_turn = false; /* Jinja runs the `else` even after turns that were cut short */
    for (size_t index = 0; flow != FLOW_BREAK && loop_reaches(run, loop, index); index++) {
        loop->index = index;
        scope_open(run, run->scope);
        scope_assign(run, node->subject, loop->items.at[index]);
        scope_set(run, str_of("loop"), (struct value){ VALUE_LOOP, .loop = loop });
        flow = exec_body(run, node->body);
        scope_close(run);
        completed_a_turn |= flow == FLOW_ON;
    }
    if (completed_a_turn)
        return FLOW_ON;
    scope_open(run, run->scope);
    flow = exec_body(run, node->otherwise);
    scope_close(run);
    return flow;
}

static enum flow exec_statement(struct run *run, const struct node *node)
{
    run->line = node->line;
    switch (node->kind) {
    case NODE_OUTPUT:
        write_text(run, print_str(run, eval(run, node->value)));
        return FLOW_ON;
    case NODE_IF:
        return exec_if(run, node);
    case NODE_FOR:
        return exec_for(run, node);
    case NODE_SET:
        scope_assign(run, node->subject, eval(run, node->value));
        return FLOW_ON;
    case NODE_MACRO:
        scope_set(run, node->name, (struct value){ VALUE_MACRO, .macro = node, .closure = scope_keep(run) });
        return FLOW_ON;
    case NODE_BREAK:
        return FLOW_BREAK;
    case NODE_CONTINUE:
        return FLOW_CONTINUE;
    default:
        abort(); /* the parser puts no expression here */
    }
}

static enum flow exec_body(struct run *run, const struct node *body)
{
    enum flow flow = FLOW_ON;
    run_enter(run);
    for (; body && flow == FLOW_ON; body = body->next) {
        run_charge(run, 1);
        flow = exec_statement(run, body);
    }
    run_leave(run);
    return flow;
}

void exec_template(struct run *run, const struct node *body, struct dict variables)
{
    scope_open(run, NULL);
    run->scope->variables = variables;
    exec_body(run, body);
}

static struct text capture(struct run *run, const struct node *body)
{
    struct text text = { 0 }, *outer = run->capture;
    run->capture = &text;
    exec_body(run, body);
    run->capture = outer;
    return text;
}

struct text exec_captured(struct run *run, const struct node *body)
{
    scope_open(run, run->scope);
    struct text text = capture(run, body);
    scope_close(run);
    return text;
}

static void bind_parameters(struct run *run, const struct node *macro, const struct call *call)
{
    size_t positional = 0, named = 0;
    for (const struct node *parameter = macro->items; parameter; parameter = parameter->next) {
        const struct value *keyword = dict_find(run, &call->keywords, value_name(parameter->name));
        struct value value = value_undefined(parameter->name);
        if (positional < call->positional.count) {
            value = call->positional.at[positional++];
        } else if (keyword) {
            value = *keyword;
            named++;
        } else if (parameter->value) {
            value = eval(run, parameter->value);
        }
        scope_set(run, parameter->name, value);
    }
    if (positional < call->positional.count || named < call->keywords.keys.count)
        run_fail(run, "the macro `%.*s` is given an argument that it does not take", STR_ARGS(macro->name));
}

struct text exec_macro(struct run *run, struct value macro, const struct call *call)
{
    scope_open(run, macro.closure);
    bind_parameters(run, macro.macro, call);
    struct text text = capture(run, macro.macro->body);
    scope_close(run);
    return text;
}
