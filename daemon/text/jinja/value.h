/* value.h: Python's values, as far as templates meet them. They are passed by copy and live as long as the run.
 * Only namespaces, iterators and loops ever change. */
#pragma once

#include "text/jinja/text.h"

enum value_kind {
    VALUE_ABSENT, /* an argument that was not given, or a free place in a list; no template sees one */
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INT,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_RANGE,
    VALUE_VIEW,     /* a dict's keys, values or items */
    VALUE_ITERATOR, /* from a filter such as `select`: it is true even if empty, has no length, and gets used up */
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_BUILTIN,
};

/* Zero it to start. Copies may share their items. */
struct list {
    struct value *at;
    size_t count, capacity;
};

/* In order of insertion. A template's dicts are small, so a look-up is a search. */
struct dict {
    struct list keys, values;
    bool imported;                  /* from JSON, so nothing inside it ever changes */
    const struct node *failed_test; /* the last test of a search (search.h) that this imported dict failed */
};

struct value {
    enum value_kind kind;
    union {
        struct str missing; /* undefined: the name that was not found */
        int64_t integer;    /* bool, int */
        struct {
            double real;
            const char *digits; /* NULL, or the text of the number that this float only comes near */
        };
        struct text text;
        struct list list; /* list, tuple, range, view */
        struct list *remaining;
        struct dict *dict; /* dict, namespace */
        struct loop *loop;
        struct {
            const struct node *macro;
            struct scope *closure;
        };
        struct {
            const struct builtin *builtin;
            const struct value *owner; /* of a method; NULL for a function */
        };
    };
};

static inline struct value value_undefined(struct str missing)
{
    return (struct value){ VALUE_UNDEFINED, .missing = missing };
}

static inline struct value value_none(void)
{
    return (struct value){ VALUE_NONE };
}

static inline struct value value_bool(bool truth)
{
    return (struct value){ VALUE_BOOL, .integer = truth };
}

static inline struct value value_int(int64_t integer)
{
    return (struct value){ VALUE_INT, .integer = integer };
}

static inline struct value value_float(double real)
{
    return (struct value){ VALUE_FLOAT, .real = real, .digits = NULL };
}

static inline struct value value_string(struct text text)
{
    return (struct value){ VALUE_STRING, .text = text };
}

static inline struct value value_name(struct str name)
{
    return value_string(text_borrow(name, false));
}

static inline struct value value_list(enum value_kind kind, struct list list)
{
    return (struct value){ kind, .list = list };
}

struct value value_iterator(struct run *run, struct list items);
struct value value_dict(struct run *run, enum value_kind kind, struct dict dict);

static inline bool value_is_integer(struct value value)
{
    return value.kind == VALUE_BOOL || value.kind == VALUE_INT;
}

/* An integer beyond int64_t, for which a float stands in. */
static inline bool value_is_wide_integer(struct value value)
{
    return value.kind == VALUE_FLOAT && value.digits && !strpbrk(value.digits, ".eE");
}

static inline bool value_is_number(struct value value)
{
    return value_is_integer(value) || value.kind == VALUE_FLOAT;
}

static inline bool value_has_list(struct value value)
{
    return value.kind >= VALUE_LIST && value.kind <= VALUE_VIEW;
}

/* Whether an optional argument is there and is not none. */
static inline bool value_is_given(struct value value)
{
    return value.kind != VALUE_ABSENT && value.kind != VALUE_NONE;
}

bool value_is_true(struct value value);

/* Python's name for the type. */
const char *value_type(struct value value);

/* Fails with "expected WANTED, not TYPE", or by naming what is undefined. */
_Noreturn void value_refuse(struct run *run, struct value value, const char *wanted);

/* These fail for a value of another type. */
int64_t value_as_integer(struct run *run, struct value value);
double value_as_real(struct run *run, struct value value);
struct text value_as_text(struct run *run, struct value value);
const struct dict *value_as_dict(struct run *run, struct value value);
size_t value_length(struct run *run, struct value value);

/* What a loop over the value would give. The caller charges for going through them. */
struct list value_items(struct run *run, struct value value);

bool value_equal(struct run *run, struct value a, struct value b);

enum order { ORDER_LESS = 1, ORDER_EQUAL = 2, ORDER_GREATER = 4, ORDER_NONE = 0 /* with a NaN */ };
enum order value_order(struct run *run, struct value a, struct value b);

/* Empty, with room for `capacity` items. */
struct list list_new(struct run *run, size_t capacity);

/* These leave all other lists as they were. */
void list_add(struct run *run, struct list *list, struct value item);
void list_add_all(struct run *run, struct list *list, struct list items);

static inline struct list list_slice(struct list list, size_t begin, size_t end)
{
    return begin < end ? (struct list){ list.at + begin, end - begin, end - begin } : (struct list){ 0 };
}

/* The index of the first equal item, or NOT_FOUND. */
size_t list_find(struct run *run, struct list list, struct value item);
struct list list_reversed(struct run *run, struct list list);

/* NULL if the key is not there. */
struct value *dict_find(struct run *run, const struct dict *dict, struct value key);
void dict_set(struct run *run, struct dict *dict, struct value key, struct value value);

/* A (key, value) tuple for each entry. */
struct list dict_pairs(struct run *run, const struct dict *dict);

/* sort.c: Python's sorted(). Not qsort(), which is not stable and cannot be left when a comparison fails. `keys` has
 * one for each item. Equal items keep their order, reversed or not. */
struct list sort_by_keys(struct run *run, struct list items, struct list keys, bool reverse);
