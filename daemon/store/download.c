/* An attempt starts with one request, which follows the Hub's redirects. Once that is seen to be answered with a range,
 * more go straight to the address where it ended, which spares the Hub's quota. The first failure ends the attempt.
 * That loses no bytes, and the next one gets a fresh address, in case this one's signature has lapsed. */
#include "store/download.h"

enum { LANES = 6 };

struct lane {
    struct http_request request; /* idle while it has no address */
    struct attempt *attempt;
    bool direct; /* it skipped the Hub */
};

struct attempt {
    const struct hub *hub;
    const char *url;
    char *direct_url;
    uint64_t size;
    struct partial *partial;
    struct lane lanes[LANES];
};

static int take_bytes(struct http_request *request, struct str bytes, struct err *err)
{
    struct attempt *attempt = CONTAINER_OF(request, struct lane, request)->attempt;
    uint64_t at;
    if (hub_place_bytes(request, attempt->size, bytes.size, &at, err) < 0)
        return -1;
    if (request->status == 206 && !attempt->direct_url)
        attempt->direct_url = xstrdup(request->url);
    return partial_write(attempt->partial, at, bytes, err);
}

static bool is_underway(const struct attempt *attempt, struct span gap)
{
    for (size_t i = 0; i < LANES; i++)
        if (attempt->lanes[i].request.url && attempt->lanes[i].request.end == gap.end)
            return true;
    return false;
}

/* Ranges go in order, so that hashing can follow close behind. */
static int fill_lanes(struct attempt *attempt, struct err *err)
{
    struct span gap = { 0 };
    for (size_t i = 0; i < (attempt->direct_url ? LANES : 1); i++) {
        struct lane *lane = &attempt->lanes[i];
        if (lane->request.url)
            continue;
        do
            gap = partial_gap(attempt->partial, gap.end);
        while (gap.first < gap.end && is_underway(attempt, gap));
        if (gap.first == gap.end)
            break;
        *lane = (struct lane){ { gap.first, gap.end, take_bytes }, attempt, .direct = attempt->direct_url != NULL };
        if (http_start(attempt->hub->http, &lane->request, lane->direct ? attempt->direct_url : attempt->url, err) < 0)
            return -1;
    }
    return 0;
}

static int end_lane(struct attempt *attempt, struct lane *lane, struct retry *retry, struct err *err)
{
    struct http_request *request = &lane->request;
    if (hub_judge(attempt->hub, request, retry, err) < 0) {
        retry->worthwhile |= lane->direct && request->status >= 400 && request->status != 429;
        return -1;
    }
    if (request->status == 206 ? request->taken == 0 : request->taken < attempt->size) {
        retry->worthwhile = true;
        return err_set(err, ERR_NETWORK, "%s sent only part of it", request->origin);
    }
    http_stop(attempt->hub->http, request);
    return 0;
}

static bool is_idle(const struct attempt *attempt)
{
    for (size_t i = 0; i < LANES; i++)
        if (attempt->lanes[i].request.url)
            return false;
    return true;
}

static int run(struct attempt *attempt, struct retry *retry, struct err *err)
{
    for (;;) {
        int more_to_hash = partial_tend(attempt->partial, err);
        if (more_to_hash < 0 || fill_lanes(attempt, err) < 0)
            return -1;
        if (is_idle(attempt))
            return 0;
        struct http_request *ended = http_wait(attempt->hub->http, more_to_hash ? 0 : WATCH_TICK_MS);
        if (ended && end_lane(attempt, CONTAINER_OF(ended, struct lane, request), retry, err) < 0)
            return -1;
    }
}

int download(const struct hub *hub, const char *url, uint64_t size, struct partial *partial, struct err *err)
{
    struct retry retry = { 0 };
    int status;
    do {
        struct attempt attempt = { .hub = hub, .url = url, .size = size, .partial = partial };
        uint64_t before = partial_done(partial);
        status = run(&attempt, &retry, err);
        for (size_t i = 0; i < LANES; i++)
            http_stop(hub->http, &attempt.lanes[i].request);
        free(attempt.direct_url);
        if (partial_done(partial) > before)
            retry.failures = 0;
    } while (status < 0 && hub_back_off(hub, &retry, err) == 0);
    return status;
}
