/* request.h: the one kind of request that every transport decodes into, and what it gets back. */
#pragma once

#include "engine/sampler.h"
#include "request/attachments.h"
#include "text/dialect.h"
#include "text/grammar/grammar.h"
#include "text/infill.h"
#include "text/message.h"

enum request_kind {
    /* These need the tokenizer alone. */
    REQUEST_TOKENIZE,
    REQUEST_DETOKENIZE,
    REQUEST_RENDER,
    /* These need the weights. */
    REQUEST_LOAD,
    REQUEST_SCORE,
    REQUEST_GENERATE,
};

enum priority { PRIORITY_INTERACTIVE, PRIORITY_NORMAL, PRIORITY_BACKGROUND };

/* Where guesses at a reply's next tokens come from. */
enum draft { DRAFT_AUTO, DRAFT_OFF, DRAFT_LOOKUP, DRAFT_MTP };

enum finish { FINISH_STOP, FINISH_LENGTH };

struct request_result {
    struct tokens prompt, reply;
    struct message message; /* the reply. That to a prompt which is no conversation is all content */
    struct buf text;        /* rendered or detokenized */
    float *logprobs;        /* of each token of the reply, or of each of a scored prompt's but the first */
    struct scored *top;     /* `top_count` for each token of the reply */
    size_t logprob_count, logprob_capacity, top_capacity;
    int top_count;
    enum finish finish;
    enum quantize quantize; /* of the weights that ran */
    char *notice;           /* NULL, or what the user should know of where they ran */
    struct buf warnings;    /* on its media, each after a space. They join the notice at the end */
    int cached_tokens, drafted_tokens, accepted_tokens;
    double load_ms, queue_ms, encode_ms, prefill_ms, decode_ms;
};

/* Its maker owns it and all that it points to, and leaves it alone from sched_submit() until `done`. */
struct request {
    enum request_kind kind;
    enum priority priority;
    uint64_t client; /* the same for requests that came by one connection, which take their turns as one */
    uint64_t tenant; /* who is asking. Only requests of the same tenant share a cached prompt or encoded media */

    /* The prompt is a conversation, or else text, or else the ids already in outcome.prompt. */
    struct chat_input chat;
    struct str template; /* Jinja in place of the model's own, or unset */
    struct str text;
    bool no_special_tokens;     /* the text does not get the tokenizer's BOS */
    struct infill_input infill; /* takes the place of the text, if it has a suffix */
    struct str token_healing;   /* a token taken off the prompt's end, with which the reply's first must begin */
    enum opening opening;       /* of a conversation, once it is rendered */
    bool continues;             /* likewise: it ends inside the text of its last message */
    struct dialect dialect;     /* likewise */
    struct tokens ends;         /* of the reply, once it is prepared */
    struct attachments attachments;

    struct demand demand;
    struct json_object *text_schema; /* NULL, or the schema that was made for a regex or a choice */
    struct grammar *grammar;         /* once it is prepared, if that or a strict tool needs one */

    /* NaN, or a negative top_k, leaves a value to the checkpoint. */
    struct sampling sampling;
    struct str *stops;
    size_t stop_count;
    struct tokens stop_tokens;
    int max_tokens, context_size; /* INT_MAX for no limit but the model's */
    double max_time_ms;
    bool ignore_eos, logprobs;
    int top_logprobs;
    enum draft draft;
    int draft_tokens; /* to check in each pass, or 0 for as many as pay */

    /* These stay with the model. */
    double keep_alive; /* seconds; negative is for ever, NaN no change */
    int pin;           /* 0, 1, or -1 for no change */
    int quantize;      /* an enum quantize, or -1 for the model as it is loaded, or else as published */

    /* Called on the loop thread, and never from inside a call to the scheduler. */
    void (*on_delta)(struct request *request, const struct message *delta, size_t calls_before);
    void (*on_progress)(struct request *request, const char *stage, uint64_t done, uint64_t total); /* may be NULL */
    void (*done)(struct request *request, const struct err *err); /* NULL is success */

    /* So are these, which may be NULL. The first says that the prompt has passed its checks. The second comes before a
     * growth, for each token that has logprobs: that token, and then the outcome's `top_count` likeliest. */
    void (*on_accepted)(struct request *request);
    void (*on_scores)(struct request *request, const struct tokenizer *tokenizer, const struct scored *row, int size);

    struct request_result result;
    struct task *task; /* the scheduler's */
};

static inline bool request_ends_at(const struct request *request, int32_t token)
{
    for (size_t i = 0; i < request->ends.count; i++)
        if (request->ends.ids[i] == token)
            return true;
    return false;
}

static inline void request_result_done(struct request_result *result)
{
    free(result->prompt.ids);
    free(result->reply.ids);
    message_done(&result->message);
    buf_done(&result->text);
    free(result->logprobs);
    free(result->top);
    free(result->notice);
    buf_done(&result->warnings);
}
