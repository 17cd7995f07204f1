/* Each lane keeps to one file until it has all that is wanted of it. As in download.c, the first failure ends an
 * attempt, and the next goes on from the bytes that have come. */
#include "store/gather.h"

#include <endian.h>

/* The first bytes give a header's length, or show what else the file is. */
enum { LANES = 6, FIRST_BYTES = 32, MAX_HEADER = 100 * 1000 * 1000 };

struct lane {
    struct http_request request; /* idle while it has no address */
    const struct entry *entry;   /* NULL between two */
    bool header_only;
    struct buf bytes;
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

/* As far as is known by now. A length that cannot be right is left for the header's reader to report. */
static uint64_t wanted(const struct lane *lane)
{
    uint64_t size = lane->entry->size, length = 0;
    if (!lane->header_only || size <= FIRST_BYTES)
        return size;
    if (lane->bytes.size >= sizeof length)
        memcpy(&length, lane->bytes.at, sizeof length);
    length = le64toh(length);
    return length > MIN(MAX_HEADER, size - sizeof length) ? FIRST_BYTES : MAX(length + sizeof length, FIRST_BYTES);
}

static bool is_complete(const struct lane *lane)
{
    return lane->bytes.size >= wanted(lane);
}

static int take_bytes(struct http_request *request, struct str bytes, struct err *err)
{
    struct lane *lane = CONTAINER_OF(request, struct lane, request);
    uint64_t at;
    if (hub_place_bytes(request, lane->entry->size, bytes.size, &at, err) < 0)
        return -1;
    while (!is_complete(lane) && lane->bytes.size < at + bytes.size) {
        size_t have = lane->bytes.size;
        buf_add(&lane->bytes, (struct str){ bytes.at + (have - at), MIN(wanted(lane), at + bytes.size) - have });
    }
    if (at + bytes.size > wanted(lane)) /* it is sending the whole file. end_lane() sees that all is well */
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
    }
    AUTO_FREE char *url = hub_file_url(run->hub, run->listing, lane->entry);
    lane->request = (struct http_request){ lane->bytes.size, wanted(lane), take_bytes };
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
        run.lanes[i].header_only = gathering->headers_only;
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
