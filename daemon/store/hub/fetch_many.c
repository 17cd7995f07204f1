/* Each connection keeps to one file until it has all the bytes that are wanted. As in download.c, the first failure
 * ends an attempt, and the next attempt resumes. */
#include "store/hub/fetch_many.h"

enum { CONNECTIONS = 6 };

struct connection {
    struct http_request request;   /* idle while it has no address */
    const struct repo_file *entry; /* NULL between two files */
    const struct fetch_batch *batch;
    struct buf bytes;
    uint64_t wanted; /* as far as is known by now */
};

struct run {
    const struct hub *hub;
    const struct listing *listing;
    const struct fetch_batch *batch;
    size_t next;
    struct retry retry;
    struct connection connections[CONNECTIONS];
};

void fetch_batch_add(struct fetch_batch *batch, const struct repo_file *entry)
{
    GROW(batch->entries, batch->capacity, batch->count + 1);
    batch->entries[batch->count++] = entry;
}

static void measure(struct connection *connection)
{
    const struct fetch_batch *batch = connection->batch;
    connection->wanted = connection->entry->size;
    if (batch->measure)
        connection->wanted = batch->measure(batch->context, connection->entry, buf_str(&connection->bytes));
}

static bool is_complete(const struct connection *connection)
{
    return connection->bytes.size >= connection->wanted;
}

static int take_bytes(struct http_request *request, struct str bytes, struct err *err)
{
    struct connection *connection = CONTAINER_OF(request, struct connection, request);
    uint64_t at;
    if (hub_body_offset(request, connection->entry->size, bytes.size, &at, err) < 0)
        return -1;
    while (!is_complete(connection) && connection->bytes.size < at + bytes.size) {
        size_t have = connection->bytes.size;
        buf_add(&connection->bytes,
                (struct str){ bytes.at + (have - at), MIN(connection->wanted, at + bytes.size) - have });
        if (is_complete(connection))
            measure(connection);
    }
    if (at + bytes.size > connection->wanted) /* the server ignored the range; end_connection() accepts that */
        return err_set(err, ERR_NETWORK, "%s ignored a range", request->origin);
    return 0;
}

/* Hands over what is complete, and asks for what is not. */
static int advance_connection(struct run *run, struct connection *connection, struct err *err)
{
    const struct fetch_batch *batch = run->batch;
    while (!connection->entry || is_complete(connection)) {
        if (connection->entry &&
            batch->deliver(batch->context, connection->entry, buf_str(&connection->bytes), err) < 0)
            return -1;
        connection->bytes.size = 0;
        connection->entry = run->next < batch->count ? batch->entries[run->next++] : NULL;
        if (!connection->entry)
            return 0;
        measure(connection);
    }
    AUTO_FREE char *url = hub_file_url(run->hub, run->listing, connection->entry);
    connection->request = (struct http_request){ connection->bytes.size, connection->wanted, take_bytes };
    return http_start(run->hub->http, &connection->request, url, err);
}

static int end_connection(struct run *run, struct connection *connection, struct err *err)
{
    struct http_request *request = &connection->request;
    bool advanced = connection->bytes.size > request->first;
    if (advanced)
        run->retry.failures = 0;
    if (!is_complete(connection) && hub_check_response(run->hub, request, &run->retry, err) < 0)
        return -1;
    if (!advanced) {
        run->retry.retryable = true;
        return err_set(err, ERR_NETWORK, "%s sent only part of it", request->origin);
    }
    http_stop(run->hub->http, request);
    return 0;
}

static int attempt(struct run *run, struct err *err)
{
    for (;;) {
        bool idle = true;
        for (struct connection *connection = run->connections; connection < run->connections + CONNECTIONS;
             connection++) {
            if (!connection->request.url && advance_connection(run, connection, err) < 0)
                return err_wrap(err, "%s", connection->entry->name);
            idle &= !connection->entry;
        }
        if (idle)
            return 0;
        if (progress_check_cancel(run->hub->progress, err) < 0)
            return -1;
        struct http_request *ended = http_wait(run->hub->http, PROGRESS_TICK_MS);
        struct connection *connection = ended ? CONTAINER_OF(ended, struct connection, request) : NULL;
        if (connection && end_connection(run, connection, err) < 0)
            return err_wrap(err, "%s", connection->entry->name);
    }
}

int fetch_many(const struct hub *hub, const struct listing *listing, const struct fetch_batch *batch, struct err *err)
{
    struct run run = { hub, listing, batch, .retry.asked_ms = -1 };
    for (int i = 0; i < CONNECTIONS; i++)
        run.connections[i].batch = batch;
    int status;
    do {
        status = attempt(&run, err);
        for (int i = 0; i < CONNECTIONS; i++)
            http_stop(hub->http, &run.connections[i].request);
    } while (status < 0 && hub_back_off(hub, &run.retry, err) == 0);
    for (int i = 0; i < CONNECTIONS; i++)
        buf_done(&run.connections[i].bytes);
    return status;
}
