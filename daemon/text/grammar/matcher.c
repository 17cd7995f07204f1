/* A thread is one way of reading the reply so far: a state, with a chain of threads to return to. A position is all the
 * threads that are alive. Both are numbered as they are met, and each position remembers where each byte leads, so that
 * trying a token is soon one look-up for each of its bytes. */
#include "text/grammar/matcher.h"

#include "proto/util/mem.h"
#include "text/grammar/distinct.h"
#include "text/grammar/machine.h"
#include "text/grammar/members.h"
#include "text/grammar/table.h"
#include "text/parse/scan.h"

enum {
    /* The limit for one token. A step is some tens of nanoseconds. */
    MAX_STEPS = 1000 * 1000,
    STEPS_FOR_POSITION = 32,
    PROPERTIES_PER_STEP = 16,
    /* The tables of threads and positions are cleared, between tokens, after so many steps. */
    STEPS_REMEMBERED = 250 * 1000,
};

enum { NOWHERE, UNKNOWN = -1, NO_CALLER = -1 };

/* The flags of a position. One that ENDS_ITEM has a thread that waits at an EDGE_IF_DISTINCT. It moves on at once, by
 * one of two verdicts that are numbered after the bytes. */
enum { WHOLE = 1, ENDS_ITEM = 2 };
enum { ITEM_REPEATED = 256, ITEM_NEW, MOVES };

/* In place of a state: this stands for two threads to return to, its `count` and its `caller`. */
enum { FORK = -1 };

struct thread {
    int32_t state, count, depth, caller;
    int32_t written; /* the number of the set of properties that this run of its rule has had */
};

struct matcher {
    const struct grammar *grammar;
    const struct tokenizer *tokenizer;
    const struct tokens *ends;

    struct table threads;    /* a value is the last round in which it was met */
    struct table positions;  /* lists of threads. A value has the flags */
    struct table sets;       /* of properties. The first is the empty one */
    int32_t (*moves)[MOVES]; /* by position and byte */
    size_t move_capacity;
    int32_t position;
    bool begun; /* the reply has more than white space */
    struct distinct distinct;

    int32_t round;
    struct tokens met;     /* the threads of the position that is being made */
    struct thread *nested; /* threads that begin a value, and wait for join_nested() */
    size_t nested_count, nested_capacity;
    size_t steps, steps_before; /* since the tables were cleared; and of those, before this token */
    struct tokens allowed;
};

static struct thread thread_at(const struct table *threads, int32_t number)
{
    struct thread thread;
    memcpy(&thread, table_key(threads, number).at, sizeof thread);
    return thread;
}

static bool can_finish(const struct matcher *matcher, struct thread thread)
{
    return thread.state == FORK || matcher->grammar->machine.costs[thread.state] <= GRAMMAR_MAX_NESTING - thread.depth;
}

static bool is_exhausted(const struct matcher *matcher)
{
    return matcher->steps - matcher->steps_before > MAX_STEPS;
}

static void meet(struct matcher *matcher, struct thread thread)
{
    matcher->steps++;
    if (!can_finish(matcher, thread))
        return;
    int32_t number = table_add(&matcher->threads, &thread, sizeof thread);
    if (matcher->threads.entries[number].value != matcher->round)
        tokens_add(&matcher->met, number);
    matcher->threads.entries[number].value = matcher->round;
}

static struct thread moved(struct thread thread, const struct edge *edge)
{
    thread.state = edge->to;
    return thread;
}

static void call(struct matcher *matcher, struct thread thread, const struct edge *edge)
{
    struct thread after = moved(thread, edge);
    if ((edge->high != UNCOUNTED && after.count++ >= edge->high) || !can_finish(matcher, after))
        return;
    int32_t caller = table_add(&matcher->threads, &after, sizeof after);
    if (edge->kind == EDGE_CALL) {
        meet(matcher, (struct thread){ edge->low, 0, thread.depth, caller });
        return;
    }
    GROW(matcher->nested, matcher->nested_capacity, matcher->nested_count + 1);
    matcher->nested[matcher->nested_count++] = (struct thread){ edge->low, 0, thread.depth + 1, caller };
}

static bool any_may_come(struct matcher *matcher, struct thread thread, const struct edge *edge)
{
    struct str written = table_key(&matcher->sets, thread.written);
    int32_t i = edge->low;
    for (; i <= edge->high; i++) {
        const struct property *property = &matcher->grammar->properties.at[i];
        thread.state = property->state;
        if (property_may_follow(property, written, thread.count) && can_finish(matcher, thread))
            break;
    }
    matcher->steps += (i - edge->low) / PROPERTIES_PER_STEP;
    return i <= edge->high;
}

