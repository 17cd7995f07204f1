#include "text/message.h"

#include "proto/util/mem.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

void message_done(struct message *message)
{
    buf_done(&message->content);
    buf_done(&message->reasoning);
    for (size_t i = 0; i < message->call_count; i++) {
        free(message->calls[i].name);
        free(message->calls[i].arguments);
    }
    free(message->calls);
    *message = (struct message){ 0 };
}

static struct tool_call *append_call(struct message *message, const char *name, const char *arguments)
{
    GROW(message->calls, message->call_capacity, message->call_count + 1);
    struct tool_call *call = &message->calls[message->call_count++];
    *call = (struct tool_call){ .name = xstrdup(name), .arguments = xstrdup(arguments) };
    return call;
}

void message_add_call(struct message *message, const char *name, const char *arguments)
{
    /* The count tells calls apart, and the time the runs of the daemon that a conversation outlives. */
    static atomic_uint count;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct tool_call *call = append_call(message, name, arguments);
    snprintf(call->id, sizeof call->id, "call_%016" PRIx64 "%08x", (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec,
             count++);
}

static void pass_text_on(const struct buf *text, size_t *mark, struct buf *delta)
{
    if (*mark < text->size)
        buf_add(delta, (struct str){ text->at + *mark, text->size - *mark });
    *mark = text->size;
}

void message_add_delta(const struct message *message, struct message_mark *mark, struct message *delta)
{
    pass_text_on(&message->content, &mark->content, &delta->content);
    pass_text_on(&message->reasoning, &mark->reasoning, &delta->reasoning);
    for (; mark->calls < message->call_count; mark->calls++) {
        const struct tool_call *call = &message->calls[mark->calls];
        memcpy(append_call(delta, call->name, call->arguments)->id, call->id, sizeof call->id);
    }
}
