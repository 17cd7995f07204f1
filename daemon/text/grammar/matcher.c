/* A thread is one way of reading the reply so far: a state, with a chain of threads to return to. A position is all the
 * threads that are alive. Both are numbered as they are met, and each position remembers where each byte leads, so that
 * trying a token is soon one look-up for each of its bytes. */
#include "text/grammar/matcher.h"

#include "proto/util/mem.h"
#include "text/grammar/machine.h"
#include "text/grammar/members.h"
#include "text/grammar/table.h"
#include "text/parse/scan.h"

enum {
    /* For one token. A step is some tens of nanoseconds. */
    MAX_STEPS = 1000 * 1000,
    STEPS_FOR_POSITION = 32,
    PROPERTIES_PER_STEP = 16,
    /* What has been met is forgotten, between tokens, once it has taken so many. */
    STEPS_REMEMBERED = 250 * 1000,
};

enum { NOWHERE, UNKNOWN = -1, NO_CALLER = -1 };

/* In place of a state: this stands for two threads to return to, its `count` and its `caller`. */
enum { FORK = -1 };

struct thread {
    int32_t state, count, depth, caller;
    int32_t written; /* the number of the set of properties that this run of its rule has had */
};

struct cursor {
    const struct grammar *grammar;
    const struct tokenizer *tokenizer;
    const struct tokens *ends;

    struct table threads;   /* a value is the last round in which it was met */
    struct table positions; /* lists of threads. A value says whether the reply is whole */
    struct table sets;      /* of properties. The first is the empty one */
    int32_t (*moves)[256];  /* by position and byte */
    size_t move_capacity;
    int32_t position;
    bool begun; /* it has taken more than white space */

    int32_t round;
    struct tokens met;     /* the threads of the position that is being made */
    struct thread *nested; /* and those that begin a value, which wait to be joined */
    size_t nested_count, nested_capacity;
    size_t steps, steps_before; /* since all was forgotten; of those, before this token */
    struct tokens allowed;
};

static struct thread thread_at(const struct table *threads, int32_t number)
{
    struct thread thread;
    memcpy(&thread, table_key(threads, number).at, sizeof thread);
    return thread;
}

static bool can_finish(const struct cursor *cursor, struct thread thread)
{
    return thread.state == FORK || cursor->grammar->machine.costs[thread.state] <= GRAMMAR_MAX_NESTING - thread.depth;
}

static bool is_exhausted(const struct cursor *cursor)
{
    return cursor->steps - cursor->steps_before > MAX_STEPS;
}

static void meet(struct cursor *cursor, struct thread thread)
{
    cursor->steps++;
    if (!can_finish(cursor, thread))
        return;
    int32_t number = table_add(&cursor->threads, &thread, sizeof thread);
    if (cursor->threads.entries[number].value != cursor->round)
        tokens_add(&cursor->met, number);
    cursor->threads.entries[number].value = cursor->round;
}

static struct thread moved(struct thread thread, const struct edge *edge)
{
    thread.state = edge->to;
    return thread;
}

static void call(struct cursor *cursor, struct thread thread, const struct edge *edge)
{
    struct thread after = moved(thread, edge);
    if ((edge->high != UNCOUNTED && after.count++ >= edge->high) || !can_finish(cursor, after))
        return;
    int32_t caller = table_add(&cursor->threads, &after, sizeof after);
    if (edge->kind == EDGE_CALL) {
        meet(cursor, (struct thread){ edge->low, 0, thread.depth, caller });
        return;
    }
    GROW(cursor->nested, cursor->nested_capacity, cursor->nested_count + 1);
    cursor->nested[cursor->nested_count++] = (struct thread){ edge->low, 0, thread.depth + 1, caller };
}

static bool any_may_come(struct cursor *cursor, struct thread thread, const struct edge *edge)
{
    struct str written = table_key(&cursor->sets, thread.written);
    int32_t i = edge->low;
    for (; i <= edge->high; i++) {
        const struct property *property = &cursor->grammar->properties.at[i];
        thread.state = property->state;
        if (property_may_follow(property, written) && can_finish(cursor, thread))
            break;
    }
    cursor->steps += (i - edge->low) / PROPERTIES_PER_STEP;
    return i <= edge->high;
}

static bool has_all_required(struct cursor *cursor, struct thread thread, const struct edge *edge)
{
    struct str written = table_key(&cursor->sets, thread.written);
    const struct property *properties = cursor->grammar->properties.at;
    int32_t i = edge->low;
    while (i <= edge->high && (!properties[i].required || properties_has(written, properties[i].bit)))
        i++;
    cursor->steps += (i - edge->low) / PROPERTIES_PER_STEP;
    return i > edge->high;
}