static bool has_all_required(struct matcher *matcher, struct thread thread, const struct edge *edge)
{
    struct str written = table_key(&matcher->sets, thread.written);
    const struct property *properties = matcher->grammar->properties.at;
    int32_t i = edge->low;
    while (i <= edge->high && (!properties[i].required || properties_has(written, properties[i].bit)))
        i++;
    matcher->steps += (i - edge->low) / PROPERTIES_PER_STEP;
    return i > edge->high;
}

static void mark_written(struct matcher *matcher, struct thread thread, const struct edge *edge)
{
    struct str before = table_key(&matcher->sets, thread.written);
    const struct property *property = &matcher->grammar->properties.at[edge->low];
    size_t bit = (size_t)property->bit;
    thread.count += property->room != UNCOUNTED;
    uint8_t set[MAX_MEMBERS / 8 + 1] = { 0 };
    memcpy(set, before.at, before.size);
    set[bit / 8] |= 1u << bit % 8;
    matcher->steps += 4 + before.size / PROPERTIES_PER_STEP;
    thread.written = table_add(&matcher->sets, set, MAX(before.size, bit / 8 + 1));
    meet(matcher, moved(thread, edge));
}

static int by_rule(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct thread));
}

/* Threads that begin the same value become one. Otherwise branches that begin alike, as those of an expression do with
 * its left side, would multiply at each level. */
static void join_nested(struct matcher *matcher)
{
    struct thread *nested = matcher->nested;
    size_t count = matcher->nested_count;
    if (count > 1)
        qsort(nested, count, sizeof *nested, by_rule);
    for (size_t i = 0; i < count; i++) {
        struct thread *next = &nested[i + 1];
        matcher->steps += 4;
        if (i + 1 == count || next->state != nested[i].state || next->depth != nested[i].depth)
            meet(matcher, nested[i]);
        else
            next->caller =
                table_add(&matcher->threads, &(struct thread){ FORK, next->caller, 0, nested[i].caller }, sizeof *next);
    }
    matcher->nested_count = 0;
}

/* Adds all that a thread leads to without consuming anything. Returns whether the thread can also consume something. */
static bool expand(struct matcher *matcher, struct thread thread)
{
    bool takes = false;
    if (thread.state <= FINAL && thread.caller != NO_CALLER)
        meet(matcher, thread_at(&matcher->threads, thread.caller));
    if (thread.state == FORK) {
        meet(matcher, thread_at(&matcher->threads, thread.count));
        return false;
    }
    EACH_EDGE (edge, &matcher->grammar->machine, thread.state) {
        matcher->steps++;
        if (edge->kind == EDGE_RANGE || edge->kind == EDGE_TOKEN || edge->kind == EDGE_IF_DISTINCT)
            takes = true;
        else if (edge->kind == EDGE_CALL || edge->kind == EDGE_NEST)
            call(matcher, thread, edge);
        else if (edge->kind == EDGE_MARK)
            mark_written(matcher, thread, edge);
        else if ((edge->kind != EDGE_IF_ANY || any_may_come(matcher, thread, edge)) &&
                 (edge->kind != EDGE_IF_COMPLETE || has_all_required(matcher, thread, edge)))
            meet(matcher, moved(thread, edge));
    }
    return takes;
}

/* The thread's EDGE_IF_DISTINCT, which is the only edge of its state, or NULL. */
static const struct edge *awaited_verdict(const struct matcher *matcher, struct thread thread)
{
    if (matcher->grammar->has_distinct && thread.state != FORK)
        EACH_EDGE (edge, &matcher->grammar->machine, thread.state)
            return edge->kind == EDGE_IF_DISTINCT ? edge : NULL;
    return NULL;
}

/* Returns the position for the threads in `met`, or NOWHERE if that takes too long. */
static int32_t settle(struct matcher *matcher)
{
    struct tokens *met = &matcher->met;
    size_t kept = 0;
    int32_t flags = 0;
    for (size_t i = 0; i < met->count && !is_exhausted(matcher); i++) {
        struct thread thread = thread_at(&matcher->threads, met->ids[i]);
        bool ends = thread.state == FINAL && thread.caller == NO_CALLER;
        flags |= (ends ? WHOLE : 0) | (awaited_verdict(matcher, thread) ? ENDS_ITEM : 0);
        if (expand(matcher, thread) || ends)
            met->ids[kept++] = met->ids[i];
        if (i + 1 == met->count)
            join_nested(matcher);
    }
    met->count = matcher->nested_count = 0;
    matcher->round++;
    if (is_exhausted(matcher))
        return NOWHERE;

    size_t known = matcher->positions.count;
    int32_t position = table_add(&matcher->positions, met->ids, kept * sizeof *met->ids);
    if (matcher->positions.count > known) {
        matcher->steps += STEPS_FOR_POSITION;
        matcher->positions.entries[position].value = flags;
        GROW(matcher->moves, matcher->move_capacity, known + 1);
        memset(matcher->moves[position], UNKNOWN, sizeof *matcher->moves);
    }
    return position;
}

