/* moe bench: the speed of prefill and decode, and how near decode comes to the memory bandwidth. */
#include "client/chat/reply.h"
#include "client/cmd/bandwidth.h"
#include "client/cmd/report.h"
#include "client/model.h"
#include "client/model_path.h"
#include "client/rpc.h"
#include "client/term/console.h"
#include "client/term/interrupt.h"
#include "client/term/spinner.h"
#include "client/term/table.h"
#include "client/term/units.h"

#include <assert.h>
#include <ctype.h>
#include <math.h>
#include <time.h>

enum { PREFILL_TOKENS = 512, DECODE_TOKENS = 64, ROUNDS = 3, MAX_ROUNDS = 100, WARM_UP_TOKENS = 16 };

/* Decoding starts from a tiny prompt, so that the KV cache adds nothing to the bytes that are read. */
enum { DECODE_PROMPT = 2 };

struct bench {
    struct rpc *rpc;
    const char *name;
    const struct json_object *model;
    int prefill_tokens, decode_tokens, rounds;
};

/* A default count shrinks to fit the context, while one that the user gave does not. */
static int choose_count(const struct json_object *flags, const char *key, int usual, int64_t room, int *ret)
{
    *ret = (int)json_integer(flags, key, MAX(MIN(usual, room), 1));
    return *ret <= room ? 0 : usage_error("this model's context has room for %d tokens there, not %d", (int)room, *ret);
}

static int plan(struct bench *bench, const struct json_object *flags)
{
    int64_t room = json_integer(bench->model, "context_length", 0) - 1; /* a prefill ends in a token too */
    bench->rounds = (int)json_integer(flags, "rounds", ROUNDS);
    int status = choose_count(flags, "prefill_tokens", PREFILL_TOKENS, room, &bench->prefill_tokens);
    return status ? status
                  : choose_count(flags, "decode_tokens", DECODE_TOKENS, room - DECODE_PROMPT, &bench->decode_tokens);
}

static int load(const struct bench *bench, const struct json_object *flags, struct json_object *report)
{
    AUTO(json_object) *row = NULL;
    int status = spinner_load_model(bench->rpc, bench->name, flags, &row);
    if (json_integer(row, "gpu_blocks", 0) > 0)
        json_set_text(report, "gpu", json_text(json_item(json_get(bench->rpc->info, "devices"), 0), "kernels", ""));
    json_set_text(report, "quantize", json_text(row, "quantize", ""));
    json_set_integer(report, "bytes_per_token", json_integer(row, "bytes_per_token", 0));
    return status;
}

/* The prompt is random tokens, so that the prefix cache cannot hold it. */
static struct json_object *new_request(const struct bench *bench, int prefill_tokens, int decode_tokens)
{
    struct json_object *prompt = json_object_new_array();
    for (int i = 0; i < prefill_tokens; i++)
        json_object_array_add(prompt,
                              json_object_new_int((int)(drand48() * json_number(bench->model, "vocabulary", 0))));
    struct json_object *options = json_set(json_set_text(NULL, "model", bench->name), "prompt", prompt);
    json_set_integer(options, "max_tokens", decode_tokens + 1);
    json_set_integer(options, "temperature", 0);
    json_set_flag(options, "ignore_eos", true);
    json_set_text(options, "draft", "off"); /* a reply to noise repeats itself, which would flatter drafting */
    /* No stored setting may cut the reply short. */
    json_set(options, "stop", json_object_new_array());
    json_set_number(options, "max_time_ms", 1e12);
    return json_set_integer(options, "context_size", json_integer(bench->model, "context_length", 0));
}

/* Gives the decode rate, or the prefill rate if no tokens are to be decoded. */
static int time_request(const struct bench *bench, int prefill_tokens, int decode_tokens, double *rate)
{
    AUTO(json_object) *result = NULL;
    int status = rpc_call(bench->rpc, "complete", new_request(bench, prefill_tokens, decode_tokens), &result);
    *rate = decode_tokens ? reply_decode_rate(result) : reply_prefill_rate(result);
    return status;
}

static struct json_object *summarize(int tokens, double *rates, int rounds)
{
    struct json_object *summary = json_set_integer(NULL, "tokens", tokens);
    json_set_number(summary, "tokens_per_second", median(rates, (size_t)rounds));
    json_set_number(summary, "slowest", rates[0]);
    return json_set_number(summary, "fastest", rates[rounds - 1]);
}

