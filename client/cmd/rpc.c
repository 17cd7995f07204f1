/* moe rpc: any method, with JSON in and lines of JSON out, for programs that have no msgpack. */
#include "client/rpc.h"
#include "client/cmd/verb.h"
#include "client/term/console.h"
#include "client/term/input.h"
#include "client/term/json_print.h"
#include "proto/number.h"

static int parse_options(const char *text, struct json_object **ret)
{
    size_t offset, size = strlen(text);
    if (size > INT_MAX / 2)
        return usage_error("the options are far over the limit of 64 MiB; send fewer or smaller files");
    const char *fault =
        number_parse_json(text, size, WIRE_MAX_DEPTH - 2, ret, &offset); /* the enclosing message takes two levels */
    if (fault)
        return usage_error("the options are not JSON: %s at byte %zu", fault, offset);
    if (!json_is_object(*ret))
        return usage_error("the options must be one JSON object, such as {\"model\": \"NAME\"}");
    return 0;
}

static int read_options(const struct invocation *call, struct json_object **ret)
{
    if (json_length(call->operands) < 2)
        return 0;
    if (!text_equal(operand(call, 1), "-"))
        return parse_options(operand(call, 1), ret);
    AUTO_FREE char *piped = NULL;
    int status = input_read(STDIN_FILENO, "standard input", &piped);
    return status ? status : parse_options(piped, ret);
}

/* Takes ownership of `value`. */
static void print_line(const char *kind, struct json_object *value)
{
    AUTO(json_object) *line = json_set(NULL, kind, value);
    console_print("%s\n", json_print_line(line));
}

static bool on_delta(UNUSED void *context, struct json_object *delta)
{
    if (delta)
        print_line("delta", json_object_get(delta));
    return !console_is_broken();
}

/* Splits an error of the form "code: message". */
static struct json_object *describe_error(const char *error)
{
    const char *colon = strstr(error, ": ");
    struct json_object *code = json_object_new_string_len(error, colon ? (int)(colon - error) : 0);
    return json_set_text(json_set(NULL, "code", code), "message", colon ? colon + 2 : error);
}

static int run(const struct invocation *call)
{
    AUTO(json_object) *options = NULL, *result = NULL;
    AUTO(rpc) *rpc = NULL;
    int status;
    if ((status = read_options(call, &options)) || (status = rpc_open(&rpc)))
        return status;
    if (!json_get(options, "stream"))
        options = json_set_flag(options, "stream", true);
    status = rpc_try(rpc, operand(call, 0), TAKE(options), &(struct listener){ on_delta }, &result);
    if (rpc->error)
        print_line("error", describe_error(rpc->error));
    else if (status == 0)
        print_line("result", TAKE(result));
    return rpc_report(rpc, status);
}

const struct verb verb_rpc = {
    .name = "rpc",
    .operands = "METHOD [JSON]",
    .min = 1,
    .max = 2,
    .summary = "Call a method of the daemon, and print lines of JSON",
    .details = "JSON is an object of options, or - to read it from stdin. Each line is\n"
               "{\"delta\": ...}, but the last is {\"result\": ...} or {\"error\": {code, message}}.\n"
               "`moe rpc info` lists the methods.\n",
    .run = run,
};