/* Finds and caches where a byte leads, and the same for its neighbours that no edge tells from it. */
static int32_t learn_move(struct matcher *matcher, int32_t position, uint8_t byte)
{
    int32_t low = 0, high = UINT8_MAX;
    struct numbers threads = table_numbers(&matcher->positions, position);
    for (size_t i = 0; i < threads.count && !is_exhausted(matcher); i++) {
        struct thread thread = thread_at(&matcher->threads, threads.at[i]);
        EACH_EDGE (edge, &matcher->grammar->machine, thread.state) {
            matcher->steps++;
            if (edge->kind == EDGE_RANGE && edge_narrow(edge, byte, &low, &high))
                meet(matcher, moved(thread, edge));
        }
    }
    int32_t next = settle(matcher);
    while (low <= high && !is_exhausted(matcher))
        matcher->moves[position][low++] = next;
    return next;
}

/* `piece` is the part of a token that has led to the position. */
static int32_t after_verdict(struct matcher *matcher, int32_t position, struct str piece)
{
    int verdict = distinct_is_new(&matcher->distinct, piece, &matcher->steps) ? ITEM_NEW : ITEM_REPEATED;
    if (matcher->moves[position][verdict] != UNKNOWN)
        return matcher->moves[position][verdict];
    struct numbers threads = table_numbers(&matcher->positions, position);
    for (size_t i = 0; i < threads.count; i++) {
        struct thread thread = thread_at(&matcher->threads, threads.at[i]);
        const struct edge *edge = awaited_verdict(matcher, thread);
        if (!edge || verdict == ITEM_NEW)
            meet(matcher, edge ? moved(thread, edge) : thread);
    }
    int32_t next = settle(matcher);
    if (!is_exhausted(matcher))
        matcher->moves[position][verdict] = next;
    return next;
}

/* Appends a token as distinct.h reads it. */
static void add_spelling(const struct matcher *matcher, int32_t token, struct buf *out)
{
    bool special = tokenizer_is_special(matcher->tokenizer, token);
    buf_add(out, str_of(special ? SPECIAL_BEGIN : ""));
    buf_add(out, tokenizer_piece(matcher->tokenizer, token));
    buf_add(out, str_of(special ? SPECIAL_END : ""));
}

static int32_t after_special(struct matcher *matcher, int32_t token)
{
    struct numbers threads = table_numbers(&matcher->positions, matcher->position);
    for (size_t i = 0; i < threads.count && !is_exhausted(matcher); i++) {
        struct thread thread = thread_at(&matcher->threads, threads.at[i]);
        EACH_EDGE (edge, &matcher->grammar->machine, thread.state)
            if (edge->kind == EDGE_TOKEN && edge->low == token)
                meet(matcher, moved(thread, edge));
    }
    int32_t position = settle(matcher);
    if (!(matcher->positions.entries[position].value & ENDS_ITEM))
        return position;
    AUTO_BUF struct buf quote = { 0 };
    add_spelling(matcher, token, &quote);
    return after_verdict(matcher, position, buf_str(&quote));
}

static int32_t after_bytes(struct matcher *matcher, struct str piece)
{
    int32_t position = piece.size > 0 ? matcher->position : NOWHERE;
    for (size_t i = 0; i < piece.size && position != NOWHERE; i++) {
        int32_t next = matcher->moves[position][(uint8_t)piece.at[i]];
        position = next != UNKNOWN ? next : learn_move(matcher, position, (uint8_t)piece.at[i]);
        if (matcher->grammar->has_distinct && matcher->positions.entries[position].value & ENDS_ITEM)
            position = after_verdict(matcher, position, (struct str){ piece.at, i + 1 });
    }
    return position;
}

static int32_t after_token(struct matcher *matcher, int32_t token)
{
    if (tokens_has(matcher->ends, token))
        return matcher_can_end(matcher) ? matcher->position : NOWHERE;
    if (!tokenizer_is_special(matcher->tokenizer, token))
        return after_bytes(matcher, tokenizer_piece(matcher->tokenizer, token));
    return tokens_has(&matcher->grammar->markers, token) ? after_special(matcher, token) : NOWHERE;
}

/* Gives the number 0 to the empty set, and to NOWHERE, which is the position with no threads. */
static void start_tables(struct matcher *matcher)
{
    table_add(&matcher->sets, "", 0);
    settle(matcher);
}

