#include "client/cmd/bench_parallel.h"

#include "client/rpc.h"
#include "client/term/console.h"
#include "client/term/interrupt.h"

#include <assert.h>
#include <ctype.h>

enum { MAX_CLIENTS = 64 }; /* the most sequences that the daemon decodes at once for one model */

int bench_parallel_parse(const char *text, struct json_object **ret)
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

int bench_parallel_time(const struct json_object *requests, double *ret)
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
