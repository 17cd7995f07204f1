/* objects.c: objects, as JSON or as tags. Declared names are spelt in a trie, and the others are languages. */
#include "proto/util/mem.h"
#include "text/grammar/compiler.h"
#include "text/grammar/language.h"
#include "text/grammar/members.h"

/* Each set of patterns that a name can match has its own edges. Past so many sets, names match as few as they can. */
enum { MAX_NAME_CLASSES = 32, MAX_PATTERNS = 256 };

static const struct value_style PLAIN = { FORM_JSON, ALL_KINDS };

static int32_t nest(struct graph *machine, int32_t from, int32_t rule)
{
    return graph_then(machine, from, EDGE_NEST, rule, UNCOUNTED);
}

/* One object that is being compiled. */
struct object {
    struct compiler *compiler;
    const struct schemas *schemas;
    enum form form;
    struct members members;
    struct graph names; /* that propertyNames allows */
    int32_t max_name;   /* in characters */
    int32_t room;       /* how many properties maxProperties allows beside the required ones, or UNCOUNTED */
    int32_t separator;  /* a rule */
};

static void add_names(void *arg, const struct schemas *naming, unsigned kinds)
{
    struct object *object = arg;
    if (!(kinds & KIND_STRING))
        return;
    if (schemas_choices(naming).given) {
        struct values values = compile_values(object->compiler, naming, PLAIN);
        for (size_t i = 0; i < values.count; i++)
            language_add_text(&object->names, json_str(values.at[i]));
        free(values.at);
        return;
    }
    AUTO_GRAPH struct graph strings = compile_strings(object->compiler, naming, PLAIN);
    graph_link(&object->names, graph_embed(&object->names, START, &strings), FINAL);
    object->max_name = MIN(object->max_name, schemas_max(naming, COUNTED_LENGTH));
}

static bool has_keywords(const struct object *object)
{
    return object->form != FORM_JSON && object->compiler->notation.format->shape == CALL_KEYWORDS;
}

static void read_naming(struct object *object)
{
    const struct schemas *schemas = object->schemas;
    struct schemas naming = { schemas->document };
    schemas_add_naming(&naming, schemas);
    object->names = graph_new(schemas->document->budget);
    object->max_name = NO_LIMIT;
    alternatives_each(&naming, add_names, object);
    graph_seal(&object->names, BY_LENGTH);
    if (object->form != FORM_JSON && !has_keywords(object))
        notation_keep_bare_keys(&object->compiler->notation, &object->names);
}

/* From the end of an argument's key to the end of the tag that closes its value. */
static int32_t add_tagged(struct object *object, int32_t at, enum delimiter key_close, int32_t value)
{
    const struct notation *notation = &object->compiler->notation;
    struct graph *machine = object->compiler->machine;
    const char *newline = object->form == FORM_LINED_TAGS ? "\n" : "";
    at = nest(machine, graph_text(machine, notation_delimiter(notation, at, key_close), newline), value);
    return graph_text(machine, notation_delimiter(notation, graph_text(machine, at, newline), VALUE_CLOSE), newline);
}

