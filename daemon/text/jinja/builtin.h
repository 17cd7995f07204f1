/* builtin.h: filters, tests, methods and global functions. Each is a function and a row in one of the tables. */
#pragma once

#include "text/jinja/value.h"

enum { MAX_PARAMETERS = 4, VARIADIC = -1 };

struct call {
    struct value subject;   /* what is filtered or tested, or the owner of a method */
    struct list positional; /* may be on the caller's stack, so copy what must last */
    struct dict keywords;

    /* Set by builtin_call(). */
    const struct builtin *builtin;
    struct value argument[MAX_PARAMETERS]; /* in the order of the parameters; absent if not given */
};

struct builtin {
    const char *name;
    struct value (*function)(struct run *run, const struct call *call);
    const char *parameters[MAX_PARAMETERS];
    int required; /* how many of them; VARIADIC for a function that reads `positional` and `keywords` itself */
    int variant;  /* tells apart the rows that share a function */
};

/* NULL for an unknown name. */
const struct builtin *builtin_filter(struct run *run, struct str name);
const struct builtin *builtin_test(struct run *run, struct str name);
const struct builtin *builtin_function(struct run *run, struct str name);
const struct builtin *builtin_method(struct run *run, struct value owner, struct str name);

_Noreturn void builtin_refuse_unknown(struct run *run, bool is_test, struct str name);

struct value builtin_call(struct run *run, const struct builtin *builtin, struct call *call);

/* Stands for each method that would change a list or a dict, and fails. */
struct value builtin_mutator(struct run *run, const struct call *call);

/* An optional integer. */
int64_t call_integer(struct run *run, const struct call *call, size_t index, int64_t fallback);

/* Each ends with a row of zeros. */
extern const struct builtin jinja_scalar_filters[], jinja_sequence_filters[], jinja_string_filters[], jinja_tests[],
    jinja_functions[], jinja_string_methods[], jinja_list_methods[], jinja_dict_methods[], jinja_loop_methods[];
