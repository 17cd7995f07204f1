/* Whole models, through the daemon at MOE_SOCKET. A model's expected results lie beside its folder, in FOLDER.json, and
 * the tolerance is that of tests/e2e/miniatures.py for kernels that round their inputs. */
#include "client/cmd/bandwidth.h"
#include "client/rpc.h"
#include "client/term/console.h"

#include <json-c/json_util.h>
#include <math.h>

static const char USAGE[] =
    "usage: ask_daemon whole FOLDER...   compare the results of models that lie in VRAM\n"
    "       ask_daemon split FOLDER...   the same, for models of which only a part should fit\n"
    "       ask_daemon budget FOLDER     print a VRAM budget that has room for half of a model's experts\n"
    "       ask_daemon record FOLDER     put the daemon's own scores in FOLDER.json\n";

/* Replies are longer than a page and a sliding window. */
enum { REPLY_TOKENS = 150, MAX_SCORES = 1024 };

static struct json_object *call(struct rpc *rpc, const char *method, struct json_object *options)
{
    struct json_object *result = NULL;
    return rpc_call(rpc, method, options, &result) == 0 ? result : NULL;
}

static struct json_object *score(struct rpc *rpc, const char *folder, struct json_object *tokens)
{
    return call(rpc, "score", json_set(json_set_text(NULL, "model", folder), "prompt", json_object_get(tokens)));
}

static struct json_object *decode(struct rpc *rpc, const char *folder, struct json_object *prompt)
{
    struct json_object *options = json_set(json_set_text(NULL, "model", folder), "prompt", json_object_get(prompt));
    json_set_integer(json_set_integer(options, "max_tokens", REPLY_TOKENS), "temperature", 0);
    json_set_text(options, "draft", "off");
    return call(rpc, "complete", json_set_flag(json_set_flag(options, "ignore_eos", true), "logprobs", true));
}

static struct json_object *joined(struct json_object *first, const struct json_object *second)
{
    struct json_object *list = json_copy(first);
    for (size_t i = 0; i < json_length(second); i++)
        json_object_array_add(list, json_object_get(json_item(second, i)));
    return list;
}

/* Compares `count` scores with the last `count` of the expected ones. */
static bool are_within(const struct json_object *drift, const char *what, const struct json_object *got,
                       const struct json_object *wanted, size_t count)
{
    if (count == 0 || count > MAX_SCORES || json_length(got) != count || json_length(wanted) < count) {
        printf(" %s: %zu scores, not %zu;", what, json_length(got), count);
        return false;
    }
    double errors[MAX_SCORES], mean = 0;
    for (size_t i = 0; i < count; i++) {
        struct json_object *a = json_item(got, i), *b = json_item(wanted, json_length(wanted) - count + i);
        errors[i] = a && b ? fabs(json_object_get_double(a) - json_object_get_double(b)) : NAN;
        mean += errors[i] / (double)count;
    }
    double middle = median(errors, count);
    printf(" %s is off by %.4f (median %.4f);", what, mean, middle);
    return mean < 2 * json_number(drift, "mean", 0) && middle < 2 * json_number(drift, "median", 0);
}

/* Checks the model's placement, so that a model that silently ran on another device does not pass. */
static bool is_placed_as_expected(struct rpc *rpc, bool split)
{
    AUTO(json_object) *rows = call(rpc, "ps", NULL);
    const struct json_object *row = json_item(rows, 0);
    bool whole = json_integer(row, "expert_cache_bytes", 0) >= json_integer(row, "expert_bytes", 0);
    printf(" %.0f bytes in VRAM, %.0f misses;", json_number(row, "vram_bytes", 0),
           json_number(row, "expert_misses", 0));
    return json_integer(row, "vram_bytes", 0) > 0 &&
           (split ? !whole && json_integer(row, "expert_misses", 0) > 0 : whole);
}

/* Scores a long text at once, and then decodes, which must give what scoring gives. */
static bool matches(struct rpc *rpc, const char *folder, const struct json_object *expected, bool split)
{
    const struct json_object *drift = json_get(json_get(expected, "drift"), "activations");
    const struct json_object *wanted = json_get(expected, "logprobs");
    AUTO(json_object) *scores = score(rpc, folder, json_get(expected, "tokens"));
    AUTO(json_object) *reply = scores ? decode(rpc, folder, json_get(expected, "prompt")) : NULL;
    if (!reply)
        return false;
    AUTO(json_object) *text = joined(json_get(expected, "prompt"), json_get(reply, "tokens"));
    AUTO(json_object) *again = score(rpc, folder, text);
    bool good = are_within(drift, "prefill", json_get(scores, "logprobs"), wanted, json_length(wanted));
    good &= are_within(drift, "decode", json_get(reply, "logprobs"), json_get(again, "logprobs"), REPLY_TOKENS);
    return is_placed_as_expected(rpc, split) && good;
}

static int compare(struct rpc *rpc, char **folders, bool split)
{
    int passed = 0, failed = 0;
    for (; *folders; folders++) {
        AUTO_FREE char *path = xformat("%s.json", *folders);
        AUTO(json_object) *expected = json_object_from_file(path);
        printf("%-30s", basename(*folders));
        fflush(stdout);
        bool good = expected && matches(rpc, *folders, expected, split);
        puts(good ? " ok" : expected ? " FAILED" : " FAILED: its expected results cannot be read");
        json_object_put(call(rpc, "unload", json_set_flag(NULL, "all", true)));
        *(good ? &passed : &failed) += 1;
    }
    printf("%d passed, %d failed\n", passed, failed);
    return failed ? STATUS_FAILED : 0;
}

static int print_budget(struct rpc *rpc)
{
    AUTO(json_object) *rows = call(rpc, "ps", NULL);
    AUTO(json_object) *info = call(rpc, "info", NULL);
    for (size_t i = 0; i < json_length(json_get(info, "devices")); i++) {
        const struct json_object *device = json_item(json_get(info, "devices"), i);
        if (!text_equal(json_text(device, "name", ""), "cpu")) {
            printf("%.0f\n",
                   json_number(device, "used_bytes", 0) - json_number(json_item(rows, 0), "expert_bytes", 0) / 2);
            return 0;
        }
    }
    return failure("the daemon has no card");
}

static int learn(struct rpc *rpc, const char *folder, bool recording)
{
    AUTO_FREE char *path = xformat("%s.json", folder);
    AUTO(json_object) *expected = json_object_from_file(path);
    AUTO(json_object) *scores = expected ? score(rpc, folder, json_get(expected, "tokens")) : NULL;
    if (!scores)
        return failure("the text of %s could not be scored", path);
    if (!recording)
        return print_budget(rpc);
    json_set(expected, "logprobs", json_object_get(json_get(scores, "logprobs")));
    return json_object_to_file(path, expected) == 0 ? 0 : failure("cannot write %s", path);
}

int main(int argc, char **argv)
{
    const char *verb = argc > 2 ? argv[1] : "";
    bool comparing = text_equal(verb, "whole") || text_equal(verb, "split");
    if (!comparing && !(argc == 3 && (text_equal(verb, "budget") || text_equal(verb, "record")))) {
        fputs(USAGE, stderr);
        return STATUS_USAGE;
    }
    AUTO(rpc) *rpc = NULL;
    if (rpc_open_existing(&rpc) != 0 || !rpc->info)
        return failure("no daemon answers");
    return comparing ? compare(rpc, argv + 2, text_equal(verb, "split"))
                     : learn(rpc, argv[2], text_equal(verb, "record"));
}
