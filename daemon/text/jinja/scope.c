#include "text/jinja/scope.h"

#include "text/jinja/builtin.h"

/* Scopes are reused, so that a turn of a loop takes no memory. */
void scope_open(struct run *run, struct scope *outer)
{
    struct scope *scope = run->spare_scopes ? run->spare_scopes : run_alloc(run, 1, sizeof *scope);
    run->spare_scopes = scope->previous;
    scope->outer = outer;
    scope->previous = run->scope;
    run->scope = scope;
}

static void clear(struct list *list)
{
    while (list->count > 0)
        list->at[--list->count].kind = VALUE_ABSENT;
}

void scope_close(struct run *run)
{
    struct scope *scope = run->scope;
    run->scope = scope->previous;
    if (scope->kept)
        return;
    clear(&scope->variables.keys);
    clear(&scope->variables.values);
    scope->previous = run->spare_scopes;
    run->spare_scopes = scope;
}

struct scope *scope_keep(struct run *run)
{
    for (struct scope *scope = run->scope; scope && !scope->kept; scope = scope->outer)
        scope->kept = true;
    return run->scope;
}

struct value scope_get(struct run *run, struct str name)
{
    for (const struct scope *scope = run->scope; scope; scope = scope->outer) {
        const struct value *found = dict_find(run, &scope->variables, value_name(name));
        if (found)
            return *found;
        run_charge(run, 1);
    }
    const struct builtin *function = builtin_function(run, name);
    return function ? (struct value){ VALUE_BUILTIN, .builtin = function, .owner = NULL } : value_undefined(name);
}

void scope_set(struct run *run, struct str name, struct value value)
{
    dict_set(run, &run->scope->variables, value_name(name), value);
}

static void unpack(struct run *run, const struct node *targets, struct list items)
{
    size_t count = 0;
    for (; targets && count < items.count; targets = targets->next)
        scope_assign(run, targets, items.at[count++]);
    if (targets || count < items.count)
        run_fail(run, "there are too %s values to unpack", targets ? "few" : "many");
}

void scope_assign(struct run *run, const struct node *target, struct value value)
{
    if (target->kind == NODE_NAME) {
        scope_set(run, target->name, value);
    } else if (target->kind == NODE_TUPLE) {
        unpack(run, target->items, value_items(run, value));
    } else {
        struct value owner = scope_get(run, target->subject->name);
        if (owner.kind != VALUE_NAMESPACE)
            value_refuse(run, owner, "a namespace");
        dict_set(run, owner.dict, value_name(target->name), value);
    }
}
