#include "text/jinja/builtin.h"

enum { ROWS_PER_STEP = 8 };

static const struct builtin *find(struct run *run, const struct builtin *table, struct str name)
{
    const struct builtin *row = table;
    while (row->name && !(name.size > 0 && row->name[0] == name.at[0] && str_equal(str_of(row->name), name)))
        row++;
    run_charge(run, (size_t)(row - table) / ROWS_PER_STEP);
    return row->name ? row : NULL;
}

const struct builtin *builtin_filter(struct run *run, struct str name)
{
    const struct builtin *const tables[] = { jinja_string_filters, jinja_sequence_filters, jinja_scalar_filters };
    const struct builtin *found = NULL;
    for (size_t i = 0; !found && i < COUNT(tables); i++)
        found = find(run, tables[i], name);
    return found;
}

const struct builtin *builtin_test(struct run *run, struct str name)
{
    return find(run, jinja_tests, name);
}

const struct builtin *builtin_function(struct run *run, struct str name)
{
    return find(run, jinja_functions, name);
}

const struct builtin *builtin_method(struct run *run, struct value owner, struct str name)
{
    switch (owner.kind) {
    case VALUE_STRING:
        return find(run, jinja_string_methods, name);
    case VALUE_LIST:
    case VALUE_TUPLE:
        return find(run, jinja_list_methods, name);
    case VALUE_DICT:
        return find(run, jinja_dict_methods, name);
    case VALUE_LOOP:
        return find(run, jinja_loop_methods, name);
    default:
        return NULL;
    }
}

void builtin_refuse_unknown(struct run *run, bool is_test, struct str name)
{
    run_unsupported(run, "the %s `%.*s`", is_test ? "test" : "filter", STR_ARGS(name));
}

/* An argument too many may be one that Python takes and the table lacks, so it is not called an error. */
static void bind_arguments(struct run *run, const struct builtin *builtin, struct call *call)
{
    size_t used = 0;
    for (size_t i = 0; i < MAX_PARAMETERS && builtin->parameters[i]; i++) {
        const char *name = builtin->parameters[i];
        const struct value *given = i < call->positional.count
                                        ? &call->positional.at[i]
                                        : dict_find(run, &call->keywords, value_name(str_of(name)));
        if (!given && (int)i < builtin->required)
            run_fail(run, "`%s` needs its argument `%s`", builtin->name, name);
        call->argument[i] = given ? *given : (struct value){ VALUE_ABSENT };
        used += given != NULL;
    }
    if (used < call->positional.count + call->keywords.keys.count)
        run_unsupported(run, "`%s` with these arguments", builtin->name);
}

struct value builtin_call(struct run *run, const struct builtin *builtin, struct call *call)
{
    call->builtin = builtin;
    if (builtin->required != VARIADIC)
        bind_arguments(run, builtin, call);
    run_charge(run, 2);
    run_enter(run);
    struct value result = builtin->function(run, call);
    run_leave(run);
    return result;
}

struct value builtin_mutator(struct run *run, const struct call *call)
{
    run_unsupported(run, "changing a %s with `%s`, which transformers refuses too,", value_type(call->subject),
                    call->builtin->name);
}

int64_t call_integer(struct run *run, const struct call *call, size_t index, int64_t fallback)
{
    return value_is_given(call->argument[index]) ? value_as_integer(run, call->argument[index]) : fallback;
}
