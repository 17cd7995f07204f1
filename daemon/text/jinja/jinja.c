#include "text/jinja/jinja.h"

#include "text/jinja/eval.h"
#include "text/jinja/import.h"
#include "text/jinja/parser.h"

struct jinja {
    struct arena arena;
    const struct node *body;
};

struct parse_job {
    struct str source;
    const struct node *body;
};

struct render_job {
    const struct node *body;
    struct json_object *variables;
};

static void parse(struct run *run, void *argument)
{
    struct parse_job *job = argument;
    job->body = parse_template(run, job->source);
}

int jinja_parse(struct str source, struct jinja **ret, struct err *err)
{
    if (source.size > JINJA_MAX_SOURCE)
        return err_set(err, ERR_BAD_CHECKPOINT, "it is over the limit of %s", size_text(JINJA_MAX_SOURCE).text);
    if (!str_is_utf8(source))
        return err_set(err, ERR_BAD_CHECKPOINT, "it is not UTF-8; save it in that encoding");

    struct run run = { .fault = ERR_BAD_CHECKPOINT, .max_depth = JINJA_MAX_NESTING, .max_steps = JINJA_MAX_STEPS };
    struct parse_job job = { .source = source };
    if (run_guarded(&run, parse, &job, err) < 0) {
        run_done(&run);
        return -1;
    }
    *ret = xcalloc(1, sizeof **ret);
    **ret = (struct jinja){ run.arena, job.body };
    return 0;
}

void jinja_free(struct jinja *template)
{
    if (template)
        arena_done(&template->arena);
    free(template);
}

static void render(struct run *run, void *argument)
{
    const struct render_job *job = argument;
    exec_template(run, job->body, *import_json(run, job->variables, true).dict);
}

static size_t step_limit(struct json_object *variables)
{
    size_t count = json_length(json_get(variables, "messages"));
    return JINJA_MAX_STEPS + MIN(JINJA_STEPS_PER_PAIR * count * count, JINJA_MAX_PAIR_STEPS);
}

int jinja_render(const struct jinja *template, struct json_object *variables, time_t now, const atomic_bool *cancelled,
                 struct buf *ret_text, struct buf *ret_literal, struct err *err)
{
    struct run run = { .fault = ERR_INVALID_REQUEST, .max_depth = JINJA_MAX_DEPTH, .now = now, .cancelled = cancelled };
    run.max_steps = step_limit(variables);
    int result = run_guarded(&run, render, &(struct render_job){ template->body, variables }, err);
    if (result == 0) {
        *ret_text = run.output;
        *ret_literal = run.literal;
        run.output = run.literal = (struct buf){ 0 };
    }
    run_done(&run);
    return result;
}

bool jinja_probe(const struct jinja *template, struct json_object *variables, struct buf *ret_text)
{
    struct run run = { .fault = ERR_INVALID_REQUEST, .max_depth = JINJA_MAX_DEPTH, .max_steps = JINJA_PROBE_STEPS };
    struct err ignored;
    bool rendered = run_guarded(&run, render, &(struct render_job){ template->body, variables }, &ignored) == 0;
    if (rendered)
        buf_add(ret_text, buf_str(&run.output));
    run_done(&run);
    return rendered;
}
