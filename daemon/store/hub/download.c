/* An attempt starts with one request, which follows the Hub's redirect to a signed address. Once that is seen to be
 * answered with a range, more go straight to that address, so a file costs one /resolve of the Hub's quota.
 *
 * The Hub's Xet bridge may sign an address for exactly the Range that /resolve was asked with, and for any range if it
 * was asked with none. So /resolve is asked with none. Servers that behave otherwise get the later routes below.
 *
 * The first failure ends the attempt. That loses no bytes, and the next one gets a fresh address, in case this one's
 * signature has lapsed. */
#include "store/hub/hub.h"

enum { CONNECTIONS = 6 };

enum route {
    RESOLVE_WHOLE_FILE,  /* /resolve is asked once, with no range */
    RESOLVE_FIRST_RANGE, /* once, with a range: for a file's last range, and for a mirror that does not redirect */
    RESOLVE_EACH_RANGE,  /* for a server that refuses any range that its address was not signed for */
};

struct connection {
    struct http_request request; /* idle while it has no address */
    struct attempt *attempt;
    bool reuses_address; /* its address was not signed for its own range */
};

struct attempt {
    const struct hub *hub;
    const char *url;
    enum route route;
    char *direct_url;
    bool reuse_works; /* a request that reuses an address has been answered */
    uint64_t size;
    struct partial *partial;
    struct connection connections[CONNECTIONS];
};

static int take_bytes(struct http_request *request, struct str bytes, struct err *err)
{
    struct connection *connection = CONTAINER_OF(request, struct connection, request);
    struct attempt *attempt = connection->attempt;
    uint64_t at;
    if (!request->sent_range) /* end_connection() asks again, with the range */
        return err_set(err, ERR_NETWORK, "%s sent the file itself", request->origin);
    if (hub_body_offset(request, attempt->size, bytes.size, &at, err) < 0)
        return -1;
    attempt->reuse_works |= connection->reuses_address;
    if (request->status == 206 && !attempt->direct_url)
        attempt->direct_url = xstrdup(request->url);
    return partial_write(attempt->partial, at, bytes, err);
}

static bool is_underway(const struct attempt *attempt, struct span gap)
{
    for (size_t i = 0; i < CONNECTIONS; i++)
        if (attempt->connections[i].request.url && attempt->connections[i].request.end == gap.end)
            return true;
    return false;
}

static int start_connection(struct attempt *attempt, struct connection *connection, struct span gap, struct err *err)
{
    bool direct = attempt->direct_url && attempt->route != RESOLVE_EACH_RANGE;
    bool whole_file = !direct && attempt->route == RESOLVE_WHOLE_FILE;
    *connection = (struct connection){ { gap.first, gap.end, take_bytes, whole_file }, attempt, direct || whole_file };
    return http_start(attempt->hub->http, &connection->request, direct ? attempt->direct_url : attempt->url, err);
}

/* Ranges go in order, so that hashing can follow close behind. */
static int fill_connections(struct attempt *attempt, struct err *err)
{
    struct span gap = { 0 };
    for (size_t i = 0; i < (attempt->direct_url ? CONNECTIONS : 1); i++) {
        struct connection *connection = &attempt->connections[i];
        if (connection->request.url)
            continue;
        do
            gap = partial_gap(attempt->partial, gap.end);
        while (gap.first < gap.end && is_underway(attempt, gap));
        if (gap.first == gap.end)
            break;
        if (start_connection(attempt, connection, gap, err) < 0)
            return -1;
    }
    return 0;
}

/* Decides what follows a request that has failed. A change of route is no fault of the network, and needs no pause. */
static void choose_route(struct attempt *attempt, const struct connection *connection, struct retry *retry)
{
    const struct http_request *request = &connection->request;
    bool refused =
        connection->reuses_address && request->sent_range && request->status >= 400 && request->status != 429;
    enum route before = attempt->route;
    if (!request->sent_range && request->status == 200)
        attempt->route = RESOLVE_FIRST_RANGE;
    else if (refused && request->status == 403 && !attempt->reuse_works)
        attempt->route = RESOLVE_EACH_RANGE;
    if (attempt->route != before)
        *retry = (struct retry){ .retryable = true };
    else if (refused && attempt->direct_url)
        retry->retryable = true;
}

static int end_connection(struct attempt *attempt, struct connection *connection, struct retry *retry, struct err *err)
{
    struct http_request *request = &connection->request;
    if (hub_check_response(attempt->hub, request, retry, err) < 0) {
        choose_route(attempt, connection, retry);
        return -1;
    }
    if (request->status == 206 ? request->taken == 0 : request->taken < attempt->size) {
        retry->retryable = true;
        return err_set(err, ERR_NETWORK, "%s sent only part of it", request->origin);
    }
    http_stop(attempt->hub->http, request);
    return 0;
}

static bool is_idle(const struct attempt *attempt)
{
    for (size_t i = 0; i < CONNECTIONS; i++)
        if (attempt->connections[i].request.url)
            return false;
    return true;
}

static int run(struct attempt *attempt, struct retry *retry, struct err *err)
{
    for (;;) {
        int more_to_hash = partial_poll(attempt->partial, err);
        if (more_to_hash < 0 || fill_connections(attempt, err) < 0)
            return -1;
        if (is_idle(attempt))
            return 0;
        struct http_request *ended = http_wait(attempt->hub->http, more_to_hash ? 0 : PROGRESS_TICK_MS);
        if (ended && end_connection(attempt, CONTAINER_OF(ended, struct connection, request), retry, err) < 0)
            return -1;
    }
}

int download(const struct hub *hub, const char *url, uint64_t size, struct partial *partial, struct err *err)
{
    struct retry retry = { 0 };
    enum route route = partial_gap(partial, 0).end == size ? RESOLVE_FIRST_RANGE : RESOLVE_WHOLE_FILE;
    int status;
    do {
        struct attempt attempt = { hub, url, route, .size = size, .partial = partial };
        uint64_t before = partial_done(partial);
        status = run(&attempt, &retry, err);
        for (size_t i = 0; i < CONNECTIONS; i++)
            http_stop(hub->http, &attempt.connections[i].request);
        free(attempt.direct_url);
        route = attempt.route;
        if (partial_done(partial) > before)
            retry.failures = 0;
    } while (status < 0 && hub_back_off(hub, &retry, err) == 0);
    return status;
}