static int time_model(const struct bench *bench, struct json_object *report)
{
    double prefill[MAX_ROUNDS] = { 0 }, decode[MAX_ROUNDS] = { 0 }, unused;
    console_status("Warming up");
    int status = time_request(bench, MIN(bench->prefill_tokens, WARM_UP_TOKENS), 0, &unused);
    if (!status)
        status = time_request(bench, DECODE_PROMPT, MIN(bench->decode_tokens, WARM_UP_TOKENS), &unused);
    for (int i = 0; i < bench->rounds && !status; i++) {
        console_status("Round %d of %d: prefill", i + 1, bench->rounds);
        if ((status = time_request(bench, bench->prefill_tokens, 0, &prefill[i])))
            break;
        console_status("Round %d of %d: decode", i + 1, bench->rounds);
        status = time_request(bench, DECODE_PROMPT, bench->decode_tokens, &decode[i]);
    }
    json_set_integer(report, "rounds", bench->rounds);
    json_set(report, "prefill", summarize(bench->prefill_tokens, prefill, bench->rounds));
    json_set(report, "decode", summarize(bench->decode_tokens, decode, bench->rounds));
    return status;
}

enum { MAX_CLIENTS = 64 }; /* the most sequences that the daemon decodes at once for one model */

/* Parses a list of numbers of clients, such as "1,2,4". */
static int parse_client_counts(const char *text, struct json_object **ret)
{
    *ret = json_object_new_array();
    for (const char *at = text;;) {
        char *end;
        long count = strtol(at, &end, 10);
        if (!isdigit((unsigned char)*at) || count < 1 || count > MAX_CLIENTS || (*end && *end != ','))
            return usage_error("--concurrency takes numbers from 1 to %d, such as 1,2,4,8, not \"%.60s\"", MAX_CLIENTS,
                               text);
        json_object_array_add(*ret, json_object_new_int((int)count));
        if (!*end)
            return 0;
        at = end + 1;
    }
}

/* Sends each of `requests`, which are options of `complete`, on a connection of its own, and waits for all.
 * Gives the tokens a second of all together, from the first request to the last answer. */
static int time_at_once(const struct json_object *requests, double *ret)
{
    struct rpc *clients[MAX_CLIENTS] = { 0 };
    size_t count = json_length(requests);
    assert(count <= MAX_CLIENTS);
    int status = 0;
    for (size_t i = 0; i < count && !status; i++)
        status = rpc_open(&clients[i]);

    double start = seconds_now(), tokens = 0;
    for (size_t i = 0; i < count && !status; i++)
        rpc_send(clients[i], "complete", json_object_get(json_item(requests, i)));
    for (size_t i = 0; i < count && !status; i++) {
        AUTO(json_object) *result = NULL;
        status = rpc_receive(clients[i], &result);
        tokens += json_number(json_get(result, "usage"), "completion_tokens", 0);
    }
    *ret = tokens / (seconds_now() - start);
    for (size_t i = 0; i < count && clients[i]; i++)
        rpc_free(clients[i]);
    return status;
}

static int time_parallel(const struct bench *bench, int clients, struct json_object *summaries)
{
    double rates[MAX_ROUNDS] = { 0 };
    int status = 0;
    for (int i = 0; i < bench->rounds && !status; i++) {
        console_status("Round %d of %d: %d at once", i + 1, bench->rounds, clients);
        AUTO(json_object) *requests = json_object_new_array();
        for (int j = 0; j < clients; j++)
            json_object_array_add(requests, new_request(bench, DECODE_PROMPT, bench->decode_tokens));
        status = time_at_once(requests, &rates[i]);
    }
    struct json_object *summary = summarize(clients * (bench->decode_tokens + 1), rates, bench->rounds);
    json_object_array_add(summaries, json_set_integer(summary, "clients", clients));
    return status;
}

static int time_each_parallel(const struct bench *bench, const struct json_object *sizes, struct json_object *report)
{
    int status = 0;
    if (sizes)
        json_set(report, "concurrency", json_object_new_array());
    for (size_t i = 0; i < json_length(sizes) && !status; i++)
        status = time_parallel(bench, json_object_get_int(json_item(sizes, i)), json_get(report, "concurrency"));
    return status;
}

static int time_memory(struct json_object *report)
{
    if (json_get(report, "gpu")) /* the RAM's bandwidth does not bound a GPU */
        return 0;
    console_status("Measuring the memory's bandwidth");
    double bandwidth, per_token = json_number(report, "bytes_per_token", 0);
    int status = bandwidth_measure((int)MAX(json_integer(report, "threads", 0), 1), &bandwidth);
    if (status)
        return status;
    json_set_integer(report, "memory_bytes_per_second", llround(bandwidth));
    json_set_number(report, "decode_share_of_bandwidth",
                    per_token * json_number(json_get(report, "decode"), "tokens_per_second", 0) / bandwidth);
    return 0;
}

static char *processor_name(void)
{
    char line[256], name[256] = "unknown";
    FILE *file = fopen("/proc/cpuinfo", "re");
    while (file && fgets(line, sizeof line, file) && sscanf(line, "model name : %255[^\n]", name) != 1)
        continue;
    if (file)
        fclose(file);
    return xstrdup(name);
}

