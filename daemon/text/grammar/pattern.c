/* Thompson's construction. Something that is repeated is read again for each copy. */
#include "text/grammar/language.h"

#include "proto/util/mem.h"
#include "text/parse/scan.h"
#include "text/unicode.h"

#include <ctype.h>

enum { MAX_GROUP_DEPTH = 64, MAX_RANGES = 256, ENDLESS = INT32_MAX };

struct reader {
    struct str rest;
    struct graph *graph;
    int depth;
};

struct range {
    int32_t low, high;
};

struct class
{
    struct range ranges[MAX_RANGES + 2];
    int count;
};

static bool failed(const struct reader *reader)
{
    return reader->graph->budget->fault.code;
}

static void refuse(struct reader *reader, const char *what)
{
    err_write_first(&reader->graph->budget->fault, ERR_UNSUPPORTED, "%s cannot be enforced", what);
}

static void reject(struct reader *reader, const char *what)
{
    err_write_first(&reader->graph->budget->fault, ERR_INVALID_REQUEST, "it has %s", what);
}

static bool skip(struct reader *reader, const char *text)
{
    bool found = str_begins(reader->rest, text);
    reader->rest = str_from(reader->rest, found ? strlen(text) : 0);
    return found;
}

static int32_t take_character(struct reader *reader)
{
    size_t size = 0;
    if (reader->rest.size == 0)
        reject(reader, "an unfinished escape or class");
    if (!budget_spend(reader->graph->budget, 1) || reader->rest.size == 0)
        return 0;
    int32_t character = unicode_next(reader->rest, &size);
    reader->rest = str_from(reader->rest, size);
    return character;
}

/* Reads up to `max` digits, for a number below ENDLESS. Returns a negative one if there are fewer than `min`. */
static int32_t take_number(struct reader *reader, int base, size_t min, size_t max)
{
    int64_t value = 0;
    size_t size = 0;
    for (; size < MIN(max, reader->rest.size); size++) {
        int digit = tolower((uint8_t)reader->rest.at[size]);
        if (!(base == 16 ? isxdigit(digit) : isdigit(digit)))
            break;
        value = MIN(value * base + (isdigit(digit) ? digit - '0' : digit - 'a' + 10), ENDLESS - 1);
    }
    reader->rest = str_from(reader->rest, size);
    return size < min ? -1 : (int32_t)value;
}

static void add_ranges(struct reader *reader, struct class *class, const struct range *ranges, int count)
{
    if (class->count + count > MAX_RANGES)
        refuse(reader, "a class of over 256 ranges");
    for (int i = 0; i < count && class->count < MAX_RANGES; i++)
        class->ranges[class->count++] = ranges[i];
}

static int lowest_first(const void *a, const void *b)
{
    return ((const struct range *)a)->low - ((const struct range *)b)->low;
}

static void invert(struct class *class)
{
    qsort(class->ranges, class->count, sizeof *class->ranges, lowest_first);
    int32_t next = 0, count = 0;
    for (int i = 0; i < class->count; i++) {
        struct range range = class->ranges[i];
        if (range.low > next)
            class->ranges[count++] = (struct range){ next, range.low - 1 };
        next = MAX(next, range.high + 1);
    }
    if (next <= LAST_CHARACTER)
        class->ranges[count++] = (struct range){ next, LAST_CHARACTER };
    class->count = count;
}

/* If \d, \s, \w or one of their opposites comes next, adds it. */
static bool take_named_class(struct reader *reader, struct class *class)
{
    static const struct range digits[] = { { '0', '9' } };
    static const struct range word[] = { { '0', '9' }, { 'A', 'Z' }, { '_', '_' }, { 'a', 'z' } };
    static const struct range spaces[] = { { '\t', '\r' },     { ' ', ' ' },       { 0xa0, 0xa0 },
                                           { 0x1680, 0x1680 }, { 0x2000, 0x200a }, { 0x2028, 0x2029 },
                                           { 0x202f, 0x202f }, { 0x205f, 0x205f }, { 0x3000, 0x3000 },
                                           { 0xfeff, 0xfeff } };
    static const struct {
        const char *name, *opposite;
        const struct range *ranges;
        int count;
    } classes[] = { { "\\d", "\\D", digits, COUNT(digits) },
                    { "\\w", "\\W", word, COUNT(word) },
                    { "\\s", "\\S", spaces, COUNT(spaces) } };
    for (size_t i = 0; i < COUNT(classes); i++) {
        bool opposite = skip(reader, classes[i].opposite);
        if (!opposite && !skip(reader, classes[i].name))
            continue;
        struct class named = { 0 };
        add_ranges(reader, &named, classes[i].ranges, classes[i].count);
        if (opposite)
            invert(&named);
        add_ranges(reader, class, named.ranges, named.count);
        return true;
    }
    return false;
}

