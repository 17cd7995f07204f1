/* Each lane keeps to one file until it has all that is wanted of it. As in download.c, the first failure ends an
 * attempt, and the next goes on from the bytes that have come. */
#include "store/hub/fetch_many.h"

enum { LANES = 6 };

struct lane {
    struct http_request request; /* idle while it has no address */
    const struct entry *entry;   /* NULL between two */
    const struct gathering *gathering;
    struct buf bytes;
    uint64_t wanted; /* as far as is known by now */
};

struct run {
    const struct hub *hub;
    const struct listing *listing;
    const struct gathering *gathering;
    size_t next;
    struct retry retry;
    struct lane lanes[LANES];
};

void gathering_add(struct gathering *gathering, const struct entry *entry)
{
    GROW(gathering->entries, gathering->capacity, gathering->count + 1);
    gathering->entries[gathering->count++] = entry;
}

static void measure(struct lane *lane)
{
    const struct gathering *gathering = lane->gathering;
    lane->wanted = lane->entry->size;
    if (gathering->measure)
        lane->wanted = gathering->measure(gathering->context, lane->entry, buf_str(&lane->bytes));
}

static bool is_complete(const struct lane *lane)
{
    return lane->bytes.size >= lane->wanted;
}

static int take_bytes(struct http_request *request, struct str bytes, struct err *err)
{
    struct lane *lane = CONTAINER_OF(request, struct lane, request);
    uint64_t at;
    if (hub_place_bytes(request, lane->entry->size, bytes.size, &at, err) < 0)
        return -1;
    while (!is_complete(lane) && lane->bytes.size < at + bytes.size) {
        size_t have = lane->bytes.size;
        buf_add(&lane->bytes, (struct str){ bytes.at + (have - at), MIN(lane->wanted, at + bytes.size) - have });
        if (is_complete(lane))
            measure(lane);
    }
    if (at + bytes.size > lane->wanted) /* it is sending the whole file. end_lane() sees that all is well */
        return err_set(err, ERR_NETWORK, "%s ignored a range", request->origin);
    return 0;
}

/* Hands over what is complete, and asks for what is not. */
static int tend_lane(struct run *run, struct lane *lane, struct err *err)
{
    const struct gathering *gathering = run->gathering;
    while (!lane->entry || is_complete(lane)) {
        if (lane->entry && gathering->deliver(gathering->context, lane->entry, buf_str(&lane->bytes), err) < 0)
            return -1;
        lane->bytes.size = 0;
        lane->entry = run->next < gathering->count ? gathering->entries[run->next++] : NULL;
        if (!lane->entry)
            return 0;
        measure(lane);
    }
    AUTO_FREE char *url = hub_file_url(run->hub, run->listing, lane->entry);
    lane->request = (struct http_request){ lane->bytes.size, lane->wanted, take_bytes };
    return http_start(run->hub->http, &lane->request, url, err);
}

static int end_lane(struct run *run, struct lane *lane, struct err *err)
{
    struct http_request *request = &lane->request;
    bool advanced = lane->bytes.size > request->first;
    if (advanced)
        run->retry.failures = 0;
    if (!is_complete(lane) && hub_judge(run->hub, request, &run->retry, err) < 0)
        return -1;
    if (!advanced) {
        run->retry.worthwhile = true;
        return err_set(err, ERR_NETWORK, "%s sent only part of it", request->origin);
    }
    http_stop(run->hub->http, request);
    return 0;
}

static int attempt(struct run *run, struct err *err)
{
    for (;;) {
        bool idle = true;
        for (struct lane *lane = run->lanes; lane < run->lanes + LANES; lane++) {
            if (!lane->request.url && tend_lane(run, lane, err) < 0)
                return err_wrap(err, "%s", lane->entry->name);
            idle &= !lane->entry;
        }
        if (idle)
            return 0;
        if (watch_check(run->hub->watch, err) < 0)
            return -1;
        struct http_request *ended = http_wait(run->hub->http, WATCH_TICK_MS);
        struct lane *lane = ended ? CONTAINER_OF(ended, struct lane, request) : NULL;
        if (lane && end_lane(run, lane, err) < 0)
            return err_wrap(err, "%s", lane->entry->name);
    }
}

int gather(const struct hub *hub, const struct listing *listing, const struct gathering *gathering, struct err *err)
{
    struct run run = { hub, listing, gathering, .retry.asked_ms = -1 };
    for (int i = 0; i < LANES; i++)
        run.lanes[i].gathering = gathering;
    int status;
    do {
        status = attempt(&run, err);
        for (int i = 0; i < LANES; i++)
            http_stop(hub->http, &run.lanes[i].request);
    } while (status < 0 && hub_back_off(hub, &run.retry, err) == 0);
    for (int i = 0; i < LANES; i++)
        buf_done(&run.lanes[i].bytes);
    return status;
}