/* From the end of a property's name to the end of its value. */
static int32_t add_value(struct object *object, int32_t at, struct property_name name)
{
    struct compiler *compiler = object->compiler;
    struct graph *machine = compiler->machine;
    struct schemas value = { object->schemas->document };
    schemas_add_property(&value, object->schemas, name);
    if (object->form == FORM_JSON)
        return nest(machine, terminals_space(&compiler->terminals, graph_text(machine, at, ":")),
                    compile_value(compiler, &value, PLAIN));

    const struct tool_format *format = compiler->notation.format;
    if (format->shape == CALL_KEYWORDS)
        return add_tagged(object, at, KEY_CLOSE, compile_value(compiler, &value, PLAIN));
    if (*format->delimiters[STRING_KEY_CLOSE]) {
        int32_t string = compile_value(compiler, &value, (struct value_style){ FORM_BARE, KIND_STRING, KIND_STRING });
        int32_t other = compile_value(compiler, &value, (struct value_style){ FORM_JSON, ALL_KINDS & ~KIND_STRING });
        return graph_either(machine, add_tagged(object, at, STRING_KEY_CLOSE, string),
                            add_tagged(object, at, KEY_CLOSE, other));
    }

    /* With no schema to meet, any text will do, however it is read. */
    unsigned read_as = name.text ? tools_kinds(compiler->function, str_of(name.text)) : 0;
    if (value.count == 0 && value.assertion_count == 0)
        read_as = KIND_STRING;
    unsigned kinds = read_as & KIND_STRING ? read_as | (read_as & KIND_NUMBER ? KIND_FRACTION : 0) : ALL_KINDS;
    budget_spend(machine->budget, 200);
    return add_tagged(object, at, KEY_CLOSE,
                      compile_value(compiler, &value, (struct value_style){ FORM_BARE, kinds, read_as }));
}

/* A declared property, as the reply spells its name. No spelling is the start of another. */
struct key {
    struct buf spelling;
    struct property property;
};

static int by_spelling(const void *a, const void *b)
{
    return strcmp(((const struct key *)a)->spelling.at, ((const struct key *)b)->spelling.at);
}

/* Adds the value of each declared property, which leads to `end`, and fills `keys` with those that can be named. *start
 * is moved past edges that need each required value to be possible. Returns the number of keys. */
static size_t add_values(struct object *object, int32_t *start, int32_t end, struct key *keys)
{
    struct graph *machine = object->compiler->machine;
    const struct table *names = &object->members.names;
    size_t count = 0;
    int32_t previous = -1;
    for (size_t i = 0; i < names->count && !machine->budget->fault.code; i++) {
        const char *name = members_name(&object->members, i);
        struct property property = { (int32_t)i, -1, graph_state(machine), names->entries[i].value,
                                     names->entries[i].value ? UNCOUNTED : object->room };
        if (property.required)
            *start = graph_then(machine, *start, EDGE_NEEDS, property.state, 0);
        /* OpenAI promises that order, but not in a call. */
        if (names->entries[i].value == PRESENCE_REQUIRED && !object->compiler->function) {
            property.previous = previous;
            previous = property.bit;
        }
        if (!language_has_within(&object->names, str_of(name), object->max_name) ||
            (has_keywords(object) && !notation_reads_keyword(object->compiler->function, name)))
            continue;
        graph_link(machine, add_value(object, property.state, (struct property_name){ name }), end);
        keys[count].property = property;
        notation_spell_key(&object->compiler->notation, object->form != FORM_JSON, name, &keys[count++].spelling);
    }
    return count;
}

/* Sorted keys from `low` to `high`, which agree in `depth` bytes and have come to the state `at` by those. */
struct branch {
    int32_t at, low, high;
    size_t depth;
};

/* Spells sorted keys as a trie from `root`. A branch is taken only while one of its properties may come, so that a name
 * is never begun that cannot be ended. `first` is the first key's place in the grammar's list of properties. */
static void add_trie(struct graph *machine, int32_t root, const struct key *keys, int32_t count, int32_t first)
{
    AUTO_FREE struct branch *pending = xcalloc((size_t)count, sizeof *pending); /* their ranges never overlap */
    pending[0] = (struct branch){ root, 0, count - 1 };
    for (size_t left = 1; left > 0 && !machine->budget->fault.code;) {
        struct branch branch = pending[--left];
        const struct key *key = &keys[branch.low];
        if (branch.depth == key->spelling.size) {
            graph_add(machine, (struct edge){ branch.at, key->property.state, EDGE_MARK, first + branch.low });
            continue;
        }
        for (int32_t low = branch.low, high; low <= branch.high; low = high + 1) {
            const char *byte = &keys[low].spelling.at[branch.depth];
            for (high = low; high < branch.high && keys[high + 1].spelling.at[branch.depth] == *byte;)
                high++;
            budget_spend(machine->budget, (size_t)(high - low) / 8);
            int32_t at = *byte == *BARE_KEY_END ? graph_then(machine, branch.at, EDGE_EMPTY, 0, 0)
                                                : graph_bytes(machine, branch.at, (struct str){ byte, 1 });
            if (high - low < branch.high - branch.low)
                at = graph_then(machine, at, EDGE_IF_ANY, first + low, first + high);
            pending[left++] = (struct branch){ at, low, high, branch.depth + 1 };
        }
    }
}