/* Reads what follows \u. */
static int32_t take_code(struct reader *reader)
{
    if (skip(reader, "{")) {
        int32_t code = take_number(reader, 16, 1, 8);
        return skip(reader, "}") && code <= LAST_CHARACTER ? code : -1;
    }
    int32_t code = take_number(reader, 16, 4, 4);
    if (code < 0xd800 || code > 0xdbff || !skip(reader, "\\u"))
        return code;
    int32_t second = take_number(reader, 16, 4, 4);
    return second >= 0xdc00 && second <= 0xdfff ? 0x10000 + (code - 0xd800) * 0x400 + second - 0xdc00 : -1;
}

static int32_t take_literal(struct reader *reader)
{
    static const char letters[] = "tnvfr0", controls[] = "\t\n\v\f\r";
    if (!skip(reader, "\\"))
        return take_character(reader);
    int32_t letter = take_character(reader);
    if (letter > 127 || !isalnum(letter))
        return letter;
    if (strchr(letters, letter))
        return controls[strchr(letters, letter) - letters];
    if (letter != 'x' && letter != 'u') {
        refuse(reader, (char[]){ '\\', (char)letter, 0 });
        return 0;
    }
    int32_t code = letter == 'x' ? take_number(reader, 16, 2, 2) : take_code(reader);
    if (code < 0)
        reject(reader, "a malformed \\x or \\u");
    return MAX(code, 0);
}

/* Reads what follows the opening bracket. */
static void read_class(struct reader *reader, struct class *class)
{
    bool opposite = skip(reader, "^");
    while (!failed(reader) && !skip(reader, "]")) {
        if (take_named_class(reader, class))
            continue;
        struct range range;
        range.low = range.high = take_literal(reader);
        if (!str_begins(reader->rest, "-]") && skip(reader, "-")) {
            if (take_named_class(reader, class))
                add_ranges(reader, class, &(struct range){ '-', '-' }, 1);
            else
                range.high = take_literal(reader);
        }
        if (range.high < range.low)
            reject(reader, "a range that runs backwards");
        add_ranges(reader, class, &range, 1);
    }
    invert(class); /* inverting also joins ranges that touch, so that [\s\S] has one edge */
    if (!opposite)
        invert(class);
}

static int32_t read_character(struct reader *reader, int32_t from)
{
    static const struct range line_ends[] = { { '\n', '\n' }, { '\r', '\r' }, { 0x2028, 0x2029 } };
    struct class class;
    class.count = 0;
    if (skip(reader, "[")) {
        read_class(reader, &class);
    } else if (skip(reader, ".")) {
        add_ranges(reader, &class, line_ends, COUNT(line_ends));
        invert(&class);
    } else if (!take_named_class(reader, &class)) {
        int32_t character = take_literal(reader);
        add_ranges(reader, &class, &(struct range){ character, character }, 1);
    }
    int32_t to = graph_state(reader->graph);
    for (int i = 0; i < class.count; i++)
        language_add_range(reader->graph, from, to, class.ranges[i].low, class.ranges[i].high);
    return to;
}

static int32_t read_alternatives(struct reader *reader, int32_t from);

/* Reads what follows the opening of a group. */
static int32_t read_group(struct reader *reader, int32_t from)
{
    if (++reader->depth > MAX_GROUP_DEPTH)
        refuse(reader, "groups nested over 64 deep");
    int32_t to = failed(reader) ? from : read_alternatives(reader, from);
    reader->depth--;
    if (!skip(reader, ")"))
        reject(reader, "a group that is not closed");
    return to;
}

static int32_t read_atom(struct reader *reader, int32_t from)
{
    if (skip(reader, "^"))
        return graph_then(reader->graph, from, EDGE_AT_START, 0, 0);
    if (skip(reader, "$"))
        return graph_then(reader->graph, from, EDGE_AT_END, 0, 0);
    if (skip(reader, "*") || skip(reader, "+") || skip(reader, "?"))
        reject(reader, "a quantifier with nothing to repeat");
    if (skip(reader, "(?=") || skip(reader, "(?!") || skip(reader, "(?<=") || skip(reader, "(?<!"))
        refuse(reader, "a lookbehind, or a lookahead that does not follow the first ^,");
    if (skip(reader, "(?<") || skip(reader, "(?P<")) {
        budget_spend(reader->graph->budget, take_until(&reader->rest, ">").size);
        skip(reader, ">");
        return read_group(reader, from);
    }
    if (skip(reader, "(?:"))
        return read_group(reader, from);
    if (skip(reader, "(?"))
        refuse(reader, "a flag such as (?i)");
    return skip(reader, "(") ? read_group(reader, from) : read_character(reader, from);
}

static struct range take_quantifier(struct reader *reader)
{
    struct range times = { 1, 1 };
    struct reader ahead = *reader;
    if (skip(&ahead, "*")) {
        times = (struct range){ 0, ENDLESS };
    } else if (skip(&ahead, "+")) {
        times.high = ENDLESS;
    } else if (skip(&ahead, "?")) {
        times.low = 0;
    } else if (skip(&ahead, "{") && (times.low = times.high = take_number(&ahead, 10, 1, 16)) >= 0) {
        if (skip(&ahead, ","))
            times.high = str_begins(ahead.rest, "}") ? ENDLESS : take_number(&ahead, 10, 1, 16);
        if (!skip(&ahead, "}") || times.high < times.low)
            reject(reader, "a malformed count");
    } else {
        if (str_begins(reader->rest, "{,")) /* a count to Python, and text to JavaScript */
            reject(reader, "a count with no minimum");
        return (struct range){ 1, 1 };
    }
    skip(&ahead, "?"); /* a lazy one matches the same texts */
    *reader = ahead;
    return times;
}