/* The CPU is the last of the devices. */
static struct json_object *describe_machine(const struct bench *bench)
{
    const struct json_object *devices = json_get(bench->rpc->info, "devices");
    const struct json_object *device = json_item(devices, json_length(devices) - 1);
    AUTO_FREE char *processor = processor_name();
    struct json_object *report = json_set_text(json_set_text(NULL, "model", bench->name), "cpu", processor);
    json_set_text(report, "kernels", json_text(device, "kernels", ""));
    return json_set_integer(report, "threads", json_integer(device, "threads", 0));
}

static void add_rate_row(struct json_object *table, const struct json_object *report, const char *label,
                         const struct json_object *summary)
{
    AUTO_FREE char *text = xformat("%.1f tokens/s (%s tokens; median of %s, from %.1f to %.1f)",
                                   json_number(summary, "tokens_per_second", 0),
                                   json_as_text(json_get(summary, "tokens")), json_as_text(json_get(report, "rounds")),
                                   json_number(summary, "slowest", 0), json_number(summary, "fastest", 0));
    table_add(table, label, text);
}

static void print_report(const struct json_object *report)
{
    double bandwidth = json_number(report, "memory_bytes_per_second", 0);
    double share = json_number(report, "decode_share_of_bandwidth", 0);
    AUTO_FREE char *kernels =
        xformat("%s, on %s thread%s", json_text(report, "kernels", ""), json_as_text(json_get(report, "threads")),
                plural_s(json_integer(report, "threads", 0)));
    AUTO_FREE char *reads =
        xformat("%s per token, so %s/s", units_bytes(json_number(report, "bytes_per_token", 0)).text,
                units_bytes(json_number(report, "bytes_per_token", 0) *
                            json_number(json_get(report, "decode"), "tokens_per_second", 0))
                    .text);
    AUTO_FREE char *memory = xformat("%s/s, of which decode uses %.0f%%%s", units_bytes(bandwidth).text, 100 * share,
                                     share > 1.1 ? " (caches help, or the machine was busy)" : "");
    AUTO(json_object) *table = table_new();
    table_add(table, "model", json_text(report, "model", ""));
    if (!text_equal(json_text(report, "quantize", ""), "none"))
        table_add(table, "quantized to", json_text(report, "quantize", ""));
    if (json_get(report, "gpu"))
        table_add(table, "gpu", json_text(report, "gpu", ""));
    table_add(table, "cpu", json_text(report, "cpu", ""));
    table_add(table, "kernels", kernels);
    add_rate_row(table, report, "prefill", json_get(report, "prefill"));
    add_rate_row(table, report, "decode", json_get(report, "decode"));
    for (size_t i = 0; i < json_length(json_get(report, "concurrency")); i++) {
        const struct json_object *summary = json_item(json_get(report, "concurrency"), i);
        AUTO_FREE char *label = xformat("%s at once", json_as_text(json_get(summary, "clients")));
        add_rate_row(table, report, label, summary);
    }
    table_add(table, "decode reads", reads);
    if (!json_get(report, "gpu"))
        table_add(table, "memory bandwidth", memory);
    table_print(table, "");
}

static int run(const struct invocation *call)
{
    AUTO_FREE char *name = NULL;
    AUTO(rpc) *rpc = NULL;
    AUTO(json_object) *model = NULL, *client_counts = NULL;
    int status;
    if ((json_get(call->flags, "concurrency") &&
         (status = parse_client_counts(json_as_text(json_get(call->flags, "concurrency")), &client_counts))) ||
        (status = model_path_resolve(operand(call, 0), MUST_EXIST, &name)) || (status = rpc_open(&rpc)) ||
        (status = model_inspect_or_pull(rpc, name, &model)))
        return status;
    if (json_flag(model, "weightless", false))
        return failure("%s has no weights on this machine, so there is nothing to measure", name);

    srand48(time(NULL) ^ (long)getpid() << 16);
    struct bench bench = { rpc, name, model };
    AUTO(json_object) *report = describe_machine(&bench);
    if ((status = plan(&bench, call->flags)) || (status = load(&bench, call->flags, report)) ||
        (status = time_model(&bench, report)) || (status = time_each_parallel(&bench, client_counts, report)) ||
        (status = time_memory(report)))
        return status;
    report_show(call, report, print_report);
    return 0;
}

const struct verb verb_bench = {
    .name = "bench",
    .operands = "MODEL",
    .min = 1,
    .max = 1,
    .summary = "Measure a model's speed against the memory's",
    .details = "Other work on the machine lowers the figures.\n",
    .flags =
        (const struct flag[]){
            { "prefill-tokens", FLAG_INTEGER, "N", "the length of the prompt (512)", 1, 1 << 20 },
            { "decode-tokens", FLAG_INTEGER, "N", "the length of the reply (64)", 1, 1 << 20 },
            { "concurrency", FLAG_TEXT, "LIST", "also time so many replies at once, as 1,2,4,8" },
            { "quantize", FLAG_CHOICE, QUANTIZE_CHOICES, "round floats at load, as `moe run` does" },
            { "rounds", FLAG_INTEGER, "N", "how often to time each (3)", 1, MAX_ROUNDS },
            { 0 },
        },
    .run = run,
};
