#include "text/message.h"

#include "proto/util/mem.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

void message_keep_calls(struct message *message, size_t count)
{
    while (message->call_count > count) {
        struct tool_call *call = &message->calls[--message->call_count];
        free(call->name);
        buf_done(&call->arguments);
    }
}

void message_done(struct message *message)
{
    buf_done(&message->content);
    buf_done(&message->reasoning);
    message_keep_calls(message, 0);
    free(message->calls);
    *message = (struct message){ 0 };
}

static struct tool_call *append_call(struct message *message, char *name)
{
    GROW(message->calls, message->call_capacity, message->call_count + 1);
    struct tool_call *call = &message->calls[message->call_count++];
    *call = (struct tool_call){ .name = name, .incomplete = true };
    return call;
}

struct tool_call *message_begin_call(struct message *message, struct str name)
{
    /* The count tells calls apart, and the time the runs of the daemon that a conversation outlives. */
    static atomic_uint count;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct tool_call *call = append_call(message, xstrndup(name.at, name.size));
    call->content_before = message->content.size;
    call->reasoning_before = message->reasoning.size;
    snprintf(call->id, sizeof call->id, "call_%016" PRIx64 "%08x", (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec,
             count++);
    return call;
}

static void pass_text_on(const struct buf *text, size_t *mark, struct buf *delta)
{
    if (*mark < text->size)
        buf_add(delta, (struct str){ text->at + *mark, text->size - *mark });
    *mark = text->size;
}

static void pass_call_on(const struct tool_call *call, struct message_mark *mark, struct tool_call *delta)
{
    pass_text_on(&call->arguments, &mark->arguments, &delta->arguments);
    delta->incomplete = call->incomplete;
}

void message_add_delta(const struct message *message, struct message_mark *mark, struct message *delta)
{
    pass_text_on(&message->content, &mark->content, &delta->content);
    pass_text_on(&message->reasoning, &mark->reasoning, &delta->reasoning);
    if (mark->calls > 0) {
        const struct tool_call *last = &message->calls[mark->calls - 1];
        if (delta->call_count == 0 && mark->arguments < last->arguments.size)
            append_call(delta, NULL);
        if (delta->call_count > 0)
            pass_call_on(last, mark, &delta->calls[delta->call_count - 1]);
    }
    for (; mark->calls < message->call_count; mark->calls++) {
        const struct tool_call *call = &message->calls[mark->calls];
        struct tool_call *copy = append_call(delta, xstrdup(call->name));
        memcpy(copy->id, call->id, sizeof call->id);
        copy->content_before = delta->content.size - (message->content.size - call->content_before);
        copy->reasoning_before = delta->reasoning.size - (message->reasoning.size - call->reasoning_before);
        mark->arguments = 0;
        pass_call_on(call, mark, copy);
    }
}