static void mark_written(struct cursor *cursor, struct thread thread, const struct edge *edge)
{
    struct str before = table_key(&cursor->sets, thread.written);
    size_t bit = (size_t)cursor->grammar->properties.at[edge->low].bit;
    uint8_t set[MAX_MEMBERS / 8 + 1] = { 0 };
    memcpy(set, before.at, before.size);
    set[bit / 8] |= 1u << bit % 8;
    cursor->steps += 4 + before.size / PROPERTIES_PER_STEP;
    thread.written = table_add(&cursor->sets, set, MAX(before.size, bit / 8 + 1));
    meet(cursor, moved(thread, edge));
}

static int by_rule(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct thread));
}

/* Threads that begin the same value become one. Otherwise branches that begin alike, as those of an expression do with
 * its left side, would multiply at each level. */
static void join_nested(struct cursor *cursor)
{
    struct thread *nested = cursor->nested;
    size_t count = cursor->nested_count;
    if (count > 1)
        qsort(nested, count, sizeof *nested, by_rule);
    for (size_t i = 0; i < count; i++) {
        struct thread *next = &nested[i + 1];
        cursor->steps += 4;
        if (i + 1 == count || next->state != nested[i].state || next->depth != nested[i].depth)
            meet(cursor, nested[i]);
        else
            next->caller =
                table_add(&cursor->threads, &(struct thread){ FORK, next->caller, 0, nested[i].caller }, sizeof *next);
    }
    cursor->nested_count = 0;
}

/* Meets all that a thread leads to without taking anything. Returns whether it can also take something. */
static bool expand(struct cursor *cursor, struct thread thread)
{
    bool takes = false;
    if (thread.state <= FINAL && thread.caller != NO_CALLER)
        meet(cursor, thread_at(&cursor->threads, thread.caller));
    if (thread.state == FORK) {
        meet(cursor, thread_at(&cursor->threads, thread.count));
        return false;
    }
    EACH_EDGE (edge, &cursor->grammar->machine, thread.state) {
        cursor->steps++;
        if (edge->kind == EDGE_RANGE || edge->kind == EDGE_TOKEN)
            takes = true;
        else if (edge->kind == EDGE_CALL || edge->kind == EDGE_NEST)
            call(cursor, thread, edge);
        else if (edge->kind == EDGE_MARK)
            mark_written(cursor, thread, edge);
        else if ((edge->kind != EDGE_IF_ANY || any_may_come(cursor, thread, edge)) &&
                 (edge->kind != EDGE_IF_WHOLE || has_all_required(cursor, thread, edge)))
            meet(cursor, moved(thread, edge));
    }
    return takes;
}

/* The position of the threads that have been met. It is NOWHERE if that takes too long. */
static int32_t settle(struct cursor *cursor)
{
    struct tokens *met = &cursor->met;
    size_t kept = 0;
    bool whole = false;
    for (size_t i = 0; i < met->count && !is_exhausted(cursor); i++) {
        struct thread thread = thread_at(&cursor->threads, met->ids[i]);
        bool ends = thread.state == FINAL && thread.caller == NO_CALLER;
        whole |= ends;
        if (expand(cursor, thread) || ends)
            met->ids[kept++] = met->ids[i];
        if (i + 1 == met->count)
            join_nested(cursor);
    }
    met->count = cursor->nested_count = 0;
    cursor->round++;
    if (is_exhausted(cursor))
        return NOWHERE;

    size_t known = cursor->positions.count;
    int32_t position = table_add(&cursor->positions, met->ids, kept * sizeof *met->ids);
    if (cursor->positions.count > known) {
        cursor->steps += STEPS_FOR_POSITION;
        cursor->positions.entries[position].value = whole;
        GROW(cursor->moves, cursor->move_capacity, known + 1);
        memset(cursor->moves[position], UNKNOWN, sizeof *cursor->moves);
    }
    return position;
}

/* Also learns it for the bytes around this one that no edge tells from it. */
static int32_t learn_move(struct cursor *cursor, int32_t position, uint8_t byte)
{
    int32_t low = 0, high = UINT8_MAX;
    struct numbers threads = table_numbers(&cursor->positions, position);
    for (size_t i = 0; i < threads.count && !is_exhausted(cursor); i++) {
        struct thread thread = thread_at(&cursor->threads, threads.at[i]);
        EACH_EDGE (edge, &cursor->grammar->machine, thread.state) {
            cursor->steps++;
            if (edge->kind == EDGE_RANGE && edge_narrow(edge, byte, &low, &high))
                meet(cursor, moved(thread, edge));
        }
    }
    int32_t next = settle(cursor);
    while (low <= high && !is_exhausted(cursor))
        cursor->moves[position][low++] = next;
    return next;
}

static int32_t after_special(struct cursor *cursor, int32_t token)
{
    struct numbers threads = table_numbers(&cursor->positions, cursor->position);
    for (size_t i = 0; i < threads.count && !is_exhausted(cursor); i++) {
        struct thread thread = thread_at(&cursor->threads, threads.at[i]);
        EACH_EDGE (edge, &cursor->grammar->machine, thread.state)
            if (edge->kind == EDGE_TOKEN && edge->low == token)
                meet(cursor, moved(thread, edge));
    }
    return settle(cursor);
}