/* The states of an object between its properties. */
struct object_states {
    int32_t open, end; /* before the first, and after any */
};

static int32_t add_key_open(const struct object *object, int32_t from)
{
    return object->form == FORM_JSON ? from : notation_delimiter(&object->compiler->notation, from, KEY_OPEN);
}

/* Adds the keys to the grammar's properties, and paths from the object's states to their values. Frees their
 * spellings. */
static void add_keys(struct object *object, struct object_states states, struct key *keys, size_t count)
{
    struct graph *machine = object->compiler->machine;
    struct properties *properties = object->compiler->properties;
    int32_t first = (int32_t)properties->count, last = first + (int32_t)count - 1;
    if (count == 0)
        return;
    qsort(keys, count, sizeof *keys, by_spelling);
    int32_t root = graph_then(machine, states.open, EDGE_IF_ANY, first, last);
    int32_t more = graph_then(machine, states.end, EDGE_IF_ANY, first, last);
    graph_add(machine, (struct edge){ more, root, EDGE_CALL, object->separator, UNCOUNTED });
    add_trie(machine, add_key_open(object, root), keys, (int32_t)count, first);
    GROW(properties->at, properties->capacity, properties->count + count);
    for (size_t i = 0; i < count; i++) {
        properties->at[properties->count++] = keys[i].property;
        buf_done(&keys[i].spelling);
    }
}

/* The undeclared properties of an object, which are sorted into classes by the patterns that their names match. */
struct others {
    struct object *object;
    int32_t start, end;    /* before a name, and after its value */
    struct table patterns; /* each with its NUL. An entry's value is the index of a schema that has it */
    int classes;
};

static void add_class(struct others *others, const struct graph *names, const struct pattern_list *matched)
{
    struct object *object = others->object;
    struct graph *machine = object->compiler->machine;
    struct property_name name = { .matched = matched };
    struct schemas value = { object->schemas->document };
    schemas_add_property(&value, object->schemas, name);
    if (!schemas_kinds(&value) || (!matched && !object->members.open))
        return;
    bool quoted = object->form == FORM_JSON && !notation_has_quote(&object->compiler->notation);
    int32_t rule = terminals_language(&object->compiler->terminals, names, object->max_name, quoted);
    graph_link(machine, add_value(object, graph_call(machine, others->start, rule), name), others->end);
}

/* Divides names by each pattern from `index` on. `matched` has the earlier patterns that they all match. */
static void add_classes(struct others *others, const struct graph *names, size_t index,
                        const struct pattern_list *matched)
{
    const struct schemas *schemas = others->object->schemas;
    if (language_is_empty(names) || names->budget->fault.code)
        return;
    if (index == others->patterns.count) {
        others->classes++;
        add_class(others, names, matched);
        return;
    }
    const char *pattern = table_key(&others->patterns, index).at;
    struct json_object *owner = schemas->at[others->patterns.entries[index].value].schema;
    const struct graph *matches = schema_pattern(schemas->document, owner, "patternProperties", str_of(pattern));
    AUTO_GRAPH struct graph inside = language_copy(names);
    AUTO_GRAPH struct graph outside = language_copy(names);
    language_keep(&inside, matches);
    language_remove(&outside, matches);
    add_classes(others, &outside, index + 1, matched);
    if (!matched || others->classes < MAX_NAME_CLASSES || language_is_empty(&outside))
        add_classes(others, &inside, index + 1, &(struct pattern_list){ pattern, matched });
}