static void begin_at(struct matcher *matcher, int32_t rule)
{
    meet(matcher, (struct thread){ rule, .caller = NO_CALLER });
    matcher->position = settle(matcher);
}

struct matcher *matcher_new(const struct grammar *grammar, const struct tokenizer *tokenizer, const struct tokens *ends)
{
    struct matcher *matcher = xcalloc(1, sizeof *matcher);
    *matcher =
        (struct matcher){ grammar, tokenizer, ends, .distinct.own_quote = str_of(grammar->own_quote), .round = 1 };
    start_tables(matcher);
    begin_at(matcher, START);
    return matcher;
}

void matcher_free(struct matcher *matcher)
{
    if (!matcher)
        return;
    table_done(&matcher->threads);
    table_done(&matcher->positions);
    table_done(&matcher->sets);
    distinct_done(&matcher->distinct);
    free(matcher->moves);
    free(matcher->met.ids);
    free(matcher->nested);
    free(matcher->allowed.ids);
    free(matcher);
}

/* Copies the threads that are alive, and all that they return to, which have lower numbers. The value of each in the
 * old table becomes its new number. */
static void carry_over(struct table *old, const struct table *old_sets, struct numbers alive, struct matcher *matcher)
{
    enum { NEEDED = -1 };
    for (size_t i = 0; i < alive.count; i++)
        old->entries[alive.at[i]].value = NEEDED;
    for (int32_t i = (int32_t)old->count - 1; i >= 0; i--) {
        struct thread thread = thread_at(old, i);
        if (old->entries[i].value == NEEDED && thread.caller != NO_CALLER)
            old->entries[thread.caller].value = NEEDED;
        if (old->entries[i].value == NEEDED && thread.state == FORK)
            old->entries[thread.count].value = NEEDED;
    }
    for (int32_t i = 0; i < (int32_t)old->count; i++) {
        struct thread thread = thread_at(old, i);
        if (old->entries[i].value != NEEDED)
            continue;
        if (thread.caller != NO_CALLER)
            thread.caller = old->entries[thread.caller].value;
        if (thread.state == FORK)
            thread.count = old->entries[thread.count].value;
        struct str written = table_key(old_sets, thread.written);
        thread.written = table_add(&matcher->sets, written.at, written.size);
        old->entries[i].value = table_add(&matcher->threads, &thread, sizeof thread);
    }
}

static void forget(struct matcher *matcher)
{
    AUTO_TABLE struct table threads = matcher->threads;
    AUTO_TABLE struct table positions = matcher->positions;
    AUTO_TABLE struct table sets = matcher->sets;
    matcher->threads = matcher->positions = matcher->sets = (struct table){ 0 };
    free(TAKE(matcher->moves));
    matcher->move_capacity = matcher->steps = matcher->steps_before = 0;
    start_tables(matcher);
    struct numbers alive = table_numbers(&positions, matcher->position);
    carry_over(&threads, &sets, alive, matcher);
    for (size_t i = 0; i < alive.count; i++)
        meet(matcher, thread_at(&matcher->threads, threads.entries[alive.at[i]].value));
    matcher->position = settle(matcher);
}

bool matcher_accept(struct matcher *matcher, int32_t token)
{
    int32_t next = after_token(matcher, token);
    if (next == NOWHERE)
        return false;
    matcher->position = next;
    if (matcher->grammar->has_distinct)
        add_spelling(matcher, token, &matcher->distinct.text);
    matcher->begun |= matcher->grammar->plain_text || !is_blank(tokenizer_piece(matcher->tokenizer, token));
    if (matcher->steps > STEPS_REMEMBERED)
        forget(matcher);
    matcher->steps_before = matcher->steps;
    return true;
}

int matcher_allowed_tokens(struct matcher *matcher, int32_t count, const struct tokens **ret, struct err *err)
{
    if (!matcher->begun && matcher->grammar->answer != START)
        begin_at(matcher, matcher->grammar->answer);
    matcher->begun = true;
    matcher->allowed.count = 0;
    for (int32_t token = 0; token < count && !is_exhausted(matcher); token++)
        if (after_token(matcher, token) != NOWHERE)
            tokens_add(&matcher->allowed, token);
    if (is_exhausted(matcher))
        return err_set(err, ERR_UNSUPPORTED,
                       "the schema has too many alternatives that look alike at this point of the reply; "
                       "begin each branch of an anyOf with a property that tells it apart");
    if (matcher->allowed.count == 0 && !matcher_can_end(matcher))
        return err_set(err, ERR_UNSUPPORTED, "this model has no token for what the schema needs next");
    *ret = &matcher->allowed;
    return 0;
}

bool matcher_can_end(const struct matcher *matcher)
{
    return matcher->positions.entries[matcher->position].value & WHOLE;
}