static int32_t read_repeated(struct reader *reader, int32_t from)
{
    struct graph *graph = reader->graph;
    struct reader atom = *reader;
    int32_t entry = graph_state(graph), exit = read_atom(reader, entry), to = graph_state(graph);
    struct range times = take_quantifier(reader);
    int32_t copies = times.high == ENDLESS ? MAX(times.low, 1) : times.high;
    for (int32_t i = 0; i < copies && !failed(reader); i++) {
        if (i > 0) {
            struct reader again = atom;
            exit = read_atom(&again, entry = graph_state(graph));
        }
        if (i >= times.low)
            graph_link(graph, from, to);
        graph_link(graph, from, entry);
        from = exit;
    }
    if (times.high == ENDLESS)
        graph_link(graph, exit, entry);
    graph_link(graph, from, to);
    return to;
}

static int32_t read_sequence(struct reader *reader, int32_t from)
{
    while (!failed(reader) && reader->rest.size > 0 && reader->rest.at[0] != '|' && reader->rest.at[0] != ')')
        from = read_repeated(reader, from);
    return from;
}

static int32_t read_alternatives(struct reader *reader, int32_t from)
{
    int32_t to = graph_state(reader->graph);
    do
        graph_link(reader->graph, read_sequence(reader, from), to);
    while (!failed(reader) && skip(reader, "|"));
    return to;
}

/* Lets any text follow `end`, and makes a language with no anchors: each state has a copy for each phase. */
static struct graph finish(struct graph *draft, int32_t end)
{
    enum { BEGUN = 1, ENDED = 2, PHASES = 4 };
    int32_t tail = graph_then(draft, end, EDGE_EMPTY, 0, 0);
    language_add_range(draft, tail, tail, 0, LAST_CHARACTER);
    graph_link(draft, tail, FINAL);
    graph_seal(draft, BY_LENGTH);

    struct graph language = graph_new(draft->budget);
    AUTO_FREE int32_t *copies = xcalloc(PHASES * (size_t)draft->states, sizeof *copies);
    AUTO_FREE int32_t *originals = xcalloc(PHASES * (size_t)draft->states, sizeof *originals);
    copies[originals[START] = PHASES * START] = START;
    for (int32_t from = START; from < language.states && !draft->budget->fault.code; from++) {
        int phase = originals[from] % PHASES;
        EACH_EDGE (edge, draft, originals[from] / PHASES) {
            bool takes = edge->kind == EDGE_RANGE;
            if ((takes && phase & ENDED) || (edge->kind == EDGE_AT_START && phase & BEGUN))
                continue;
            int32_t next = PHASES * edge->to + (phase | (takes ? BEGUN : 0) | (edge->kind == EDGE_AT_END ? ENDED : 0));
            if (edge->to != FINAL && !copies[next])
                originals[copies[next] = graph_state(&language)] = next;
            graph_add(&language,
                      (struct edge){ from, copies[next], takes ? EDGE_RANGE : EDGE_EMPTY, edge->low, edge->high });
        }
    }
    graph_seal(&language, BY_LENGTH);
    return language;
}

/* From after the first ^. A lookahead there is a second pattern that the whole text must match, or must not. */
static struct graph read_lookaheads(struct reader *outer, int depth)
{
    AUTO_GRAPH struct graph draft = graph_new(outer->graph->budget);
    struct reader reader = { outer->rest, &draft, depth };
    bool wanted = skip(&reader, "(?=");
    if (failed(&reader) || !(wanted || skip(&reader, "(?!"))) {
        int32_t end = read_sequence(&reader, START);
        if (str_begins(reader.rest, "|"))
            refuse(&reader, "a lookahead in one of several alternatives");
        outer->rest = reader.rest;
        return finish(&draft, end);
    }
    AUTO_GRAPH struct graph ahead = finish(&draft, read_group(&reader, START));
    outer->rest = reader.rest;
    struct graph language = read_lookaheads(outer, depth + 1);
    (wanted ? language_keep : language_remove)(&language, &ahead);
    return language;
}

struct graph pattern_language(struct compile_budget *budget, struct str pattern)
{
    AUTO_GRAPH struct graph draft = graph_new(budget);
    struct reader reader = { pattern, &draft };
    struct graph language;
    if (str_begins(pattern, "^(?=") || str_begins(pattern, "^(?!")) {
        skip(&reader, "^");
        language = read_lookaheads(&reader, 0);
    } else {
        language_add_range(&draft, START, START, 0, LAST_CHARACTER);
        language = finish(&draft, read_alternatives(&reader, START));
    }
    if (reader.rest.size > 0)
        reject(&reader, "a ) that closes nothing");
    return language;
}
