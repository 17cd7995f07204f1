/* request.h: the one kind of request that every transport decodes into, and what it gets back. */
#pragma once

#include "engine/sampler.h"
#include "request/attachments.h"
#include "text/chat/format.h"
#include "text/chat/turns.h"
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

/* Where the draft tokens of speculative decoding come from. */
enum draft { DRAFT_AUTO, DRAFT_OFF, DRAFT_LOOKUP, DRAFT_MTP };

enum finish { FINISH_STOP, FINISH_LENGTH };

struct request_result {
    struct tokens prompt, reply;
    struct message message; /* the reply; that of a plain completion is all content */
    struct buf text;        /* rendered or detokenized */
    float *logprobs;        /* of each token of the reply, or of each token of a scored prompt but the first */
    struct scored *top;     /* `top_count` for each of those tokens */
    size_t logprob_count, logprob_capacity, top_capacity;
    int top_count;
    enum finish finish;
    enum quantize quantize; /* how the weights that ran were quantized at load */
    char *notice;           /* NULL, or what the user should know about where the model ran */
    struct buf warnings;    /* about the media, each after a space; they join the notice at the end */
    int cached_tokens, drafted_tokens, accepted_tokens;
    int reasoning_tokens; /* of the reply */
    double load_ms, queue_ms, encode_ms, prefill_ms, decode_ms;
};

/* The caller owns the request and all that it points to, and leaves it alone from sched_submit() until `done`. */
struct request {
    enum request_kind kind;
    enum priority priority;
    uint64_t client; /* numbers the connection, whose requests count as one for fairness */
    uint64_t tenant; /* who is asking. Only requests of the same tenant share a cached prompt or encoded media */

    /* The prompt is a conversation, or else text, or else the ids already in result.prompt. */
    struct chat_input chat;
    struct str template; /* Jinja in place of the model's own, or unset */
    struct str text;
    bool no_special_tokens;         /* the text does not get the tokenizer's BOS */
    struct infill_input infill;     /* takes the place of the text, if it has a suffix */
    struct str token_healing;       /* a token taken off the prompt's end; the reply must begin with its text */
    enum reply_start reply_start;   /* of a conversation, once it is rendered */
    bool continues;                 /* the rendered conversation ends inside the text of its last message */
    struct chat_format chat_format; /* set along with `reply_start` */
    struct chat_turns turns;        /* of a conversation, once it is rendered */
    struct tokens ends;             /* the tokens that end the reply, once the request is prepared */
    struct attachments attachments;

    struct constraints constraints;
    struct json_object *text_schema; /* NULL, or the schema that was made for a regex, a choice or json_object */
    struct grammar *grammar;         /* once the request is prepared, if a constraint or a strict tool needs one */

    /* NaN, or a negative top_k or repetition_window, leaves a value to the checkpoint. */
    struct sampling sampling;
    struct str *stops;
    size_t stop_count;
    struct tokens stop_tokens;
    int max_tokens, context_size; /* INT_MAX for no limit but the model's */
    bool clamps_context;          /* a context_size beyond the model's is no error */
    double max_time_ms;
    bool ignore_eos, logprobs;
    bool stream_arguments; /* a call is in the deltas as soon as its name is known */
    int top_logprobs;
    enum draft draft;
    int draft_tokens; /* to verify in each pass, or 0 to choose by what pays */

    /* These stay with the model after the request. */
    double keep_alive; /* seconds; negative is for ever, NaN no change */
    int pin;           /* 0, 1, or -1 for no change */
    int quantize;      /* an enum quantize, or -1 for the model as it is loaded, or else as published */

    /* Called on the loop thread, and never from inside a call to the scheduler. */
    void (*on_delta)(struct request *request, const struct message *delta, size_t calls_before);
    void (*on_progress)(struct request *request, const char *stage, uint64_t done, uint64_t total); /* may be NULL */
    void (*done)(struct request *request, const struct err *err); /* NULL is success */

    /* These are called in the same way, and may be NULL. on_accepted says that the prompt has passed its checks.
     * on_scores comes before a delta, once for each token that has logprobs, with that token and then the `top_count`
     * likeliest. */
    void (*on_accepted)(struct request *request);
    void (*on_scores)(struct request *request, const struct tokenizer *tokenizer, const struct scored *row, int size);

    struct request_result result;
    struct task *task; /* belongs to the scheduler */
};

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