static int32_t after_bytes(struct cursor *cursor, struct str piece)
{
    int32_t position = piece.size > 0 ? cursor->position : NOWHERE;
    for (size_t i = 0; i < piece.size && position != NOWHERE; i++) {
        int32_t next = cursor->moves[position][(uint8_t)piece.at[i]];
        position = next != UNKNOWN ? next : learn_move(cursor, position, (uint8_t)piece.at[i]);
    }
    return position;
}

static bool is_among(const struct tokens *tokens, int32_t token)
{
    for (size_t i = 0; i < tokens->count; i++)
        if (tokens->ids[i] == token)
            return true;
    return false;
}

static int32_t after_token(struct cursor *cursor, int32_t token)
{
    if (is_among(cursor->ends, token))
        return cursor_is_whole(cursor) ? cursor->position : NOWHERE;
    if (!tokenizer_is_special(cursor->tokenizer, token))
        return after_bytes(cursor, tokenizer_piece(cursor->tokenizer, token));
    return is_among(&cursor->grammar->markers, token) ? after_special(cursor, token) : NOWHERE;
}

/* Gives the number 0 to the empty set, and to NOWHERE, which is the position with no threads. */
static void start_tables(struct cursor *cursor)
{
    table_add(&cursor->sets, "", 0);
    settle(cursor);
}

static void begin_at(struct cursor *cursor, int32_t rule)
{
    meet(cursor, (struct thread){ rule, .caller = NO_CALLER });
    cursor->position = settle(cursor);
}

struct cursor *cursor_new(const struct grammar *grammar, const struct tokenizer *tokenizer, const struct tokens *ends)
{
    struct cursor *cursor = xcalloc(1, sizeof *cursor);
    *cursor = (struct cursor){ grammar, tokenizer, ends, .round = 1 };
    start_tables(cursor);
    begin_at(cursor, START);
    return cursor;
}

void cursor_free(struct cursor *cursor)
{
    if (!cursor)
        return;
    table_done(&cursor->threads);
    table_done(&cursor->positions);
    table_done(&cursor->sets);
    free(cursor->moves);
    free(cursor->met.ids);
    free(cursor->nested);
    free(cursor->allowed.ids);
    free(cursor);
}

/* Copies the threads that are alive, and all that they return to, which have lower numbers. The value of each in the
 * old table becomes its new number. */
static void carry_over(struct table *old, const struct table *old_sets, struct numbers alive, struct cursor *cursor)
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
        thread.written = table_add(&cursor->sets, written.at, written.size);
        old->entries[i].value = table_add(&cursor->threads, &thread, sizeof thread);
    }
}

static void forget(struct cursor *cursor)
{
    AUTO_TABLE struct table threads = cursor->threads;
    AUTO_TABLE struct table positions = cursor->positions;
    AUTO_TABLE struct table sets = cursor->sets;
    cursor->threads = cursor->positions = cursor->sets = (struct table){ 0 };
    free(TAKE(cursor->moves));
    cursor->move_capacity = cursor->steps = cursor->steps_before = 0;
    start_tables(cursor);
    struct numbers alive = table_numbers(&positions, cursor->position);
    carry_over(&threads, &sets, alive, cursor);
    for (size_t i = 0; i < alive.count; i++)
        meet(cursor, thread_at(&cursor->threads, threads.entries[alive.at[i]].value));
    cursor->position = settle(cursor);
}

bool cursor_take(struct cursor *cursor, int32_t token)
{
    int32_t next = after_token(cursor, token);
    if (next == NOWHERE)
        return false;
    cursor->position = next;
    cursor->begun |= cursor->grammar->plain_text || !is_blank(tokenizer_piece(cursor->tokenizer, token));
    if (cursor->steps > STEPS_REMEMBERED)
        forget(cursor);
    cursor->steps_before = cursor->steps;
    return true;
}

int cursor_list(struct cursor *cursor, int32_t count, const struct tokens **ret, struct err *err)
{
    if (!cursor->begun && cursor->grammar->answer != START)
        begin_at(cursor, cursor->grammar->answer);
    cursor->begun = true;
    cursor->allowed.count = 0;
    for (int32_t token = 0; token < count && !is_exhausted(cursor); token++)
        if (after_token(cursor, token) != NOWHERE)
            tokens_add(&cursor->allowed, token);
    if (is_exhausted(cursor))
        return err_set(err, ERR_UNSUPPORTED,
                       "the schema has too many alternatives that look alike at this point of the reply; "
                       "begin each branch of an anyOf with a property that tells it apart");
    if (cursor->allowed.count == 0 && !cursor_is_whole(cursor))
        return err_set(err, ERR_UNSUPPORTED, "this model has no token for what the schema needs next");
    *ret = &cursor->allowed;
    return 0;
}

bool cursor_is_whole(const struct cursor *cursor)
{
    return cursor->positions.entries[cursor->position].value;
}
