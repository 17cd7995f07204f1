#include "text/jinja/search.h"

#include "text/jinja/eval.h"
#include "text/jinja/scope.h"

enum { SKIPPED_PER_STEP = 8 };

/* Whether an expression, which may be NULL, depends on one variable alone and changes nothing. */
static bool reads_only(struct run *run, const struct node *node, struct str name)
{
    if (!node || node->kind == NODE_CONSTANT)
        return true;
    if (node->kind == NODE_NAME)
        return str_equal(node->name, name);
    static const bool pure[NODE_CONTINUE + 1] = {
        [NODE_LIST] = true,   [NODE_TUPLE] = true,      [NODE_ATTRIBUTE] = true, [NODE_ITEM] = true,
        [NODE_TEST] = true,   [NODE_NOT] = true,        [NODE_AND] = true,       [NODE_OR] = true,
        [NODE_BINARY] = true, [NODE_COMPARISON] = true,
    };
    run_enter(run);
    bool only = pure[node->kind] && reads_only(run, node->subject, name) && reads_only(run, node->value, name);
    for (const struct node *item = node->items; item && only; item = item->next) {
        run_charge(run, 1);
        only = reads_only(run, item, name);
    }
    run_leave(run);
    return only;
}

static bool is_lone(const struct node *node, enum node_kind kind)
{
    return node && node->kind == kind && !node->next;
}

static bool is_search(struct run *run, const struct node *loop)
{
    if (loop->test || loop->otherwise || loop->subject->kind != NODE_NAME || !is_lone(loop->body, NODE_IF))
        return false;
    const struct node *branch = loop->body->items, *set = branch->body;
    struct str item = loop->subject->name;
    return !branch->next && is_lone(set, NODE_SET) && set->value->kind == NODE_CONSTANT &&
           set->subject->kind == NODE_ATTRIBUTE && !str_equal(set->subject->subject->name, item) &&
           reads_only(run, branch->test, item);
}

bool search_run(struct run *run, const struct node *loop, struct list items)
{
    if (!is_search(run, loop))
        return false;
    const struct node *branch = loop->body->items;
    bool found = false;
    size_t i = 0;
    for (; i < items.count && !found; i++) {
        struct dict *dict = items.at[i].kind == VALUE_DICT ? items.at[i].dict : NULL;
        if (dict && dict->failed_test == branch->test)
            continue;
        scope_open(run, run->scope);
        scope_assign(run, loop->subject, items.at[i]);
        found = value_is_true(eval(run, branch->test));
        scope_close(run);
        if (!found && dict && dict->imported)
            dict->failed_test = branch->test;
    }
    run_charge(run, i / SKIPPED_PER_STEP);
    run->line = branch->body->line;
    if (found)
        scope_assign(run, branch->body->subject, branch->body->value->constant);
    return true;
}
