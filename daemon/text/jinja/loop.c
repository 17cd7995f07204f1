#include "text/jinja/loop.h"

#include "text/jinja/eval.h"
#include "text/jinja/scope.h"

struct loop *loop_start(struct run *run, const struct node *node, struct list items)
{
    struct loop *loop = run_alloc(run, 1, sizeof *loop);
    loop->node = node;
    if (node->test) {
        loop->untested = items;
        loop->scope = scope_keep(run); /* `loop` can outlive the loop, in a namespace */
    } else {
        loop->items = items;
    }
    return loop;
}

bool loop_reaches(struct run *run, struct loop *loop, size_t index)
{
    while (index >= loop->items.count && loop->untested.count > 0) {
        struct value item = loop->untested.at[0];
        loop->untested = list_slice(loop->untested, 1, loop->untested.count);
        scope_open(run, loop->scope);
        scope_assign(run, loop->node->subject, item);
        if (value_is_true(eval(run, loop->node->test)))
            list_add(run, &loop->items, item);
        scope_close(run);
    }
    return index < loop->items.count;
}

static int64_t length_of(struct run *run, struct loop *loop)
{
    loop_reaches(run, loop, SIZE_MAX);
    return (int64_t)loop->items.count;
}

struct value loop_attribute(struct run *run, struct loop *loop, struct str name)
{
    struct text word = text_borrow(name, false);
    int64_t index = (int64_t)loop->index;
    if (text_is(word, "index0"))
        return value_int(index);
    if (text_is(word, "index"))
        return value_int(index + 1);
    if (text_is(word, "first"))
        return value_bool(index == 0);
    if (text_is(word, "last"))
        return value_bool(!loop_reaches(run, loop, loop->index + 1));
    if (text_is(word, "previtem") && index > 0)
        return loop->items.at[index - 1];
    if (text_is(word, "nextitem") && loop_reaches(run, loop, loop->index + 1))
        return loop->items.at[index + 1];
    if (text_is(word, "length"))
        return value_int(length_of(run, loop));
    if (text_is(word, "revindex"))
        return value_int(length_of(run, loop) - index);
    if (text_is(word, "revindex0"))
        return value_int(length_of(run, loop) - index - 1);
    if (text_is(word, "depth") || text_is(word, "depth0"))
        return value_int(text_is(word, "depth"));
    return (struct value){ VALUE_ABSENT };
}