static void find_patterns(const struct schemas *schemas, struct table *found)
{
    for (int i = 0; i < schemas->count; i++) {
        struct json_object *patterns = json_get(schemas->at[i].schema, "patternProperties");
        if (!json_is_object(patterns))
            continue;
        json_object_object_foreach (patterns, pattern, value)
            if (value && budget_spend(schemas->document->budget, 4 + strlen(pattern)))
                *table_value(found, pattern, strlen(pattern) + 1) = i;
        if (found->count > MAX_PATTERNS)
            schema_refuse(schemas->document, schemas->at[i].schema, ERR_UNSUPPORTED, "patternProperties",
                          "has over 256 patterns");
    }
}

/* Adds undeclared properties, as many as maxProperties leaves room for. */
static void add_others(struct object *object, struct object_states states)
{
    struct graph *machine = object->compiler->machine;
    if (!(object->members.open || object->members.patterned) || object->room == 0)
        return;
    AUTO_GRAPH struct graph declared = graph_new(machine->budget);
    for (size_t i = 0; i < object->members.names.count; i++)
        language_add_text(&declared, str_of(members_name(&object->members, i)));
    graph_seal(&declared, BY_LENGTH);
    language_remove(&object->names, &declared);
    if (notation_has_quote(&object->compiler->notation) || has_keywords(object))
        notation_keep_bare_keys(&object->compiler->notation, &object->names);

    int32_t start = graph_then(machine, states.open, EDGE_CALL, FINAL, object->room);
    graph_add(machine, (struct edge){ states.end, start, EDGE_CALL, object->separator, object->room });
    struct others others = { object, add_key_open(object, start), states.end };
    find_patterns(object->schemas, &others.patterns);
    add_classes(&others, &object->names, 0, NULL);
    table_done(&others.patterns);
}

void compile_object(struct compiler *compiler, const struct schemas *schemas, enum form form, int32_t rule)
{
    struct graph *machine = compiler->machine;
    bool json = form == FORM_JSON;
    bool commas = json || compiler->notation.format->shape == CALL_KEYWORDS;
    /* A rule that begins at FINAL takes nothing. */
    struct object object = { compiler, schemas, form, members_of(schemas),
                             .separator = commas ? compiler->terminals.comma : FINAL };
    int32_t max = schemas_max(schemas, COUNTED_PROPERTIES), end = graph_state(machine);
    bool needs_one = schemas_min(schemas, COUNTED_PROPERTIES) > 0; /* alternatives.c has seen to a higher minimum */
    if (max < MAX(object.members.required, needs_one)) {
        members_done(&object.members);
        return;
    }
    object.room = max == NO_LIMIT ? UNCOUNTED : max - object.members.required;
    read_naming(&object);

    AUTO_FREE struct key *keys = xcalloc(object.members.names.count, sizeof *keys);
    int32_t start = graph_then(machine, rule, EDGE_EMPTY, 0, 0), first = (int32_t)compiler->properties->count;
    size_t count = add_values(&object, &start, end, keys);
    struct object_states states = { json ? terminals_space(&compiler->terminals, graph_text(machine, start, "{"))
                                         : start,
                                    end };
    add_keys(&object, states, keys, count);
    add_others(&object, states);

    int32_t last = first + (int32_t)count - 1, close = graph_then(machine, end, EDGE_IF_COMPLETE, first, last);
    close = json ? terminals_space(&compiler->terminals, close) : close;
    if (!needs_one)
        close = graph_either(machine, close, graph_then(machine, states.open, EDGE_IF_COMPLETE, first, last));
    graph_link(machine, graph_text(machine, close, json ? "}" : ""), FINAL);
    members_done(&object.members);
    graph_done(&object.names);
}
